"""Runs the passes in order."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from staticflow._engine.compiler.dataflow import Dataflow
from staticflow._engine.compiler.passes.accumulation import accumulate
from staticflow._engine.compiler.passes.batch_norm_folding import fold_batch_norms
from staticflow._engine.compiler.passes.float_checks import check_floats
from staticflow._engine.compiler.passes.loss_scaling import skip_overflows, watch_gradients
from staticflow._engine.compiler.passes.recomputation import recompute
from staticflow._engine.compiler.passes.rounding import choose_rounding
from staticflow._engine.compiler.passes.slicing.choose import serialize
from staticflow._engine.compiler.passes.staging import settle, shared_weights
from staticflow._engine.compiler.pipeline.partition import partition
from staticflow._engine.compiler.placement import Placement, place
from staticflow._engine.compiler.tracing.selection import check_supported
from staticflow._engine.compiler.tracing.trace import lower
from staticflow._engine.graph import Array, TensorType
from staticflow._engine.plan.plan import Plan
from staticflow._engine.plan.schedule import schedule
from staticflow._engine.plan.simulator import simulate
from staticflow._engine.program import Block, Operator
from staticflow._engine.program.transaction import warn_user
from staticflow._engine.strategy.settings import Settings


def make_plan(
    block: Block,
    ops: Sequence[Operator],
    feeds: Mapping[str, TensorType],
    fetches: Sequence[str],
    settings: Settings,
    answers: Sequence[Array] = (),
    placement: Placement | None = None,
) -> Plan:
    """Compile `ops` for feeds of these types, which are those of one micro-batch.

    If the plan `is_probe`, run it, and compile again with its result added to `answers`.
    """
    check_supported(ops)
    placement = placement or place(ops, settings)
    ipu_numbers = tuple(sorted(set(placement.ipus)))
    ipus = [ipu_numbers.index(number) for number in placement.ipus]

    flow = settle(lower(block, ops, feeds, fetches, placement, settings, answers), len(ipus))
    may_overflow = settings.numerics.automatic is not None
    flow = check_floats(flow, may_overflow) if settings.checks_floats else fold_batch_norms(flow)
    flow = choose_rounding(watch_gradients(flow, settings), settings.numerics)
    flow = recompute(serialize(flow, ops, settings), ops, len(ipus), settings)
    tasks = partition(skip_overflows(accumulate(flow, ops, settings)), ipus, settings.schedule)
    actions = tuple(schedule(tasks, ipu, ipus, settings) for ipu in range(len(ipu_numbers)))
    simulate(actions)

    if liberties := "; ".join(_liberties(flow, placement, settings)):
        warn_user(f"this runs here, but a chip would refuse it: {liberties}")
    counts = settings.updates, settings.micro_batches, settings.replicas
    return Plan(tuple(tasks), actions, ipu_numbers, *counts)


def _liberties(flow: Dataflow, placement: Placement, settings: Settings) -> Iterator[str]:
    yield from placement.liberties
    if not settings.pipelined:
        return
    if shared := shared_weights(flow, placement.ipus):
        yield f"weights are used on several IPUs ({', '.join(shared)})"
    stages = len(placement.ipus)
    minimum = 2 * stages - 1 if settings.training else stages
    option, count = "batches_per_step", settings.batches
    if settings.accumulation > 1:
        option, count = "accumulation_factor", settings.accumulation
    if count < minimum:
        yield f"{option} is {count}, and a chip's minimum for {stages} stages is {minimum}"
