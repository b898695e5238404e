"""Automatic loss scaling: watches the gradients, moves the scale, and skips updates that overflow.

The tracer has scaled the backward pass already. `watch_gradients` runs before the gradients are
accumulated, and `skip_overflows` after.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Collection, Container, Mapping, Sequence

import staticflow._engine.graph as g
from staticflow._engine.compiler.dataflow import TRACKED, Dataflow
from staticflow._engine.compiler.passes.staging import position_of
from staticflow._engine.compiler.request import Request
from staticflow._engine.graph import Graph, Phase, TensorType, Value
from staticflow._engine.graph.primitives.convolution import Convolving
from staticflow._engine.ops.math import is_finite
from staticflow._engine.ops.scaling import MAX_SKIPS_AT_FLOOR, CheckProgress
from staticflow._engine.plan.slots import Slot, SlotKind
from staticflow._engine.program.scaling_state import (
    FACTOR,
    HISTOGRAM,
    SKIPPED,
    STUCK,
    UPDATES,
    part_of,
    start_of,
)
from staticflow._engine.strategy.numerics import LARGEST_FLOAT16, Tracking

LOWEST_FACTOR, HIGHEST_FACTOR = 2.0**-24, 2.0**24
_IS_FINITE = Slot(SlotKind.CARRY, "@IS_FINITE", TensorType((), g.BOOL))


def watch_gradients(flow: Dataflow, request: Request) -> Dataflow:
    """Add the test of whether an update's gradients are finite, and the next loss scale."""
    settings = request.settings
    automatic = settings.numerics.automatic
    if automatic is None or flow.is_probe:
        return flow
    state = {part_of(s.name): x for x, s in flow.reads.items() if s.kind is SlotKind.STATE}
    tracked = _tracked(flow, state[FACTOR], automatic.tracking) if FACTOR in state else set()
    if not tracked:
        raise ValueError(
            "automatic loss scaling finds no float16 gradient to track with "
            f"gradient_tensor_tracking_method {automatic.tracking.value}; train a model in "
            "float16 (see static.amp), or use a fixed loss_scaling"
        )
    flow, counts = _counting(flow, tracked, automatic.edge)
    reads, used = dict(flow.reads), flow.used_gradients
    for part in UPDATES, SKIPPED, STUCK:
        name = reads[state[FACTOR]].name.removesuffix(FACTOR) + part
        slot = Slot(SlotKind.STATE, name, TensorType((), start_of(name).dtype))
        reads[state.setdefault(part, g.placeholder(slot.type, name))] = slot

    flaws = _first_flaws(used)
    elements = sum(x.type.size for x in tracked) * settings.accumulation * settings.replicas
    with g.originating(flaws[0].provenance):
        first_flaw = functools.reduce(g.minimum, flaws)
        finite = g.equal(first_flaw, len(used))
        large = g.cast(functools.reduce(operator.add, counts), g.FLOAT64)
        too_many = large > g.full((), elements * automatic.threshold, g.FLOAT64)
        growth = g.where(too_many, 0.5, _room(flow, state[FACTOR]))
        new = _next_state(state, finite, growth, automatic.period)
        check = CheckProgress(gradients=tuple(flow.gradients[x] for x in used))
        new[STUCK] += check(g.where(new[STUCK] >= MAX_SKIPS_AT_FLOOR, first_flaw + 1, 0))
    writes = {slot: x for slot, x in flow.writes.items() if slot.name != TRACKED}
    for slot in [slot for slot in writes if slot.name == HISTOGRAM]:
        writes[slot] = _histogram(counts, tracked, request.stages)
    writes |= {reads[state[part]]: value for part, value in new.items()} | {_IS_FINITE: finite}
    summed = {x: f"large gradients of stage {x.site.stage}" for x in counts}
    return Dataflow(reads, writes, {**flow.gradients, **summed})


def skip_overflows(flow: Dataflow, _: Request) -> Dataflow:
    """Leave the state unchanged if a gradient is not finite.

    The scaling's own state still moves.
    """
    if _IS_FINITE not in flow.writes:
        return flow
    writes, old = dict(flow.writes), {slot: value for value, slot in flow.reads.items()}
    finite, kept = writes.pop(_IS_FINITE), {}
    for slot, value in writes.items():
        if slot.kind is SlotKind.STATE and slot in old and not part_of(slot.name):
            with g.originating(value.provenance.at(Phase.UPDATE)):
                writes[slot] = kept[slot.name] = g.where(finite, value, old[slot])
    writes |= {
        x: kept[x.name]
        for x in writes
        if x.kind is SlotKind.LATE_FETCH and x.name in kept and x.type == kept[x.name].type
    }
    return Dataflow(flow.reads, writes, flow.gradients)


