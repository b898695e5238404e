"""Rewrites reductions of sparse gradients, and updates by them, to work on the touched rows."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import partial

import staticflow._engine.graph as g
from staticflow._engine.compiler.dataflow import Dataflow
from staticflow._engine.compiler.passes.sparsity.rows import Lookups, Sparsity, is_sparse_gradient
from staticflow._engine.compiler.passes.sparsity.stillness import Stillness, all_of
from staticflow._engine.compiler.request import Request
from staticflow._engine.graph import Phase, Value
from staticflow._engine.plan.slots import Slot, SlotKind


def keep_to_touched_rows(flow: Dataflow, _: Request) -> Dataflow:
    if not any(map(is_sparse_gradient, flow.graph.nodes)):
        return flow
    sparsity = Sparsity()
    flow = flow.rewritten(partial(_reduced, sparsity))
    old = {slot: value for value, slot in flow.reads.items()}
    families: dict[Lookups, list[Slot]] = defaultdict(list)
    for slot, value in flow.writes.items():
        is_in_place = slot.kind is SlotKind.CARRY or value.site.phase is Phase.UPDATE
        if (lookups := sparsity.lookups(value)) and slot in old and is_in_place:
            families[lookups].append(slot)

    new: dict[Value, Value] = {}
    for lookups, slots in families.items():
        if not sparsity.is_read_whole(lookups):
            before, after = [old[x] for x in slots], [flow.writes[x] for x in slots]
            with g.originating(after[0].provenance):
                new.update(zip(after, _updated(sparsity, lookups, before, after), strict=True))
    writes = {slot: new.get(value, value) for slot, value in flow.writes.items()}
    return Dataflow(flow.reads, writes, flow.gradients)


def _reduced(sparsity: Sparsity, node: Value) -> Value:
    """Leave the untouched rows out of a norm, a count or a search for overflows."""
    primitive = node.primitive
    if not (isinstance(primitive, g.Reduce) and 0 in primitive.axes):
        return node
    (x,), is_sum = node.operands, isinstance(primitive, g.Sum)
    if is_sum and x.type.is_float and node.site.phase is not Phase.UPDATE:
        return node  # It may be recomputed from the forward pass, and must then round alike.
    lookups, number = sparsity.lookups(x, node), sparsity.number(x)
    if not lookups or number is None or (is_sum and number):
        return node
    result = primitive(sparsity.touched(lookups).rows_of(x))
    return result if is_sum else primitive.combine.of(result, number)


def _updated(
    sparsity: Sparsity, lookups: Lookups, before: Sequence[Value], after: Sequence[Value]
) -> list[Value]:
    """Update a weight and its optimizer's state together, since each may read the others."""
    touched = sparsity.touched(lookups)
    rows = list(map(touched.rows_of, after))
    tables = _with_untouched_rows_moved(sparsity, before, after)
    return [g.SetRows()(x, touched.index, own) for x, own in zip(tables, rows, strict=True)]


def _with_untouched_rows_moved(
    sparsity: Sparsity, before: Sequence[Value], after: Sequence[Value]
) -> list[Value]:
    """Pass over the whole of those tables that decay or keep moving, in the runs where they do."""
    stillness = Stillness(sparsity)
    stays = {old: stillness.equals(new, old) for old, new in zip(before, after, strict=True)}
    moving = {old: new for old, new in zip(before, after, strict=True) if stays[old] is not True}
    if not moving:
        return list(before)
    all_stay = all_of(stays.values())
    moves = g.logical_not(all_stay) if isinstance(all_stay, Value) else g.full((), True, g.BOOL)
    moved = g.replaced_when(moves, list(moving), lambda: sparsity.untouched([*moving.values()]))
    new = dict(zip(moving, moved, strict=True))
    return [new.get(old, old) for old in before]
