"""Cuts the step's graph into tasks. A value that crosses a cut is stashed or sent."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import staticflow._engine.graph as g
from staticflow._engine.compiler.dataflow import Dataflow
from staticflow._engine.compiler.liveness import is_free
from staticflow._engine.compiler.passes.staging import position_of
from staticflow._engine.compiler.pipeline.splitting import work_of_nodes
from staticflow._engine.graph import Graph, Value
from staticflow._engine.plan.plan import Task, Work
from staticflow._engine.plan.slots import Slot, SlotKind
from staticflow._engine.strategy.options import Schedule

_AFTER_COMMIT = 1 << 30
_WORKS = list(Work)


class _Cell(NamedTuple):
    """Cells run in this order, and data never flows to an earlier one."""

    time: int
    rank: int
    """Of its work, among the kinds of work."""
    ipu: int

    @property
    def work(self) -> Work:
        return _WORKS[self.rank]


def _update(ipu: int) -> _Cell:
    return _Cell(_AFTER_COMMIT, _WORKS.index(Work.UPDATE), ipu)


def partition(flow: Dataflow, ipus: Sequence[int], schedule: Schedule) -> list[Task]:
    return _Partitioner(flow, ipus, schedule).tasks()


class _Partitioner:
    def __init__(self, flow: Dataflow, ipus: Sequence[int], schedule: Schedule) -> None:
        self._flow, self._ipus = flow, ipus
        self._turn = len(ipus) - 1
        self._cells = {
            node: _Cell(position_of(node.site, len(ipus)), _WORKS.index(work), self._ipu(node))
            for node, work in work_of_nodes(flow, len(ipus), schedule).items()
        }
        self._first = min(self._cells.values(), default=_Cell(0, 0, ipus[0]))
        self._add_update_cells()

    def _ipu(self, value: Value) -> int:
        return self._ipus[value.site.stage]

    def _add_update_cells(self) -> None:
        cells = self._cells
        updating = {node: None for node in self._flow.graph.nodes if node not in cells}
        before_commit = self._before_commit(updating)
        for node in updating:
            ipu, time = self._ipu(node), 2 * self._turn + 1
            for cell in (cells[x] for x in node.operands if x in updating):
                time = max(time, cell.time + (cell.ipu != ipu))
            is_early = node in before_commit
            cells[node] = _Cell(time, _WORKS.index(Work.PREPARE), ipu) if is_early else _update(ipu)

    def _before_commit(self, updating: dict[Value, None]) -> set[Value]:
        """After the commit, an IPU can neither fail nor depend on another."""
        writers = {slot: self._ipu(value) for slot, value in self._flow.writes.items()}
        early: set[Value] = set()
        for node in reversed(updating):
            ipu = self._ipu(node)
            slots = [self._flow.reads[x] for x in node.operands if x in self._flow.reads]
            if node.may_fail or any(
                s.kind is SlotKind.STATE and writers.get(s, ipu) != ipu for s in slots
            ):
                early.add(node)
            early.update(
                x for x in node.operands if x in updating and (node in early or self._ipu(x) != ipu)
            )
        return early

    def _home(self, value: Value, reader: _Cell) -> _Cell:
        """Return the cell that computes `value` for `reader`."""
        if isinstance(value.primitive, g.Result):  # Only tensors can cross a cut.
            return self._home(value.operands[0], reader)
        costs_nothing = isinstance(value.primitive, g.Fence) or is_free(value, self._flow.reads)
        return reader if costs_nothing and not reader.work.is_per_update else self._cells[value]

    def _write_cell(self, slot: Slot, value: Value) -> _Cell:
        if slot.kind is SlotKind.STATE:
            return _update(self._ipu(value))
        return self._cells.get(value) or self._first

    def tasks(self) -> list[Task]:
        flow, nodes = self._flow, self._flow.graph.nodes
        wanted: dict[Value, dict[_Cell, None]] = defaultdict(dict)
        copies: dict[tuple[Value, _Cell], Value] = {}

        def want(value: Value, reader: _Cell) -> None:
            if value not in flow.reads:
                wanted[value][self._home(value, reader)] = None

        def seen_from(value: Value, reader: _Cell) -> Value:
            return value if value in flow.reads else copies[value, self._home(value, reader)]

        for slot, value in flow.writes.items():
            want(value, self._write_cell(slot, value))
        for node in reversed(nodes):
            for cell in wanted[node]:
                for operand in node.operands:
                    want(operand, cell)

        made_at: dict[Value, _Cell] = {}
        used: dict[_Cell, dict[Value, None]] = defaultdict(dict)
        for node in nodes:
            for cell in wanted[node]:
                copy = copies[node, cell] = node.rebuilt(seen_from(x, cell) for x in node.operands)
                made_at[copy] = cell
                used[cell].update(dict.fromkeys(copy.operands))
        writes: dict[_Cell, list[tuple[Slot | None, Value]]] = defaultdict(list)
        for slot, value in flow.writes.items():
            cell = self._write_cell(slot, value)
            writes[cell].append((slot, seen_from(value, cell)))
            used[cell][seen_from(value, cell)] = None

        inputs = {cell: [x for x in used[cell] if made_at.get(x) != cell] for cell in used}
        for value in dict.fromkeys(x for values in inputs.values() for x in values if x in made_at):
            writes[made_at[value]].append((None, value))
        tasks: dict[_Cell, Task] = {}
        for cell in sorted(writes):
            taken = tuple(inputs.get(cell, ()))
            graph = g.verify(Graph(taken, tuple(value for _, value in writes[cell])))
            sources = tuple(flow.reads.get(x) or tasks[made_at[x]] for x in taken)
            destinations = tuple(slot for slot, _ in writes[cell])
            tasks[cell] = Task(cell.work, self._stage(cell), cell.ipu, graph, sources, destinations)
        return list(tasks.values())

    def _stage(self, cell: _Cell) -> int:
        if cell.work.is_per_update:
            return self._ipus.index(cell.ipu)
        return min(cell.time, 2 * self._turn - cell.time)
