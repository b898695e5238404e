"""Answers the ops that ask for a tensor's value: from constants, or from earlier probe runs."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

import numpy as np

import staticflow._engine.graph as g
from staticflow._engine.compiler import open_constants
from staticflow._engine.compiler.open_constants import array_of, is_any_open
from staticflow._engine.graph import Array, Graph, Value
from staticflow._engine.sizes import recognized


class NeedsProbe(Exception):
    """Lowering cannot go on until a run has computed `value`."""

    def __init__(self, value: Value) -> None:
        self.value = value


class Folder:
    def __init__(self, answers: Sequence[Array]) -> None:
        self._answers = iter(answers)
        self._arrays: dict[Value, Array | None] = {}
        """The array of each value seen so far, or None for one that depends on data."""
        self._recipes: dict[Hashable, int] = {}
        self._numbers: dict[Value, int] = {}
        self._answered: dict[int, Array] = {}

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
            if is_any_open(nodes) or any(array.dtype == object for array in given.values()):
                self._arrays.update(open_constants.evaluate(x, given))
            else:  # The next question is often about the same counter, one turn further on.
                kept = (x, *[y for y in nodes if y.type.size == 1 and y.type is not g.BUNDLE])
                arrays = g.evaluate(Graph(tuple(given), kept), list(given.values()))
                self._arrays.update(zip(kept, arrays, strict=True))
        array = self._arrays[x]
        return None if array is None else self._recognized(array, x)

    def _recognized(self, array: Array, x: Value) -> Array:
        if array.dtype != object:
            return array
        return array_of([recognized(n) for n in array.ravel().tolist()], x.type)

    def constant_results(self, results: Sequence[Value]) -> list[Array] | None:
        """Return some results of one loop, if the part of it that they need reads no data."""
        (loop,) = results[0].operands
        assert isinstance(loop.primitive, g.While)
        wanted = [x.primitive.index for x in results if isinstance(x.primitive, g.Result)]
        smaller, kept, given = loop.primitive.restricted(wanted)
        operands = [self.constant(loop.operands[i]) for i in kept]
        if any(x is None for x in operands) or any(g.host_calls_in(*smaller.subgraphs)):
            return None
        dtypes = [loop.operands[i].dtype for i in kept]
        arrays = smaller.reference(*map(np.asarray, operands, dtypes))
        return [arrays[given.index(i)] for i in wanted]

    def probed(self, x: Value) -> Array:
        """Return a probe's answer for `x`, or raise NeedsProbe.

        Tracing asks the same questions in the same order each time.
        """
        question = self._number_of(x)
        answer = self._answered.get(question)
        if answer is None and (answer := next(self._answers, None)) is None:
            raise NeedsProbe(x)
        # What was derived from `x` may fold now.
        self._arrays = {y: array for y, array in self._arrays.items() if array is not None}
        answer = self._arrays[x] = self._answered[question] = self._recognized(answer, x)
        return answer

    def _number_of(self, x: Value) -> int:
        """Give values that are computed alike one number. Models ask the same thing many times."""
        for node in g.ancestors([x], stop=self._numbers):
            primitive, operands = node.primitive, tuple([self._numbers[y] for y in node.operands])
            is_unique = isinstance(primitive, g.Placeholder | g.Bundle)
            recipe = node if is_unique else (primitive, operands)
            number = self._recipes.setdefault(recipe, len(self._recipes))
            self._numbers[node] = operands[0] if isinstance(primitive, g.Identity) else number
        return self._numbers[x]
