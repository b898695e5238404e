"""Answers the ops that ask for a tensor's value: from constants, or from earlier probe runs."""

from __future__ import annotations

from collections.abc import Sequence

import staticflow._engine.graph as g
from staticflow._engine.graph import Array, Graph, Value


class NeedsProbe(Exception):
    """Lowering cannot go on until a run has computed `value`."""

    def __init__(self, value: Value) -> None:
        self.value = value


class Folder:
    def __init__(self, answers: Sequence[Array]) -> None:
        self._answers = iter(answers)
        self._arrays: dict[Value, Array | None] = {}
        """None for a value that depends on data."""

    def constant(self, x: Value) -> Array | None:
        """Return the value of `x` if no run is needed to find it."""
        nodes = g.ancestors([x], stop=self._arrays)
        for node in nodes:
            is_opaque = isinstance(node.primitive, g.Placeholder | g.ControlFlow | g.HostFunction)
            if is_opaque or any(self._arrays.get(y, ...) is None for y in node.operands):
                self._arrays[node] = None
        if x not in self._arrays:
            known = {y: self._arrays.get(y) for node in nodes for y in node.operands}
            given = {y: array for y, array in known.items() if array is not None}
            # The next question is often about the same counter, one turn further on.
            kept = (x, *[y for y in nodes if y.type.size == 1 and y.type is not g.BUNDLE])
            arrays = g.evaluate(Graph(tuple(given), kept), list(given.values()))
            self._arrays.update(zip(kept, arrays, strict=True))
        return self._arrays[x]

    def constant_results(self, results: Sequence[Value]) -> list[Array] | None:
        """Return some results of one loop, if the part of it that they need reads no data."""
        (loop,) = results[0].operands
        assert isinstance(loop.primitive, g.While)
        wanted = [x.primitive.index for x in results if isinstance(x.primitive, g.Result)]
        smaller, kept, given = loop.primitive.restricted(wanted)
        operands = [self.constant(loop.operands[i]) for i in kept]
        if any(x is None for x in operands) or any(g.host_calls_in(*smaller.subgraphs)):
            return None
        arrays = smaller.reference(*operands)
        return [arrays[given.index(i)] for i in wanted]

    def probed(self, x: Value) -> Array:
        """Return the next answer. Lowering asks the same questions in the same order each time."""
        answer = next(self._answers, None)
        if answer is None:
            raise NeedsProbe(x)
        # What was derived from `x` may fold now.
        self._arrays = {y: array for y, array in self._arrays.items() if array is not None}
        self._arrays[x] = answer
        return answer