def _next_state(
    state: Mapping[str, Value], finite: Value, growth: Value, period: int
) -> dict[str, Value]:
    factor, updates = state[FACTOR], state[UPDATES]
    turns = g.cast(updates, g.FLOAT64) / period  # An integer division could fail.
    moved = factor * g.where(finite, g.where(g.equal(turns, g.floor(turns)), growth, 1), 0.5)
    return {
        FACTOR: g.minimum(g.maximum(moved, LOWEST_FACTOR), HIGHEST_FACTOR),
        UPDATES: updates + 1,
        SKIPPED: g.where(finite, state[SKIPPED], state[SKIPPED] + 1),
        STUCK: g.where(finite | (factor > LOWEST_FACTOR), 0, state[STUCK] + 1),
    }


def _room(flow: Dataflow, factor: Value) -> Value:
    """Return the scale's growth: 2, or 1 if a float16 loss's gradient would then overflow."""
    room = g.full((), 2, g.FLOAT32)
    scalars = {
        x for x, s in flow.reads.items() if s.kind is SlotKind.STATE and x.type == factor.type
    }
    for node in flow.graph.nodes:
        if node.type is not g.BUNDLE and node.type.size == 1 and scalars.issuperset(node.operands):
            scalars.add(node)
            if node.dtype == g.FLOAT16 and factor in g.ancestors([node]):
                size = g.absolute(g.widened(g.reshape(node, ())))
                room = g.where(size * 2 > LARGEST_FLOAT16, 1, room)
    return room


def _histogram(counts: Sequence[Value], tracked: Collection[Value], stages: int) -> Value:
    """Return how many of a micro-batch's tracked elements are small, and how many large."""
    with g.originating(max(counts, key=lambda x: position_of(x.site, stages)).provenance):
        large = functools.reduce(operator.add, counts)
        small = g.full_like(large, sum(x.type.size for x in tracked)) - large
        return g.where(g.equal(g.iota((2,), g.INT64), 0), small, large)


def _counting(
    flow: Dataflow, tracked: Container[Value], edge: float
) -> tuple[Dataflow, list[Value]]:
    """Count each stage's large elements. Each gradient is seen at once, and so need not be kept."""
    new, counts = {value: value for value in flow.reads}, dict[int, Value]()
    for node in flow.graph.nodes:
        new[node] = node.rebuilt([new[x] for x in node.operands])
        if node in tracked:
            with g.originating(node.provenance):
                is_large = g.logical_not(g.absolute(g.widened(new[node])) < edge)
                count = g.reduce_sum(g.cast(is_large, g.index_dtype(node.type.size)))
                stage = node.site.stage
                counts[stage] = g.cast(count, g.INT64) + counts.get(stage, 0)
    return flow.renamed(new), list(counts.values())


def _first_flaws(gradients: Sequence[Value]) -> list[Value]:
    """For each stage, find the first of the gradients that is not finite, or else their number."""
    firsts: dict[int, Value] = {}
    for position, gradient in reversed(list(enumerate(gradients))):
        stage = gradient.site.stage
        with g.originating(gradient.provenance.at(Phase.UPDATE)):
            flaws = g.reduce_max(g.cast(g.logical_not(is_finite(g.widened(gradient))), g.INT32))
            later = firsts.get(stage, len(gradients))
            firsts[stage] = g.where(flaws > 0, g.full((), position, g.INT64), later)
    return list(firsts.values())


def _tracked(flow: Dataflow, factor: Value, method: Tracking) -> set[Value]:
    if method is Tracking.NAMED:
        return {value for slot, value in flow.writes.items() if slot.name == TRACKED}
    scaled = {factor}
    for node in Graph(tuple(flow.reads), tuple(flow.used_gradients)).nodes:
        if not scaled.isdisjoint(node.operands):
            scaled.add(node)
    return {x for x in scaled if x.dtype == g.FLOAT16 and _is_tracked(x, flow, method)}


def _is_tracked(result: Value, flow: Dataflow, method: Tracking) -> bool:
    if g.only_moves(result):
        return False
    steps, sources = _computation_of(result)
    if method is Tracking.PRODUCTS:
        return any(isinstance(x.primitive, g.Contract | Convolving) for x in steps)
    return not any(x in flow.reads and flow.reads[x].kind is SlotKind.STATE for x in sources)


def _computation_of(result: Value) -> tuple[set[Value], set[Value]]:
    """Return the steps of its op that lead to `result`, and the tensors that they start from."""
    steps, sources, pending = {result}, set(), list(result.operands)
    while pending:
        if (x := pending.pop()) not in steps:
            is_own = x.site.position == result.site.position and x.site.phase is Phase.BACKWARD
            if x.operands and (is_own or isinstance(x.primitive, g.Rearrangement)):
                steps.add(x)
                pending += x.operands
            else:
                sources.add(x)
    return steps, sources
