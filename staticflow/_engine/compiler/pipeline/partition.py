"""Cuts the step's graph into tasks. A value that crosses a cut is stashed or sent."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import staticflow._engine.graph as g
from staticflow._engine.compiler.dataflow import Dataflow, Slot, SlotKind
from staticflow._engine.compiler.liveness import is_free
from staticflow._engine.compiler.passes.staging import position_of
from staticflow._engine.compiler.pipeline.splitting import work_of_nodes
from staticflow._engine.graph import Graph, Value
from staticflow._engine.plan.plan import Task, Work
from staticflow._engine.strategy.options import Schedule

_AFTER_COMMIT = 1 << 30
_WORKS = list(Work)


class _Site(NamedTuple):
    """Sites run in this order, and data never flows to an earlier one."""

    time: int
    rank: int
    """Of its work, among the kinds of work."""
    ipu: int

    @property
    def work(self) -> Work:
        return _WORKS[self.rank]


def _update(ipu: int) -> _Site:
    return _Site(_AFTER_COMMIT, _WORKS.index(Work.UPDATE), ipu)


def partition(flow: Dataflow, ipus: Sequence[int], schedule: Schedule) -> list[Task]:
    return _Partitioner(flow, ipus, schedule).tasks()


class _Partitioner:
    def __init__(self, flow: Dataflow, ipus: Sequence[int], schedule: Schedule) -> None:
        self._flow, self._ipus = flow, ipus
        self._turn = len(ipus) - 1
        self._sites = {
            node: _Site(position_of(node.origin, len(ipus)), _WORKS.index(work), self._ipu(node))
            for node, work in work_of_nodes(flow, len(ipus), schedule).items()
        }
        self._first = min(self._sites.values(), default=_Site(0, 0, ipus[0]))
        self._add_update_sites()

    def _ipu(self, value: Value) -> int:
        return self._ipus[value.origin.stage]

    def _add_update_sites(self) -> None:
        sites = self._sites
        updating = {node: None for node in self._flow.graph.nodes if node not in sites}
        before_commit = self._before_commit(updating)
        for node in updating:
            ipu, time = self._ipu(node), 2 * self._turn + 1
            for site in (sites[x] for x in node.operands if x in updating):
                time = max(time, site.time + (site.ipu != ipu))
            is_early = node in before_commit
            sites[node] = _Site(time, _WORKS.index(Work.PREPARE), ipu) if is_early else _update(ipu)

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

    def _home(self, value: Value, reader: _Site) -> _Site:
        """Return the site that computes `value` for `reader`."""
        if isinstance(value.primitive, g.Result):  # Only tensors can cross a cut.
            return self._home(value.operands[0], reader)
        costs_nothing = isinstance(value.primitive, g.Fence) or is_free(value, self._flow.reads)
        return reader if costs_nothing and not reader.work.is_per_update else self._sites[value]

    def _write_site(self, slot: Slot, value: Value) -> _Site:
        if slot.kind is SlotKind.STATE:
            return _update(self._ipu(value))
        return self._sites.get(value) or self._first

    def tasks(self) -> list[Task]:
        flow, nodes = self._flow, self._flow.graph.nodes
        wanted: dict[Value, dict[_Site, None]] = defaultdict(dict)
        copies: dict[tuple[Value, _Site], Value] = {}

        def want(value: Value, reader: _Site) -> None:
            if value not in flow.reads:
                wanted[value][self._home(value, reader)] = None

        def seen_from(value: Value, reader: _Site) -> Value:
            return value if value in flow.reads else copies[value, self._home(value, reader)]

        for slot, value in flow.writes.items():
            want(value, self._write_site(slot, value))
        for node in reversed(nodes):
            for site in wanted[node]:
                for operand in node.operands:
                    want(operand, site)

        made_at: dict[Value, _Site] = {}
        used: dict[_Site, dict[Value, None]] = defaultdict(dict)
        for node in nodes:
            for site in wanted[node]:
                copy = copies[node, site] = node.rebuilt(seen_from(x, site) for x in node.operands)
                made_at[copy] = site
                used[site].update(dict.fromkeys(copy.operands))
        writes: dict[_Site, list[tuple[Slot | None, Value]]] = defaultdict(list)
        for slot, value in flow.writes.items():
            site = self._write_site(slot, value)
            writes[site].append((slot, seen_from(value, site)))
            used[site][seen_from(value, site)] = None

        inputs = {site: [x for x in used[site] if made_at.get(x) != site] for site in used}
        for value in dict.fromkeys(x for values in inputs.values() for x in values if x in made_at):
            writes[made_at[value]].append((None, value))
        tasks: dict[_Site, Task] = {}
        for site in sorted(writes):
            taken = tuple(inputs.get(site, ()))
            graph = g.verify(Graph(taken, tuple(value for _, value in writes[site])))
            sources = tuple(flow.reads.get(x) or tasks[made_at[x]] for x in taken)
            destinations = tuple(slot for slot, _ in writes[site])
            tasks[site] = Task(site.work, self._stage(site), site.ipu, graph, sources, destinations)
        return list(tasks.values())

    def _stage(self, site: _Site) -> int:
        if site.work.is_per_update:
            return self._ipus.index(site.ipu)
        return min(site.time, 2 * self._turn - site.time)
