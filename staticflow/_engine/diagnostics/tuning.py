"""Ranks layouts in the simulator, and times the best few."""

from __future__ import annotations

import contextlib
import math
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from staticflow._engine.backends.environment import current_backend
from staticflow._engine.backends.reference import REFERENCE
from staticflow._engine.backends.runner import Backend
from staticflow._engine.diagnostics.layouts import Cut, Layout
from staticflow._engine.diagnostics.trials import Trials, changed, usable_memory
from staticflow._engine.graph import Array
from staticflow._engine.runtime.ipu_program import IpuProgram, compilation_of
from staticflow._engine.runtime.prediction import Prediction, predict
from staticflow._engine.strategy.ipu_strategy import IpuStrategy

_SHARE_FOR_EXPLORING = 0.25
_CONTENDERS_OF_ONE_SHAPE = 2
_SECONDS_FOR_A_TURN = 0.05


class Estimate(NamedTuple):
    layout: Layout
    prediction: Prediction
    excess: float
    """How many times the memory that it may have it needs, or 1 if it fits."""

    @property
    def fits(self) -> bool:
        return self.excess == 1

    @property
    def rank(self) -> tuple[float, float, int]:
        return self.excess, self.prediction.seconds, max(self.prediction.ipu_bytes)


def search(
    layouts: Iterable[Layout],
    start: Layout,
    estimate: Callable[[Layout], Estimate | None],
    budget: int,
) -> list[Estimate]:
    """Rank up to `budget` layouts: first some far apart, then those nearest to the best so far."""
    gaps, found = dict.fromkeys(layouts, math.inf), list[Estimate]()
    for step in range(min(budget, len(gaps))):
        if step and (step < budget * _SHARE_FOR_EXPLORING or not found):
            layout = max(gaps, key=gaps.__getitem__)
        else:
            layout = min(gaps, key=(found[0].layout if found else start).distance)
        gaps = {x: min(gap, x.distance(layout)) for x, gap in gaps.items() if x != layout}
        if result := estimate(layout):
            found = sorted([*found, result], key=lambda x: x.rank)
    return found


def contenders(ranking: Sequence[Estimate], count: int) -> list[Estimate]:
    """Take the best few, of several shapes, since the simulator errs most between shapes."""
    distinct: dict[object, Estimate] = {}
    for x in ranking:
        if x.fits:  # An option that changed nothing leaves the very same prediction.
            distinct.setdefault((x.layout.replicas, x.prediction), x)
    seen, tiers = Counter[tuple[int, int]](), {}
    for x in distinct.values():
        shape = x.layout.ipus, x.layout.replicas
        tiers[x] = seen[shape] // _CONTENDERS_OF_ONE_SHAPE
        seen[shape] += 1
    return sorted(tiers, key=tiers.__getitem__)[:count]


class Tuner:
    """Tries layouts on top of a strategy, whose other options stay as they are."""

    def __init__(self, trials: Trials, strategy: IpuStrategy, fetches: Sequence[str]) -> None:
        self._trials, self._strategy, self._fetches = trials, strategy, fetches
        self.refusals: dict[Layout, Exception] = {}

    def _compile(self, layout: Layout, backend: Backend, **options: object) -> IpuProgram:
        strategy = changed(layout.applied_to(self._strategy), **options)
        return self._trials.compile(strategy, self._fetches, backend)

    def estimate(self, layout: Layout) -> Estimate | None:
        """Return None for a layout that does not compile, and keep the reason in `refusals`."""
        try:
            unlimited = self._estimate(layout, device_memory_limit=0)
            if not unlimited.fits and layout.cut is Cut.COST:
                with contextlib.suppress(MemoryError):  # Under the limit, it may cut elsewhere.
                    return self._estimate(layout)
        except (ValueError, NotImplementedError) as error:
            self.refusals[layout] = error.with_traceback(None)
            return None
        return unlimited

    def _estimate(self, layout: Layout, **options: object) -> Estimate:
        compiled = self._compile(layout, REFERENCE, **options)
        plan = compilation_of(compiled).executable.plan
        if plan.is_probe:
            raise NotImplementedError("a size depends on data, so no time can be predicted")
        prediction = predict(plan, current_backend().threads, compilation_of(compiled).settings)
        limit = self._strategy.get_option("device_memory_limit") or math.inf
        shares = max(prediction.ipu_bytes) / limit, _bytes(layout, prediction) / usable_memory()
        return Estimate(layout, prediction, max(1, *shares))

    def measure(
        self,
        estimates: Sequence[Estimate],
        feed_for: Callable[[IpuProgram], Mapping[str, Array]],
        turns: int,
    ) -> dict[Layout, float]:
        """Return the seconds of an update, in the best of several turns."""
        seconds: dict[Layout, float] = {}
        for heat in _heats(estimates):
            seconds |= self._race(heat, feed_for, turns)
        return seconds

    def _race(
        self,
        layouts: Sequence[Layout],
        feed_for: Callable[[IpuProgram], Mapping[str, Array]],
        turns: int,
    ) -> dict[Layout, float]:
        """They alternate, so that whatever else the machine does slows them all."""
        programs = {layout: self._compile(layout, current_backend()) for layout in layouts}
        feeds = {layout: feed_for(program) for layout, program in programs.items()}
        times: dict[Layout, list[float]] = {layout: [] for layout in layouts}
        for _ in range(1 + turns):  # The first pays for threads and for pages of memory.
            for layout, program in programs.items():
                times[layout].append(_seconds_for_an_update(program, feeds[layout]))
        return {layout: min(own[1:]) for layout, own in times.items()}


def _bytes(layout: Layout, prediction: Prediction) -> int:
    return layout.replicas * sum(prediction.ipu_bytes)


def _heats(estimates: Sequence[Estimate]) -> Iterator[list[Layout]]:
    """Group the layouts so that each group fits in memory at once."""
    heat, held = list[Layout](), 0
    for layout, prediction, _ in estimates:
        if heat and held + _bytes(layout, prediction) > usable_memory():
            yield heat
            heat, held = [], 0
        heat.append(layout)
        held += _bytes(layout, prediction)
    yield heat


def _seconds_for_an_update(program: IpuProgram, feed: Mapping[str, Array]) -> float:
    start, updates = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < _SECONDS_FOR_A_TURN or not updates:
        compilation_of(program).run(feed, (), None)
        updates += compilation_of(program).settings.updates
    return elapsed / updates
