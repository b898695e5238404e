"""Runs the passes in order."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from staticflow._engine.compiler.dataflow import Dataflow
from staticflow._engine.compiler.passes.accumulation import accumulate
from staticflow._engine.compiler.passes.activations import repeat_activations
from staticflow._engine.compiler.passes.batch_norm_folding import fold_batch_norms
from staticflow._engine.compiler.passes.float_checks import check_floats
from staticflow._engine.compiler.passes.loss_scaling import skip_overflows, watch_gradients
from staticflow._engine.compiler.passes.recomputation import recompute
from staticflow._engine.compiler.passes.rounding import choose_rounding
from staticflow._engine.compiler.passes.slicing.choose import slice_nodes
from staticflow._engine.compiler.passes.sparsity.apply import keep_to_touched_rows
from staticflow._engine.compiler.passes.staging import assign_stages, shared_weights
from staticflow._engine.compiler.passes.winograd import choose_winograd
from staticflow._engine.compiler.pipeline.partition import partition
from staticflow._engine.compiler.placement import Placement
from staticflow._engine.compiler.request import Request
from staticflow._engine.compiler.tracing.selection import check_supported
from staticflow._engine.compiler.tracing.trace import trace
from staticflow._engine.dumps import dump
from staticflow._engine.plan.checks import verify_plan
from staticflow._engine.plan.plan import Plan
from staticflow._engine.plan.schedule import schedule
from staticflow._engine.plan.text import plan_text
from staticflow._engine.program.transaction import warn_user
from staticflow._engine.progress import report
from staticflow._engine.strategy.settings import Settings

PASSES: tuple[Callable[[Dataflow, Request], Dataflow], ...] = (
    assign_stages,
    fold_batch_norms,
    check_floats,
    watch_gradients,
    choose_rounding,
    slice_nodes,
    choose_winograd,
    recompute,
    repeat_activations,
    accumulate,
    skip_overflows,
    keep_to_touched_rows,
)


def make_plan(request: Request) -> Plan:
    check_supported(request.ops)
    settings, placement = request.settings, request.placement
    flow = _dumped("trace", trace(request))
    for done, apply in enumerate(PASSES):
        report("running passes", done, len(PASSES))
        flow = _dumped(apply.__name__, apply(flow, request))

    ipu_numbers = tuple(sorted(set(placement.ipus)))
    ipus = [ipu_numbers.index(number) for number in placement.ipus]
    plan = schedule(partition(flow, ipus, settings.schedule), ipu_numbers, settings)
    dump("plan.txt", lambda: plan_text(verify_plan(plan)))

    if settings.heeds_chips and (liberties := "; ".join(_liberties(flow, placement, settings))):
        warn_user(f"this runs here, but a chip would refuse it: {liberties}")
    return plan


def _dumped(name: str, flow: Dataflow) -> Dataflow:
    def verified() -> Dataflow:
        try:
            return flow.verified()
        except ValueError as error:
            raise RuntimeError(f"the pass {name} left a faulty graph: {error}") from None

    dump(f"{name}.txt", verified)
    return flow


def _liberties(flow: Dataflow, placement: Placement, settings: Settings) -> Iterator[str]:
    """Yield the reasons for which a chip would refuse this placement."""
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
