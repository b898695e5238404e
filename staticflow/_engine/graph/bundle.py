"""Primitives with several results. Their value is a bundle, which Result nodes read."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

from staticflow._engine.graph.core import Array, Primitive, Value
from staticflow._engine.graph.provenance import originating
from staticflow._engine.graph.types import BUNDLE, TensorType

Gradients = Sequence[Value | None]


class Restriction(NamedTuple):
    """A bundle that does less, with the positions of the operands and results that it kept."""

    primitive: Bundle
    operands: Sequence[int]
    results: Sequence[int]


class Bundle(Primitive):
    """A primitive whose `reference` returns a sequence of arrays."""

    result_types: ClassVar[Callable[..., Sequence[TensorType]]]
    """(*operand types) -> result types. Raises ValueError or TypeError if they do not fit."""

    def pull_back(self, grads: Mapping[int, Value], bundle: Value) -> Gradients:
        """Return a gradient, or None, for each operand, given those of some results."""
        return [None] * len(bundle.operands)

    def restricted(self, wanted: Collection[int]) -> Restriction | None:
        """Drop the work that the `wanted` results do not need, if that is possible."""
        return None

    def infer(self, *operands: TensorType) -> TensorType:
        self.result_types(*operands)
        return BUNDLE


@dataclass(frozen=True)
class Result(Primitive):
    index: int
    type: TensorType = field(repr=False)

    def infer(self, bundle: TensorType) -> TensorType:
        return self.type

    def reference(self, bundle: Sequence[Array]) -> Array:
        return bundle[self.index]

    def check(self, *bundles: Value) -> None:
        """Raise ValueError unless the bundle has this result."""
        (bundle,) = bundles
        maker, operands = bundle.primitive, [x.type for x in bundle.operands]
        types = maker.result_types(*operands) if isinstance(maker, Bundle) else []
        if not 0 <= self.index < len(types) or types[self.index] != self.type:
            raise ValueError(f"{bundle} has no result {self.index} of type {self.type}")


def results_of(bundle: Value) -> list[Value]:
    assert isinstance(bundle.primitive, Bundle)
    types = bundle.primitive.result_types(*[x.type for x in bundle.operands])
    with originating(bundle.provenance):
        return [Result(index, type)(bundle) for index, type in enumerate(types)]
