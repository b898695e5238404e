"""Functions that Python runs between native kernels."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar

import numpy as np

from staticflow._engine.graph.bundle import Bundle, results_of
from staticflow._engine.graph.core import Array, Graph, Value
from staticflow._engine.graph.primitives.bundles import require_types
from staticflow._engine.graph.types import TensorType


class HostFunction(Bundle):
    """A function that Python computes during a run. It has no gradient.

    A subclass is a frozen dataclass with `result_types` and `compute`.
    """

    compute: ClassVar[Callable[..., Sequence[Any]]]
    """(*operand arrays) -> result arrays. It must neither change nor keep its operands."""

    def may_fail(self, *operands: TensorType) -> bool:
        return True

    def reference(self, *operands: Array) -> list[Array]:
        results = [np.asarray(result) for result in self.compute(*operands)]
        expected = self.result_types(*[TensorType(x.shape, x.dtype) for x in operands])
        require_types([TensorType(x.shape, x.dtype) for x in results], expected, "the results")
        return results


def host_call(function: HostFunction, *operands: Value) -> list[Value]:
    """Return the function's results. What it raises fails the run, and changes no state."""
    return results_of(function(*operands))


def host_calls_in(graph: Graph) -> Iterator[Value]:
    for node in graph.nodes:
        if isinstance(node.primitive, HostFunction):
            yield node
        for subgraph in node.primitive.subgraphs:
            yield from host_calls_in(subgraph)
