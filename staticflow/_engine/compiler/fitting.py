"""Makes the Plans that need the kernels' costs: those placed by cost, or under a memory limit."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from staticflow._engine.compiler.driver import make_plan
from staticflow._engine.compiler.footprint import footprints, over_the_limit
from staticflow._engine.compiler.liveness import liveness_of, owner_of
from staticflow._engine.compiler.pipeline.balancing import Balancer, OpCosts
from staticflow._engine.compiler.placement import Placement
from staticflow._engine.compiler.request import Request
from staticflow._engine.graph import Array, Phase
from staticflow._engine.plan.estimate import Estimate
from staticflow._engine.plan.plan import Plan
from staticflow._engine.plan.slots import Slot, SlotKind
from staticflow._engine.strategy.options import Schedule
from staticflow._engine.strategy.settings import Recomputation

Estimator = Callable[[Plan], Estimate]

_PLACEMENTS_TRIED = 6


def fitted_plan(request: Request, estimate: Estimator) -> Plan:
    settings = request.settings
    if settings.placed_by_cost:
        request = replace(request, chosen_placement=_place_by_cost(request, estimate))
    plan = make_plan(request)
    if settings.memory_limit:
        expected = estimate(plan)
        if max(x.total for x in footprints(plan, expected, settings)) > settings.memory_limit:
            raise over_the_limit(plan, expected, settings)
    return plan


def _place_by_cost(request: Request, estimate: Estimator) -> Placement:
    """Cut the ops into stages of equal time that fit in the memory limit.

    Estimates of memory guide the cuts, and each plan that turns out too large corrects them.
    """
    ops, settings = request.ops, request.settings
    serial = replace(settings, sharded=False, pipelined=False, schedule=Schedule.ONE_F_ONE_B)
    whole = make_plan(replace(request, settings=replace(serial, recomputation=Recomputation.OFF)))
    balancer = Balancer(ops, _op_costs(whole, estimate(whole), len(ops)), settings)
    cuts = balancer.best_cuts([math.inf] * len(balancer.ipus))
    peaks: dict[tuple[int, ...], int] = {}
    while settings.memory_limit and tuple(cuts) not in peaks and len(peaks) < _PLACEMENTS_TRIED:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # The plan that is chosen will give its own.
            plan = make_plan(replace(request, chosen_placement=balancer.placement(cuts)))
        held = [x.total for x in footprints(plan, estimate(plan), settings)]
        peaks[tuple(cuts)] = max(held)
        if max(held) <= settings.memory_limit:
            break
        estimates = zip(balancer.estimated_bytes(cuts), balancer.ipus, strict=True)
        room = [settings.memory_limit / max(total, 1) for total in held]
        cuts = balancer.best_cuts([max(nbytes, 1) * room[ipu] for nbytes, ipu in estimates])
    return balancer.placement(min(peaks, key=peaks.__getitem__, default=cuts))


def _op_costs(plan: Plan, estimate: Estimate, count: int) -> OpCosts:
    """Share out the cycles of the fused kernels among the ops that they came from."""
    cycles = np.zeros((len(Phase), count))
    passes = [task for task in plan.tasks if not task.work.is_per_update]
    for task in plan.tasks:
        for site, amount in estimate.cycles_by_site[task].items():
            cycles[site.phase, site.position] += amount
    weights = _weight_bytes(plan, count)
    share = weights / max(weights.sum(), 1)
    backward = cycles[Phase.BACKWARD] + share * cycles[Phase.UPDATE].sum() / plan.micro_batches
    state = share * sum(slot.type.nbytes for slot in plan.slots(SlotKind.STATE, SlotKind.CARRY))
    stashed, crossing = liveness_of([node for task in passes for node in task.graph.nodes], count)
    cutting = crossing * estimate.cycles_for_a_byte * (2 if plan.writes_state else 1)
    return OpCosts(cycles[Phase.FORWARD], backward, cutting, state, stashed, crossing)


def _weight_bytes(plan: Plan, count: int) -> Array:
    """Return the bytes of state for each op. A variable counts for the first op that reads it."""
    readers: dict[Slot, int] = {}
    for task in plan.tasks:
        slots = dict(zip(task.graph.inputs, task.sources, strict=True))
        for node in task.graph.nodes if not task.work.is_per_update else ():
            for slot in (slots.get(owner_of(x)) for x in node.operands):
                if isinstance(slot, Slot) and slot.kind is SlotKind.STATE:
                    readers.setdefault(slot, node.site.position)
    return np.bincount(list(readers.values()), [x.type.nbytes for x in readers], count)
