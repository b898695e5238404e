"""Finds the first wrong op, by giving each op of the reference the inputs that the strategy had.

Rounding then cannot pile up from op to op, tip a ReLU over, or be blown up by Adam, so whatever
differs is that op's own doing.
"""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence

import numpy as np

import staticflow._engine.graph as g
from staticflow._engine.backends.reference import ReferenceRunner
from staticflow._engine.diagnostics.comparison import Difference, Mismatch, mismatch
from staticflow._engine.diagnostics.trials import Outcome, provenances_of
from staticflow._engine.graph import Array, Graph, Value
from staticflow._engine.plan.plan import Task
from staticflow._engine.plan.slots import Slot, SlotKind
from staticflow._engine.runtime.executable import Executable
from staticflow._engine.runtime.executables import Runnable

_FETCHES = SlotKind.FETCH, SlotKind.LATE_FETCH
_SHAKES = 3


class Diverged(Exception):
    def __init__(self, difference: Difference) -> None:
        super().__init__()
        self.difference = difference


class Replay:
    def __init__(self, watched: Outcome, tolerance: float) -> None:
        """`watched` is a run of the strategy that fetched every variable."""
        self._fetched, self._tolerance = watched.fetched, tolerance
        origins = provenances_of(watched.plan)
        self._origins = {slot.name: x for slot, x in origins.items() if slot.kind in _FETCHES}

    def attach(self, reference: Runnable) -> None:
        """Its run will raise Diverged at the first op that differs."""
        assert isinstance(reference, Executable) and isinstance(reference.runner, ReferenceRunner)
        reference.runner.evaluate = self._evaluate

    def _evaluate(self, task: Task, copy: tuple[int, ...], inputs: Sequence[Array]) -> list[Array]:
        graph = task.graph
        arrays = dict(zip(graph.inputs, inputs, strict=True))
        old_state = {
            slot.name: array
            for slot, array in zip(task.sources, inputs, strict=True)
            if isinstance(slot, Slot) and slot.kind is SlotKind.STATE
        }
        pairs = zip(graph.outputs, task.destinations, strict=True)
        watched = {value: slot for value, slot in pairs if slot and slot.kind in _FETCHES}
        given = {*graph.inputs, *watched}
        for node in graph.nodes:
            (expected,) = _computed(Graph(node.operands, (node,)), arrays)
            if not (slot := watched.get(node)):
                arrays[node] = expected
                continue
            at = copy if slot.kind is SlotKind.FETCH else copy[:1]
            arrays[node] = actual = np.asarray(self._fetched[slot.name][at])
            if slot.kind is SlotKind.LATE_FETCH and slot.name in old_state:
                found = mismatch(actual, expected, self._tolerance, old_state[slot.name])
            else:
                found = self._beyond_noise(actual, expected, _own_part(node, given), arrays)
            if found:
                raise Diverged(Difference.at(self._origins[slot.name], slot.name, at, found))
        return [arrays[output] for output in graph.outputs]

    def _beyond_noise(
        self, actual: Array, expected: Array, op: Graph, arrays: Mapping[Value, Array]
    ) -> Mismatch | None:
        """A sum that cancels is all rounding, which shows when its terms are shaken a little."""
        found = mismatch(actual, expected, self._tolerance)
        if not found or not op.outputs[0].type.is_float or any(g.host_calls_in(op)):
            return found
        noise = np.zeros(expected.shape)
        for seed in range(_SHAKES):
            floats = [x for x in op.inputs if x.type.is_float]
            shaken = {x: _shaken(arrays[x], self._tolerance, seed) for x in floats}
            (result,) = _computed(op, {**arrays, **shaken})
            with np.errstate(all="ignore"):
                noise = np.fmax(noise, abs(result.astype("float64") - expected.astype("float64")))
        return mismatch(actual, expected, self._tolerance, noise=np.asarray(noise))


def _computed(graph: Graph, arrays: Mapping[Value, Array]) -> list[Array]:
    return g.evaluate(graph, [arrays[x] for x in graph.inputs])


def _own_part(result: Value, given: Container[Value]) -> Graph:
    """Return the nodes between `result` and the nearest of the `given` values."""
    nodes = [*g.ancestors(result.operands, stop=given), result]
    inputs = dict.fromkeys(x for node in nodes for x in node.operands if x in given)
    return Graph(tuple(inputs), (result,))


def _shaken(array: Array, amount: float, seed: int) -> Array:
    """Move each element by a hash of itself, so that a maximum still equals its source."""
    wide = array.astype("float64")
    with np.errstate(all="ignore"):
        moved = wide * (1 + amount * np.sin(np.frexp(wide)[0] * (1e9 + 1e8 * seed)))
        return np.asarray(moved).astype(array.dtype)
