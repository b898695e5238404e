"""Cuts a program's forward ops, in their order, into stages whose slowest is as quick as can be."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from staticflow._engine.compiler.passes.recomputation import is_checkpoint
from staticflow._engine.compiler.placement import Placement, PlacementError
from staticflow._engine.graph import Array
from staticflow._engine.program import Operator, Role
from staticflow._engine.program.operator import role_of
from staticflow._engine.strategy.options import Schedule
from staticflow._engine.strategy.settings import Recomputation, Settings

_STAGES_ON_AN_INTERLEAVED_IPU = 2
_BISECTIONS = 30


class OpCosts(NamedTuple):
    """What each op costs for one micro-batch, by its position. Times are in any one unit."""

    forward: Array
    backward: Array
    cutting: Array
    """The time that a cut after the op adds to the stage on either side."""
    state_bytes: Array
    """The bytes of the weights that the op reads, with their gradients and optimizer state."""
    stashed_bytes: Array
    crossing_bytes: Array


class Balancer:
    """Searches for the best cuts between stages. A cut is the number of forward ops before it."""

    def __init__(self, ops: Sequence[Operator], costs: OpCosts, settings: Settings) -> None:
        positions = [i for i, op in enumerate(ops) if role_of(op) is Role.FORWARD]
        self._ops, self._settings = [ops[i] for i in positions], settings
        rounds = _STAGES_ON_AN_INTERLEAVED_IPU if settings.schedule is Schedule.INTERLEAVED else 1
        self.ipus = tuple(range(settings.ipus_per_replica)) * rounds
        if len(positions) < len(self.ipus):
            raise PlacementError(
                f"cannot cut {len(positions)} op(s) into {len(self.ipus)} stages; lower num_ipus"
            )
        has_checkpoints = any(map(is_checkpoint, ops))
        self._spares_the_last = settings.schedule is not Schedule.GPIPE and not has_checkpoints
        by_op = OpCosts(*[np.concatenate([[0.0], x[positions]]) for x in costs])
        self._cutting, self._crossing = by_op.cutting, by_op.crossing_bytes
        self._before = OpCosts(*[x.cumsum() for x in by_op])

    def placement(self, cuts: Sequence[int]) -> Placement:
        stages = np.searchsorted(cuts[1:], range(len(self._ops)), side="right").tolist()
        return Placement(dict(zip(self._ops, stages, strict=True)), self.ipus)

    def best_cuts(self, budgets: Sequence[float]) -> list[int]:
        """Return the fastest cuts that keep each stage within its bytes, or nearest to that."""
        limits = np.array(budgets)
        slowest = float(2 * self._time(0, 0).max() + 4 * self._cutting.max() + 1)
        if not self._cuts(slowest, limits):
            most = float(max(self._bytes(s, 0).max() for s in range(len(self.ipus))))
            most += self._settings.micro_batches * self._crossing.max()
            limits *= _least(lambda x: self._cuts(slowest, limits * x), 2 * most / limits.min())
        return self._cuts(_least(lambda time: self._cuts(time, limits), slowest), limits)

    def estimated_bytes(self, cuts: Sequence[int]) -> list[float]:
        return [float(self._bytes(s, cuts[s])[cuts[s + 1]]) for s in range(len(self.ipus))]

    def _cuts(self, time: float, budgets: Array) -> list[int]:
        """Return cuts, with both ends, that meet `time` and the budgets, or [] if none are found.

        Each stage in turn takes as many ops as it can.
        """
        cuts, count, stages = [0], len(self._ops), len(self.ipus)
        for stage in range(stages):
            start, times = cuts[-1], self._time(stage, cuts[-1])
            fits = (times <= time) & (self._bytes(stage, start) <= budgets[stage])
            first, last = start + 1 if stage < stages - 1 else count, count - (stages - 1 - stage)
            ends = first + np.flatnonzero(fits[first : last + 1])
            if not len(ends):
                return []
            head_start = (times - 2 * self._cutting)[ends]
            cuts.append(int(ends[len(ends) - 1 - head_start[::-1].argmax()]))
        return cuts

    def _recomputes(self, stage: int) -> bool:
        is_spared = stage == len(self.ipus) - 1 and self._spares_the_last
        keeps_most = self._settings.recomputation in (Recomputation.OFF, Recomputation.NORMS)
        return not (keeps_most or is_spared)

    def _time(self, stage: int, start: int) -> Array:
        """Return the time of a stage from `start` to each end."""
        total = self._before.forward * (1 + self._recomputes(stage)) + self._before.backward
        result: Array = total - total[start] + self._cutting + self._cutting[start]
        return result

    def _bytes(self, stage: int, start: int) -> Array:
        settings, before, stages = self._settings, self._before, len(self.ipus)
        in_flight = {
            Schedule.ONE_F_ONE_B: stages - stage,
            Schedule.GPIPE: settings.micro_batches,
            Schedule.INTERLEAVED: 2 * (stages - stage) - 1,
            Schedule.ZERO_BUBBLE: stages,
        }[settings.schedule]
        copies = min(in_flight, settings.micro_batches) if settings.pipelined else 1
        stashed = before.stashed_bytes - before.stashed_bytes[start]
        state = before.state_bytes - before.state_bytes[start]
        result: Array = state + copies * self._crossing
        result += stashed if self._recomputes(stage) else copies * stashed
        return result


def _least(succeeds: Callable[[float], object], enough: float) -> float:
    too_little = 0.0
    for _ in range(_BISECTIONS):
        middle = (too_little + enough) / 2
        too_little, enough = (too_little, middle) if succeeds(middle) else (middle, enough)
    return enough
