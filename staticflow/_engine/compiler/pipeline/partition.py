"""Cuts the step's graph into tasks. A value that crosses a cut is stashed or sent."""

from __future__ import annotations

import functools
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
    """The place of a task in time and on an IPU.

    Cells run in their sorted order, and data never flows to an earlier one.
    """

    time: int
    rank: int
    """The position of the cell's kind of work in `Work`."""
    ipu: int

    @property
    def work(self) -> Work:
        return _WORKS[self.rank]

    def is_per_update(self) -> bool:
        return self.work.is_per_update


def _update(ipu: int) -> _Cell:
    return _Cell(_AFTER_COMMIT, _WORKS.index(Work.UPDATE), ipu)


def partition(flow: Dataflow, ipus: Sequence[int], schedule: Schedule) -> list[Task]:
    return _Partitioner(flow, ipus, schedule).tasks()


class _Partitioner:
    def __init__(self, flow: Dataflow, ipus: Sequence[int], schedule: Schedule) -> None:
        self._flow, self._ipus = flow, ipus
        self._turn = len(ipus) - 1
        cell_at = functools.cache(self._cell_at)
        self._cells = {
            node: cell_at(node.site, work)
            for node, work in work_of_nodes(flow, len(ipus), schedule).items()
        }
        self._first = min(self._cells.values(), default=_Cell(0, 0, ipus[0]))
        self._add_update_cells()
        self._homes = dict(self._cells)
        """The cell that computes each node, for any reader that does not do so itself."""
        self._free: set[Value] = set()
        for node in flow.graph.nodes:
            if isinstance(node.primitive, g.Result):  # Only tensors can cross a cut.
                self._homes[node] = self._homes[node.operands[0]]
            elif isinstance(node.primitive, g.Fence) or is_free(node, flow.reads):
                self._free.add(node)

    def _cell_at(self, site: g.Site, work: Work) -> _Cell:
        return _Cell(position_of(site, len(self._ipus)), _WORKS.index(work), self._ipus[site.stage])

    def _ipu(self, value: Value) -> int:
        return self._ipus[value.site.stage]

    def _add_update_cells(self) -> None:
        cells = self._cells
        updating = {x: self._ipu(x) for x in self._flow.graph.nodes if x not in cells}
        before_commit = self._before_commit(updating)
        after_commit = {ipu: _update(ipu) for ipu in self._ipus}
        for node, ipu in updating.items():
            if node not in before_commit:
                cells[node] = after_commit[ipu]
                continue
            earlier = [cells[x] for x in node.operands if x in updating]
            time = max([2 * self._turn + 1, *[x.time + (x.ipu != ipu) for x in earlier]])
            cells[node] = _Cell(time, _WORKS.index(Work.PREPARE), ipu)

    def _before_commit(self, updating: dict[Value, int]) -> set[Value]:
        """Return the nodes of the update that must run before the commit.

        After the commit, an IPU can neither fail nor depend on another.
        """
        reads, writes = self._flow.reads, self._flow.writes
        writers = {
            x: self._ipu(writes[slot])
            for x, slot in reads.items()
            if slot.kind is SlotKind.STATE and slot in writes
        }
        early: set[Value] = set()
        for node, ipu in reversed(updating.items()):
            for x in node.operands:
                if writers.get(x, ipu) != ipu:
                    early.add(node)
            if node.may_fail:
                early.add(node)
            for x in node.operands:
                if x in updating and (node in early or updating[x] != ipu):
                    early.add(x)
        return early

    def _write_cell(self, slot: Slot, value: Value) -> _Cell:
        if slot.kind is SlotKind.STATE:
            return _update(self._ipu(value))
        return self._cells.get(value) or self._first

    def _makers_of_free_nodes(self) -> dict[Value, dict[_Cell, None]]:
        """Return the cells that compute each node which costs nothing to make.

        A cell that runs for every micro-batch computes the ones that it reads for itself.
        """
        makers: dict[Value, dict[_Cell, None]] = {node: {} for node in self._free}
        is_per_update = functools.cache(_Cell.is_per_update)

        def want(value: Value, reader: _Cell) -> None:
            makers[value][self._homes[value] if is_per_update(reader) else reader] = None

        for slot, value in self._flow.writes.items():
            if value in makers:
                want(value, self._write_cell(slot, value))
        for node in reversed(self._flow.graph.nodes):
            for x in node.operands:
                if x in makers:
                    for cell in makers.get(node) or [self._homes[node]]:
                        want(x, cell)
        return makers

    def tasks(self) -> list[Task]:
        flow, makers = self._flow, self._makers_of_free_nodes()
        shared = {value: value for value in flow.reads}
        own: dict[_Cell, dict[Value, Value]] = defaultdict(dict)
        made_at: dict[Value, _Cell] = {}
        used: dict[_Cell, list[Value]] = defaultdict(list)
        for node in flow.graph.nodes:
            home = self._homes[node]
            for cell in makers.get(node) or [home]:
                local = own[cell]
                copy = node.rebuilt([local.get(x) or shared[x] for x in node.operands])
                (shared if cell == home else local)[node], made_at[copy] = copy, cell
                used[cell] += copy.operands
        writes: dict[_Cell, list[tuple[Slot | None, Value]]] = defaultdict(list)
        for slot, value in flow.writes.items():
            cell = self._write_cell(slot, value)
            copy = own[cell].get(value) or shared[value]
            writes[cell].append((slot, copy))
            used[cell].append(copy)

        inputs = {
            cell: [x for x in dict.fromkeys(read) if made_at.get(x) != cell]
            for cell, read in used.items()
        }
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
