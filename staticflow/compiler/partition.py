"""Cuts the step's graph into tasks. A value that crosses a cut is stashed, sent or recomputed."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import staticflow.graph as g
from staticflow.compiler.dataflow import Dataflow, Kind, Slot
from staticflow.compiler.plan import Task, Work
from staticflow.compiler.staging import position_of
from staticflow.graph import Graph, Phase, Value

_AFTER_COMMIT = 1 << 30


class _Site(NamedTuple):
    """Sites run in this order, and data never flows to an earlier one."""

    time: int
    ipu: int


def partition(flow: Dataflow, ipus: Sequence[int], recomputes: bool) -> list[Task]:
    return _Partitioner(flow, ipus, recomputes).tasks()


class _Partitioner:
    def __init__(self, flow: Dataflow, ipus: Sequence[int], recomputes: bool) -> None:
        self._flow, self._ipus, self._recomputes = flow, ipus, recomputes
        self._turn = len(ipus) - 1
        self._sites = self._assign_sites()
        self._free: set[Value] = set(flow.reads)
        """Values that cost nothing to make wherever they are read."""
        for node in flow.graph.nodes:
            is_view = isinstance(node.primitive, g.Rearrangement)
            is_source = not node.operands and not isinstance(node.primitive, g.Bundle)
            if is_source or (is_view and node.operands[0] in self._free):
                self._free.add(node)

    def _ipu(self, value: Value) -> int:
        return self._ipus[value.origin.stage]

    def _assign_sites(self) -> dict[Value, _Site]:
        nodes = self._flow.graph.nodes
        updating = {node: None for node in nodes if node.origin.phase is Phase.UPDATE}
        sites = {
            node: _Site(position_of(node.origin, len(self._ipus)), self._ipu(node))
            for node in nodes
            if node not in updating
        }
        before_commit = self._before_commit(updating)
        for node in updating:
            ipu, time = self._ipu(node), 2 * self._turn + 1
            for site in (sites[x] for x in node.operands if x in updating):
                time = max(time, site.time + (site.ipu != ipu))
            sites[node] = _Site(time if node in before_commit else _AFTER_COMMIT, ipu)
        return sites

    def _before_commit(self, updating: dict[Value, None]) -> set[Value]:
        """After the commit, an IPU can neither fail nor depend on another."""
        writers = {slot: self._ipu(value) for slot, value in self._flow.writes.items()}
        early: set[Value] = set()
        for node in reversed(updating):
            ipu = self._ipu(node)
            slots = [self._flow.reads[x] for x in node.operands if x in self._flow.reads]
            if node.may_fail or any(
                s.kind is Kind.STATE and writers.get(s, ipu) != ipu for s in slots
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
        site = self._sites[value]
        if reader.time > 2 * self._turn:
            return site
        if value in self._free:
            return reader
        is_own_forward = site.time == 2 * self._turn - reader.time < reader.time
        if not (self._recomputes and is_own_forward):
            return site
        carried = any(
            self._flow.reads[x].kind is Kind.CARRY for x in value.operands if x in self._flow.reads
        )
        calls_host = any(g.host_calls_in(Graph(value.operands, (value,))))
        return site if carried or calls_host else reader

    def _write_site(self, slot: Slot, value: Value) -> _Site:
        if slot.kind is Kind.STATE:
            return _Site(_AFTER_COMMIT, self._ipu(value))
        return self._sites.get(value) or _Site(0, self._ipus[0])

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
            tasks[site] = Task(*self._describe(site, graph), site.ipu, graph, sources, destinations)
        return list(tasks.values())

    def _describe(self, site: _Site, graph: Graph) -> tuple[Work, int]:
        """Return the work and the stage."""
        if site.time > 2 * self._turn:
            work = Work.UPDATE if site.time == _AFTER_COMMIT else Work.PREPARE
            return work, self._ipus.index(site.ipu)
        if site.time > self._turn:
            return Work.BACKWARD, 2 * self._turn - site.time
        turns = site.time == self._turn and any(
            x.origin.phase is Phase.BACKWARD for x in graph.nodes
        )
        return Work.TURNAROUND if turns else Work.FORWARD, site.time
