"""Predicts a Plan's time and memory on this machine, without compiling a kernel."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from staticflow._engine.backends.cpu.backend import CPU
from staticflow._engine.backends.cpu.peak import cycles_a_second
from staticflow._engine.compiler.footprint import footprints
from staticflow._engine.plan.plan import AllReduce, Plan, Task
from staticflow._engine.plan.simulator import extrapolated, idle_share, simulate
from staticflow._engine.strategy.settings import Settings, Sharding

_CYCLES_FOR_A_RUN = 100_000
"""The cycles that a run spends in Python, around the native call."""
_HELP = 0.9
"""What a thread adds by taking chunks from another's kernels, beside one with work of its own."""


class Prediction(NamedTuple):
    seconds: float
    """The time of one update, or of one run of inference."""
    ipu_bytes: tuple[int, ...]
    idle_share: float
    """The bubble, if each IPU had a core of its own and helped no other."""


def predict(plan: Plan, threads: int, settings: Settings | None = None) -> Prediction:
    """Predict the time, the memory and the bubble of a plan on so many threads.

    Without `settings`, the optimizer's state is sharded as it is by default.
    """
    estimate = CPU.estimate(plan)
    cycles = {source: estimate.cycles(source) for source in estimate.cycles_by_site}
    costs = {task: cycles[task] for task in plan.tasks}
    total = extrapolated(plan, lambda short: _cycles_on(threads, short, costs))
    exchanges = sum(amount for source, amount in cycles.items() if isinstance(source, AllReduce))
    total += exchanges / speedup(1, threads) + _CYCLES_FOR_A_RUN / plan.updates

    settings = settings or Settings(optimizer_sharding=Sharding(plan.replicas))
    held = tuple(x.total for x in footprints(plan, estimate, settings))
    return Prediction(total / cycles_a_second(threads), held, idle_share(plan, costs))


def _cycles_on(threads: int, plan: Plan, costs: Mapping[Task, int]) -> float:
    changes: Counter[int] = Counter()
    for start, finish, (task, _) in simulate(plan, costs.__getitem__):
        workers = 1 if task.work.is_per_update else plan.replicas
        changes[start] += workers
        changes[finish] -= workers
    total, busy = 0.0, 0
    for now, then in itertools.pairwise(sorted(changes)):
        busy += changes[now]
        total += (then - now) * busy / speedup(busy, threads)
    return total


def speedup(busy: int, threads: int) -> float:
    """Return how many cores' work gets done while so many workers are busy."""
    return min(threads, busy + _HELP * (threads - busy))
