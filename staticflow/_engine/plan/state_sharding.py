"""Decides which ranks keep, and which update, each variable of the scope.

Ranks that hold replicas of one stage divide its optimizer's state by whole tensors, so that every
update rule works unchanged. Whoever updates a weight then sends it to those who read it.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from typing import NamedTuple

from staticflow._engine.graph import SetRows, Value
from staticflow._engine.plan.plan import Plan, Task, Work
from staticflow._engine.plan.ranks import Layout
from staticflow._engine.plan.slots import Slot, SlotKind
from staticflow._engine.strategy.settings import Sharding


class Keepers(NamedTuple):
    holders: list[int]
    writers: list[int]

    def supplier(self, holder: int) -> int:
        """Return the nearest rank that computes the new value."""
        return min(self.writers, key=lambda writer: abs(writer - holder))


def keepers_of(plan: Plan, layout: Layout, sharding: Sharding) -> dict[Slot, Keepers]:
    rows = range(len(layout.rows))
    parts = math.gcd(max(len(rows) * sharding.parts // plan.replicas, 1), len(rows))
    users: dict[Slot, set[Task]] = defaultdict(set)
    for task in plan.tasks:
        for slot in (*task.sources, *task.destinations):
            if isinstance(slot, Slot) and slot.kind is SlotKind.STATE:
                users[slot].add(task)
    # Each rank updates a few rows of a table for less than it would cost to send the table.
    private = {
        slot
        for task in plan.tasks
        for value, slot in zip(task.graph.outputs, task.destinations, strict=True)
        if slot and len(users.get(slot, ())) == 1 and slot.type.size >= sharding.min_elements
        if not isinstance(value.primitive, SetRows)
    }
    shards: dict[Slot, int] = {}
    for task in plan.tasks:
        shards |= _deal(task, private, parts) if task.work is Work.UPDATE else {}

    found = {}
    for slot, tasks in users.items():
        owners = rows[shards[slot] :: parts] if slot in shards else rows
        holders = {
            layout.rank(x, t.ipu) for t in tasks for x in (owners if slot in private else rows)
        }
        writers = {layout.rank(x, t.ipu) for t in tasks if slot in t.destinations for x in owners}
        found[slot] = Keepers(sorted(holders), sorted(writers))
    return found


def _deal(task: Task, private: set[Slot], parts: int) -> dict[Slot, int]:
    """Give each family of writes to the shard that has least so far, the largest family first."""
    loads, shards = Counter(dict.fromkeys(range(parts), 0)), {}
    sized = [(sum(x.type.nbytes for x in own), own) for own in _families(task, private)]
    for nbytes, family in sorted(sized, key=lambda pair: -pair[0]):
        if all(slot.kind is SlotKind.STATE for slot in family):  # Every rank must have the fetches.
            shard = min(loads, key=loads.__getitem__)
            loads[shard] += nbytes
            shards.update(dict.fromkeys(family, shard))
    return shards


def _families(task: Task, private: set[Slot]) -> list[list[Slot]]:
    """Group the writes that depend on the same private state, as a weight and its moments do."""
    parents: dict[Slot, Slot] = {}

    def root(slot: Slot) -> Slot:
        while slot in parents:
            slot = parents[slot]
        return slot

    def joined(*slots: Slot | None) -> Slot | None:
        roots = list(dict.fromkeys(root(x) for x in slots if x))
        parents.update((x, roots[0]) for x in roots[1:])
        return roots[0] if roots else None

    pairs = zip(task.graph.inputs, task.sources, strict=True)
    needs: dict[Value, Slot | None] = {
        x: s for x, s in pairs if isinstance(s, Slot) and s in private
    }
    for node in task.graph.nodes:
        needs[node] = joined(*map(needs.get, node.operands))
    writes = zip(task.graph.outputs, task.destinations, strict=True)
    kin = {slot: joined(needs.get(x), slot if slot in private else None) for x, slot in writes}
    families: dict[Slot, list[Slot]] = defaultdict(list)
    for slot, relative in kin.items():
        if slot and relative:
            families[root(relative)].append(slot)
    return list(families.values())
