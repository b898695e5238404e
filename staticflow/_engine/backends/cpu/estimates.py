"""Works out what a Plan will cost, without generating any code."""

from __future__ import annotations

from collections import defaultdict
from functools import partial

from staticflow._engine.backends.cpu.kernels.cost import CYCLES_FOR_A_BYTE, cycles_by_site
from staticflow._engine.backends.cpu.kernels.lowerings import lowering_for
from staticflow._engine.graph import Site
from staticflow._engine.llvm.target import Target, host
from staticflow._engine.loops.plan_memory import Routines
from staticflow._engine.loops.routine import Routine
from staticflow._engine.plan.estimate import Estimate, Held, TaskMemory
from staticflow._engine.plan.plan import Plan, Task


def estimate_of(plan: Plan) -> Estimate:
    target = host()
    routines = Routines(plan, partial(lowering_for, target))
    cycles = {source: _cycles(routine, target) for source, routine in routines.by_source.items()}
    memory = {task: _memory(routines, task) for task in routines.rings}
    return Estimate(cycles, CYCLES_FOR_A_BYTE, memory, routines.ipu_bytes)


def _cycles(routine: Routine, target: Target) -> dict[Site, float]:
    totals: dict[Site, float] = defaultdict(float)
    for site, amount in cycles_by_site(routine, target):
        totals[site] += amount
    return totals


def _memory(routines: Routines, task: Task) -> TaskMemory:
    routine = routines.by_source[task]
    written = dict.fromkeys(x for part in routine.parts for x in part.writes)
    return TaskMemory(
        [Held(x.type, x.provenance.origin, n) for x, n in routines.rings[task].items()],
        [Held(x.type, x.provenance.origin) for x in written if x.storage is routine.arena],
        routine.arena.nbytes,
        routine.preparation.storage.nbytes if routine.preparation else 0,
    )
