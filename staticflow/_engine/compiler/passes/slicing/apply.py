"""Computes chosen nodes in slices, and takes each slice as far as it can go before the next."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import staticflow._engine.graph as g
from staticflow._engine.compiler.dataflow import Dataflow
from staticflow._engine.graph import DType, Span, Value
from staticflow._engine.graph.seams import Seam, primitive_of_a_part


def in_slices(
    flow: Dataflow, seams: Mapping[Value, Seam], parts: int, rounding: Mapping[Value, DType]
) -> Dataflow:
    """Compute each node of `seams` in `parts` slices.

    A node in `rounding` rounds its partial sums to that dtype.
    """
    slicer = _Slicer(flow, seams, parts, rounding)
    for node in flow.graph.nodes:
        slicer.add(node)
    slicer.finish()
    kept = [*flow.writes.values(), *set(flow.graph.nodes).intersection(flow.gradients)]
    return flow.renamed({x: slicer.whole(x) for x in sorted(kept, key=lambda x: x.serial)})


class _Slicer:
    """Rebuilds a graph with some nodes in slices. A turn computes one slice of several nodes.

    Nodes wait until a whole result is needed, so that as many as possible share a turn.
    """

    def __init__(
        self,
        flow: Dataflow,
        seams: Mapping[Value, Seam],
        parts: int,
        rounding: Mapping[Value, DType],
    ) -> None:
        self._seams, self._parts, self._rounding = seams, parts, rounding
        self._wholes = {value: value for value in flow.reads}
        self._pieces: dict[Value, list[Value]] = {}
        self._waiting: dict[Value, None] = {}
        self._after_a_turn: set[Value] = set()
        """The waiting nodes that are computed whole from the results of waiting slices."""

    def add(self, node: Value) -> None:
        if node in self._seams:
            needs = zip(node.operands, self._seams[node].operands, strict=True)
            joined = [x for x, axis in needs if self._awaits_a_turn(x) and not self._fits(x, axis)]
            if joined:
                self._run(joined)
            self._waiting[node] = None
        elif self._waiting:
            self._wait(node)
        else:
            self._compute_whole(node)

    def finish(self) -> None:
        self._run(list(self._waiting))

    def whole(self, value: Value) -> Value:
        if value not in self._wholes:
            with g.originating(value.provenance):
                self._wholes[value] = g.concat(self._pieces[value], self._seams[value].result or 0)
        return self._wholes[value]

    def _wait(self, node: Value) -> None:
        self._waiting[node] = None
        if node not in self._seams and any(map(self._awaits_a_turn, node.operands)):
            self._after_a_turn.add(node)

    def _awaits_a_turn(self, value: Value) -> bool:
        return value in self._after_a_turn or (value in self._seams and value in self._waiting)

    def _fits(self, value: Value, axis: int | None) -> bool:
        """Whether the value comes in pieces along this axis."""
        return axis is not None and value in self._seams and self._seams[value].result == axis

    def _ancestors(self, roots: Iterable[Value]) -> set[Value]:
        found, pending = set(), list(roots)
        while pending:
            if (value := pending.pop()) in self._waiting and value not in found:
                found.add(value)
                pending += value.operands
        return found

    def _run(self, roots: list[Value]) -> None:
        """Run the slices that `roots` depend on, with those that only go on from them."""
        chosen = self._ancestors(roots).intersection(self._seams)
        for node in filter(self._seams.__contains__, self._waiting):
            sliced = [x for x in node.operands if self._awaits_a_turn(x)]
            if sliced and chosen.issuperset(sliced):
                chosen.add(node)
        first = self._ancestors(chosen)
        for node in self._waiting:
            if node in first and node not in chosen:
                self._compute_whole(node)
        self._take_turns([node for node in self._waiting if node in chosen])

        left = [node for node in self._waiting if node not in first]
        self._waiting, self._after_a_turn = {}, set()
        for node in left:
            if node in self._seams or any(x in self._waiting for x in node.operands):
                self._wait(node)
            else:
                self._compute_whole(node)

    def _compute_whole(self, node: Value) -> None:
        self._wholes[node] = node.rebuilt([self.whole(x) for x in node.operands])

    def _take_turns(self, nodes: list[Value]) -> None:
        for turn in range(self._parts):
            made: dict[Value, Value] = {}
            for node in nodes:
                with g.originating(node.provenance):
                    made[node] = self._part(node, turn, made)
            for node, value in made.items():  # Fences that nobody reads cost nothing.
                with g.originating(node.provenance):
                    if self._seams[node].result is None:
                        self._wholes[node] = g.Fence()(value)
                    else:
                        self._pieces.setdefault(node, []).append(g.Fence()(value))

    def _part(self, node: Value, turn: int, made: Mapping[Value, Value]) -> Value:
        """Return a piece of the result, or the sum of the parts so far."""
        seam = self._seams[node]
        operands = [
            made.get(x) or self._piece(x, axis, turn)
            for x, axis in zip(node.operands, seam.operands, strict=True)
        ]
        part = primitive_of_a_part(node, seam, self._parts)(*operands)
        if seam.result is not None:
            return part

        def rounded(x: Value) -> Value:
            return g.cast(g.cast(x, self._rounding.get(node, x.dtype)), x.dtype)

        return rounded(self._wholes[node] + rounded(part)) if turn else rounded(part)

    def _piece(self, value: Value, axis: int | None, turn: int) -> Value:
        if self._fits(value, axis):
            return self._pieces[value][turn]
        if axis is None:
            return self.whole(value)
        length = value.shape[axis] // self._parts
        return g.slice_axes(self.whole(value), {axis: Span(turn * length, length)})
