"""Trades time for memory: the backward pass makes forward values again when it needs them."""

from __future__ import annotations

import bisect
import math
from collections import deque
from collections.abc import Sequence

import staticflow._engine.graph as g
from staticflow._engine.compiler.dataflow import Dataflow
from staticflow._engine.compiler.liveness import Liveness, is_free, liveness_of, owner_of
from staticflow._engine.compiler.request import Request
from staticflow._engine.graph import Graph, Phase, Value
from staticflow._engine.ops.registry import traits_of
from staticflow._engine.program import BACKWARD_OP, Operator
from staticflow._engine.program.operator import desc_of
from staticflow._engine.strategy.options import Schedule
from staticflow._engine.strategy.settings import Recomputation


def is_checkpoint(op: Operator) -> bool:
    return g.Trait.CHECKPOINT in traits_of(op.type)


def recompute(flow: Dataflow, request: Request) -> Dataflow:
    if not flow.gradients:
        return flow
    forward = [x for x in flow.graph.nodes if x.site.phase is Phase.FORWARD]
    chosen = _by_strategy(forward, flow, request)
    chosen |= {x for x in forward if g.Trait.RECOMPUTED in x.traits}
    chosen -= {x for x in forward if g.Trait.KEPT in x.traits}
    return _repeated(flow, _repeatable(forward, chosen, flow)) if chosen else flow


def _by_strategy(forward: Sequence[Value], flow: Dataflow, request: Request) -> set[Value]:
    ops, stages, settings = request.ops, request.stages, request.settings
    mode = settings.recomputation
    named = _named_checkpoints(ops)
    if named and mode is Recomputation.OFF:
        mode = Recomputation.STAGES if settings.pipelined else Recomputation.ALL
    if mode is Recomputation.OFF:
        return set()
    if mode is Recomputation.NORMS:
        return _norms(forward)
    cuts = named | {i for i, op in enumerate(ops) if is_checkpoint(op)}
    if mode is Recomputation.STANDARD or (mode is Recomputation.ALL and not cuts):
        cuts |= choose_cuts(liveness_of(flow.graph.nodes, len(ops)))
    # Under the other schedules, the backward pass starts as soon as the loss is known.
    spared = -1 if settings.schedule is Schedule.GPIPE else stages - 1
    return _within_segments(forward, sorted(cuts), spared)


def _named_checkpoints(ops: Sequence[Operator]) -> set[int]:
    """Return the positions of the ops that make what `append_backward` was told to keep."""
    writers: dict[str, int] = {}
    found: set[int] = set()
    for position, op in enumerate(ops):
        if op.type == BACKWARD_OP:
            found.update(
                writers[x] for x in desc_of(op).attrs.get("checkpoints", ()) if x in writers
            )
        writers.update(dict.fromkeys(op.output_arg_names, position))
    return found


def choose_cuts(liveness: Liveness) -> set[int]:
    """Return the ops after which to cut, so that what crosses plus the largest segment is least."""
    totals, crossing = [0, *liveness.stashed.cumsum().tolist()], liveness.crossing.tolist()
    counts = {round(1.3**i) for i in range(math.ceil(math.log(len(totals), 1.3)) + 1)}
    return set(min(_cheapest_cuts(totals, crossing, totals[-1] / n) for n in sorted(counts))[1])


def _cheapest_cuts(
    totals: Sequence[int], crossing: Sequence[int], budget: float
) -> tuple[int, list[int]]:
    """Keep each segment of several ops within `budget`. Return the peak bytes, and the cuts."""
    costs, starts, candidates = [0], [0], deque([0])
    for end in range(1, len(totals)):
        while len(candidates) > 1 and totals[end] - totals[candidates[0]] > budget:
            candidates.popleft()
        starts.append(candidates[0])
        costs.append(costs[candidates[0]] + crossing[end - 1])
        while candidates and costs[candidates[-1]] >= costs[end]:
            candidates.pop()
        candidates.append(end)
    cuts, largest, end = [], 0, len(totals) - 1
    while end:
        largest, end = max(largest, totals[end] - totals[starts[end]]), starts[end]
        cuts += [end - 1] if 0 < totals[end] < totals[-1] else []
    return costs[-1] + largest, cuts


def _within_segments(forward: Sequence[Value], cuts: Sequence[int], spared: int) -> set[Value]:
    """Choose all but what crosses a cut within a stage, and the last segment of stage `spared`."""

    def segment(value: Value) -> tuple[int, int]:
        return value.site.stage, bisect.bisect_left(cuts, value.site.position)

    chosen = {node for node in forward if segment(node) != (spared, len(cuts))}
    for node in forward:
        for x in node.operands:
            if x.site.stage == node.site.stage and segment(x) != segment(node):
                chosen -= {x, owner_of(x)}
    return chosen


def _norms(forward: Sequence[Value]) -> set[Value]:
    """Choose the norms, and the activations that follow them."""
    chosen: set[Value] = set()
    for node in forward:
        is_activation = isinstance(node.primitive, g.Composite) and len(node.operands) == 1
        is_cheap = is_activation or isinstance(node.primitive, g.Elementwise | g.Rearrangement)
        computed = [x for x in node.operands if owner_of(x).operands]
        if g.Trait.NORM in node.traits or (is_cheap and computed and chosen.issuperset(computed)):
            chosen.add(node)
    return chosen


def _repeatable(forward: Sequence[Value], chosen: set[Value], flow: Dataflow) -> set[Value]:
    """Return the chosen nodes that may be computed again.

    A host call must run only once, and a bundle is repeated together with its results.
    """
    result: set[Value] = set()
    for node in forward:
        if node not in chosen or is_free(node, flow.reads):
            continue
        if isinstance(node.primitive, g.Result):
            result |= {node} if node.operands[0] in result else set()
        elif not any(g.host_calls_in(Graph(node.operands, (node,)))):
            result.add(node)
    return result


def _repeated(flow: Dataflow, chosen: set[Value]) -> Dataflow:
    new = {value: value for value in flow.reads}
    again: dict[Value, Value] = {}

    def repeat(wanted: Value) -> Value:
        """Return a copy of `wanted` that the backward pass computes.

        Fences keep the copies from being merged with the originals, or moved up to them.
        """
        missing, pending, stage = {wanted} - again.keys(), [wanted], wanted.site.stage
        while pending and missing:
            for x in pending.pop().operands:
                if x in chosen and x.site.stage == stage and x not in again and x not in missing:
                    missing.add(x)
                    pending.append(x)
        nodes = sorted(missing, key=lambda node: node.serial)
        kept = [x for y in nodes for x in y.operands if x not in chosen or x.site.stage != stage]
        with g.originating(wanted.provenance.at(Phase.BACKWARD)):
            fenced = {x: g.Fence()(new[x]) for x in dict.fromkeys(kept)}
        for node in nodes:
            operands = [fenced.get(x) or again[x] for x in node.operands]
            again[node] = node.rebuilt(operands, node.provenance.at(Phase.BACKWARD))
        return again[wanted]

    for node in flow.graph.nodes:
        stage = node.site.stage if node.site.phase is Phase.BACKWARD else -1
        new[node] = node.rebuilt(
            [repeat(x) if x in chosen and x.site.stage == stage else new[x] for x in node.operands]
        )
    return flow.renamed(new)
