"""Lets Programs that were captured for different shapes share their compilations.

They differ in their feeds' shapes, in sizes among their attributes, and in constants such as
positions and masks. A template is one of them, in which whatever has differed is fed.
"""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

import staticflow._engine.graph as g
from staticflow._engine.backends.runner import Backend
from staticflow._engine.compiler.request import Request
from staticflow._engine.compiler.tracing.selection import inputs_of, needed_by, with_effects
from staticflow._engine.graph import Array, TensorType
from staticflow._engine.ops.dtypes import dtype_from_code
from staticflow._engine.ops.size_attributes import sizes_in
from staticflow._engine.program import Operator, Program, Scope, Variable
from staticflow._engine.program.operator import FED_SIZES, desc_of, with_nested
from staticflow._engine.program.random_stream import RandomStream
from staticflow._engine.program.variable import type_of
from staticflow._engine.runtime.executables import Executables, Runnable
from staticflow._engine.strategy.settings import Settings


class Numbers(NamedTuple):
    """What may differ between Programs of one form."""

    feeds: dict[str, TensorType]
    sizes: list[int]
    """The sizes among the ops' attributes, without their signs."""
    constants: list[tuple[TensorType, bytes]]
    """The type of each constant, with a digest of its values."""


class Sketch:
    """A Program that has fixed sizes and no state, split into its form and its numbers."""

    def __init__(self, program: Program, fetches: Sequence[str]) -> None:
        self.block, self.fetches = program.global_block(), fetches
        self.ops = needed_by(self.block.ops, fetches, with_effects(self.block.ops))
        names = inputs_of(self.block, self.ops, fetches)
        self.numbers = Numbers({x: type_of(self.block.vars[x]) for x in names}, [], [])
        self.places: list[tuple[Operator, str, int | None, bool]] = []
        """For each size its op, attribute and position, and whether it is negative."""
        self.constants: list[tuple[Operator, Array]] = []
        feeds = [(name, x.dtype, len(x.shape)) for name, x in self.numbers.feeds.items()]
        ops = [self._form_of(op, op is outer) for outer in self.ops for op in with_nested(outer)]
        self.form = _digest(repr((feeds, ops, fetches)).encode())

    def _form_of(self, op: Operator, is_outermost: bool) -> object:
        desc = desc_of(op)
        if op.type == "assign_value" and is_outermost:
            array = np.array(desc.attrs["values"], dtype_from_code(desc.attrs["dtype"]), order="C")
            array = array.reshape(desc.attrs["shape"])
            self.constants.append((op, array))
            self.numbers.constants.append((TensorType(array.shape, array.dtype), _digest(array)))
            return desc.outputs, array.dtype, array.ndim
        attrs = {name: _spelled(x) for name, x in desc.attrs.items()}
        for name, entry, size in sizes_in(op.type, desc.attrs):
            self.places.append((op, name, entry, size < 0))
            self.numbers.sizes.append(abs(size))
            if entry is None:
                attrs[name] = size < 0
            else:
                attrs[name][entry] = size < 0
        return op.type, desc.inputs, desc.outputs, attrs


class Template:
    def __init__(
        self, sketch: Sketch, earlier: Sequence[Numbers], settings: Settings, backend: Backend
    ) -> None:
        """Rewrite the Program of `sketch`, so that what differs from the `earlier` ones is fed."""
        self.history = [*earlier, sketch.numbers]
        self._block, self._fetches, self._settings = sketch.block, sketch.fetches, settings
        alike = defaultdict(list)
        for i, sizes in enumerate(zip(*(x.sizes for x in self.history), strict=True)):
            if len(set(sizes)) > 1:
                alike[sizes].append(i)
        self._sizes = {f"@size{each[0]}": each for each in alike.values()}
        """Each feed, with the sizes that its length gives."""
        self._constants = {
            op.output_arg_names[0]: i
            for i, (op, _) in enumerate(sketch.constants)
            if len({x.constants[i] for x in self.history}) > 1
        }
        fed = {sketch.constants[i][0] for i in self._constants.values()}
        self._ops = [op for op in sketch.ops if op not in fed]
        for feed, positions in self._sizes.items():
            self._block.vars[feed] = Variable(self._block, feed, _with_length(g.UNKNOWN))
            for op, name, entry, is_negative in map(sketch.places.__getitem__, positions):
                desc_of(op).attrs.setdefault(FED_SIZES, []).append((name, entry, feed, is_negative))
        reason = "its sizes or constants differ from before" if earlier else "its first run"
        self._executables = Executables(backend, reason)
        for numbers in earlier:
            self._executables.note(self._request(numbers))

    def fits(self, numbers: Numbers) -> bool:
        sizes, constants = list(self.history[-1].sizes), list(self.history[-1].constants)
        for positions in self._sizes.values():
            for i in positions:
                sizes[i] = numbers.sizes[positions[0]]
        for i in self._constants.values():
            constants[i] = numbers.constants[i]
        return (sizes, constants) == (numbers.sizes, numbers.constants)

    def constants_of(self, sketch: Sketch) -> dict[str, Array]:
        """Return the feeds that stand in for constants."""
        return {name: sketch.constants[i][1] for name, i in self._constants.items()}

    def executable_for(self, sketch: Sketch) -> Runnable:
        request, constants = self._request(sketch.numbers), self.constants_of(sketch)
        examples = [
            constants[name]
            if name in constants
            else np.broadcast_to(np.zeros((), x.dtype), x.shape)
            for name, x in request.feeds.items()
        ]
        return self._executables.find(lambda: request, examples, Scope(), RandomStream(0))

    def _request(self, numbers: Numbers) -> Request:
        feeds = numbers.feeds | {x: numbers.constants[i][0] for x, i in self._constants.items()}
        feeds |= {x: _with_length(numbers.sizes[each[0]]) for x, each in self._sizes.items()}
        return Request(self._block, self._ops, feeds, self._fetches, self._settings)


def _with_length(length: int) -> TensorType:
    return TensorType((length, 0), g.BOOL)


def _digest(data: Any) -> bytes:
    raw = data if isinstance(data, bytes) else data.reshape(-1).view(np.uint8)
    return hashlib.sha256(raw).digest()


def _spelled(attribute: Any) -> Any:
    """Return a copy whose repr leaves nothing out."""
    if isinstance(attribute, np.ndarray):
        return attribute.tolist()
    return list(attribute) if isinstance(attribute, list) else attribute
