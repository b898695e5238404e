"""Schedules that rise as well as fall."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable

from staticflow._engine.program import builder
from staticflow.optimizer.lr.base import LRScheduler
from staticflow.tensor.arguments import as_choice, as_float, as_int


def _cosine(start: float, end: float, fraction: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * fraction)) / 2


def _linear(start: float, end: float, fraction: float) -> float:
    return start + (end - start) * fraction


_CURVES = {"cos": _cosine, "linear": _linear}


class CosineAnnealingDecay(LRScheduler):
    """Follows a cosine down to `eta_min` in `T_max` epochs, and up again."""

    @builder
    def __init__(
        self,
        learning_rate: float,
        T_max: int,
        eta_min: float = 0,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self.T_max, self.eta_min = as_int("T_max", T_max, at_least=1), as_float("eta_min", eta_min)
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        """Continue from `last_lr`, as Paddle does: it need not lie on the curve."""
        if self.last_epoch == 0:
            return self.base_lr
        before, now = (_cosine(1, 0, (self.last_epoch - lag) / self.T_max) for lag in (1, 0))
        if (self.last_epoch - 1) % (2 * self.T_max) == self.T_max:
            return self.last_lr + (self.base_lr - self.eta_min) * now
        return self.eta_min + (self.last_lr - self.eta_min) * now / before

    def _get_closed_form_lr(self) -> float:
        return _cosine(self.base_lr, self.eta_min, self.last_epoch / self.T_max)


class CosineAnnealingWarmRestarts(LRScheduler):
    """Falls along a cosine for `T_0` epochs, then restarts for `T_mult` times as many."""

    @builder
    def __init__(
        self,
        learning_rate: float,
        T_0: int,
        T_mult: int = 1,
        eta_min: float = 0,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self.T_0, self.T_mult = as_int("T_0", T_0, at_least=1), as_int("T_mult", T_mult, at_least=1)
        self.eta_min = as_float("eta_min", eta_min)
        super().__init__(learning_rate, last_epoch, verbose)

    def step(self, epoch: float | None = None) -> None:
        """Move to the next epoch, or to `epoch`, which may have a fraction."""
        epoch = self.last_epoch + 1 if epoch is None else as_float("epoch", epoch, low=0)
        self.T_cur, self.T_i = epoch % self.T_0 if self.T_mult == 1 else epoch, self.T_0
        while self.T_cur >= self.T_i:
            self.T_cur, self.T_i = self.T_cur - self.T_i, self.T_i * self.T_mult
        super().step(math.floor(epoch))

    def get_lr(self) -> float:
        return _cosine(self.base_lr, self.eta_min, self.T_cur / self.T_i)


class OneCycleLR(LRScheduler):
    """Rises to `max_learning_rate` for `phase_pct` of the steps, then falls to the end rate.

    It starts at the maximum over `divide_factor`. With `three_phase` it returns there first.
    """

    @builder
    def __init__(
        self,
        max_learning_rate: float,
        total_steps: int,
        divide_factor: float = 25.0,
        end_learning_rate: float = 0.0001,
        phase_pct: float = 0.3,
        anneal_strategy: str = "cos",
        three_phase: bool = False,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self.total_steps = as_int("total_steps", total_steps, at_least=1)
        self.anneal_func = _CURVES[as_choice("anneal_strategy", anneal_strategy, _CURVES)]
        if as_float("divide_factor", divide_factor) <= 0:
            raise ValueError(f"divide_factor must be above 0, not {divide_factor}")
        peak = as_float("max_learning_rate", max_learning_rate, low=0)
        start, end = peak / divide_factor, as_float("end_learning_rate", end_learning_rate, low=0)
        rise = as_float("phase_pct", phase_pct, 0, 0.5 if three_phase else 1) * total_steps - 1
        back = [(2 * rise, start)] if three_phase else []
        self._knots = [(0.0, start), (rise, peak), *back, (total_steps - 1.0, end)]
        super().__init__(start, last_epoch, verbose)

    def get_lr(self) -> float:
        if self.last_epoch > self.total_steps:
            raise ValueError(f"step {self.last_epoch} is beyond total_steps ({self.total_steps})")
        phases = list(itertools.pairwise(self._knots))
        (begin, start), (stop, end) = next(
            (phase for phase in phases if self.last_epoch <= phase[1][0]), phases[-1]
        )
        return self.anneal_func(
            start, end, (self.last_epoch - begin) / (stop - begin) if stop != begin else 1
        )


class CyclicLR(LRScheduler):
    """Zigzags between two rates, with a height that `mode` or `scale_fn` scales."""

    @builder
    def __init__(
        self,
        base_learning_rate: float,
        max_learning_rate: float,
        step_size_up: int,
        step_size_down: int | None = None,
        mode: str = "triangular",
        exp_gamma: float = 1.0,
        scale_fn: Callable[[float], float] | None = None,
        scale_mode: str = "cycle",
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        down = step_size_up if step_size_down is None else step_size_down
        up = as_int("step_size_up", step_size_up, at_least=1)
        self.cycle_size = up + as_int("step_size_down", down, at_least=1)
        self.step_up_pct = up / self.cycle_size
        self.max_lr = as_float("max_learning_rate", max_learning_rate, low=0)
        self.amplitude = self.max_lr - as_float("base_learning_rate", base_learning_rate)
        self.gamma, self.scale_fn = as_float("exp_gamma", exp_gamma), scale_fn
        self.scale_mode = as_choice("scale_mode", scale_mode, ["cycle", "iterations"])
        modes = ["triangular", "triangular2", "exp_range"]
        self.mode = mode if scale_fn else as_choice("mode", mode, modes)
        super().__init__(base_learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        done, position = divmod(self.last_epoch, self.cycle_size)
        fraction, peak = position / self.cycle_size, self.step_up_pct
        height = min(fraction / peak, (1 - fraction) / (1 - peak))
        if self.scale_fn:
            height *= self.scale_fn(done + 1 if self.scale_mode == "cycle" else self.last_epoch)
        elif self.mode != "triangular":
            height *= 0.5**done if self.mode == "triangular2" else self.gamma**self.last_epoch
        return self.base_lr + self.amplitude * height
