"""Runs the passes in order."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from staticflow.compiler.accumulation import accumulate
from staticflow.compiler.batch_norm_folding import fold_batch_norms
from staticflow.compiler.dataflow import Dataflow
from staticflow.compiler.float_checks import check_floats
from staticflow.compiler.loss_scaling import skip_overflows, watch_gradients
from staticflow.compiler.lowering import lower
from staticflow.compiler.partition import partition
from staticflow.compiler.placement import Placement, place
from staticflow.compiler.plan import Plan
from staticflow.compiler.recomputation import recompute
from staticflow.compiler.rounding import choose_rounding
from staticflow.compiler.schedule import schedule
from staticflow.compiler.selection import check_supported
from staticflow.compiler.serialization import serialize
from staticflow.compiler.settings import Settings
from staticflow.compiler.simulator import simulate
from staticflow.compiler.staging import settle, shared_weights
from staticflow.graph import Array, TensorType
from staticflow.program import Block, Operator
from staticflow.program.transaction import warn_user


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
