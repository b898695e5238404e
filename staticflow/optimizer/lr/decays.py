"""Schedules that do not repeat."""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from staticflow._engine.program import builder
from staticflow.optimizer.lr.base import LRScheduler, as_shrinking
from staticflow.tensor.arguments import as_float, as_int


class StepDecay(LRScheduler):
    """Multiplies the rate by `gamma` every `step_size` epochs."""

    @builder
    def __init__(
        self,
        learning_rate: float,
        step_size: int,
        gamma: float = 0.1,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self.step_size = as_int("step_size", step_size, at_least=1)
        self.gamma = as_shrinking("gamma", gamma)
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        return self.base_lr * self.gamma ** (self.last_epoch // self.step_size)


class MultiStepDecay(LRScheduler):
    """Multiplies the rate by `gamma` at each of the `milestones`."""

    @builder
    def __init__(
        self,
        learning_rate: float,
        milestones: Sequence[int],
        gamma: float = 0.1,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        if any(a >= b for a, b in itertools.pairwise(milestones)):
            raise ValueError(f"milestones must increase, not {milestones!r}")
        self.milestones, self.gamma = list(milestones), as_shrinking("gamma", gamma)
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        return self.base_lr * self.gamma ** bisect.bisect_right(self.milestones, self.last_epoch)


class PiecewiseDecay(LRScheduler):
    """Gives `values[i]` before `boundaries[i]`, and the last value after them all."""

    @builder
    def __init__(
        self,
        boundaries: Sequence[int],
        values: Sequence[float],
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        if not 0 < len(boundaries) < len(values):
            raise ValueError(
                "there must be a boundary, and one more value than boundaries, "
                f"not {len(boundaries)} boundaries and {len(values)} values"
            )
        self.boundaries, self.values = list(boundaries), [as_float("a value", x) for x in values]
        super().__init__(last_epoch=last_epoch, verbose=verbose)

    def get_lr(self) -> float:
        pieces = zip(self.boundaries, self.values, strict=False)
        return next((value for end, value in pieces if self.last_epoch < end), self.values[-1])


class ExponentialDecay(LRScheduler):
    """`learning_rate * gamma ** epoch`."""

    @builder
    def __init__(
        self, learning_rate: float, gamma: float, last_epoch: int = -1, verbose: bool = False
    ) -> None:
        self.gamma = as_shrinking("gamma", gamma)
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        return self.base_lr * self.gamma**self.last_epoch


class NaturalExpDecay(LRScheduler):
    """`learning_rate * exp(-gamma * epoch)`."""

    @builder
    def __init__(
        self, learning_rate: float, gamma: float, last_epoch: int = -1, verbose: bool = False
    ) -> None:
        self.gamma = as_float("gamma", gamma, low=0)
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        return self.base_lr * math.exp(-self.gamma * self.last_epoch)


class InverseTimeDecay(LRScheduler):
    """`learning_rate / (1 + gamma * epoch)`."""

    @builder
    def __init__(
        self, learning_rate: float, gamma: float, last_epoch: int = -1, verbose: bool = False
    ) -> None:
        self.gamma = as_float("gamma", gamma)
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        return self.base_lr / (1 + self.gamma * self.last_epoch)


class PolynomialDecay(LRScheduler):
    """Falls to `end_lr` in `decay_steps`. With `cycle`, that span then grows by its own length."""

    @builder
    def __init__(
        self,
        learning_rate: float,
        decay_steps: int,
        end_lr: float = 0.0001,
        power: float = 1.0,
        cycle: bool = False,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self.decay_steps = as_int("decay_steps", decay_steps, at_least=1)
        self.end_lr, self.power = as_float("end_lr", end_lr), as_float("power", power, low=0)
        self.cycle = cycle
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        spans = max(math.ceil(self.last_epoch / self.decay_steps), 1) if self.cycle else 1
        left = max(1 - self.last_epoch / (spans * self.decay_steps), 0)
        return (self.base_lr - self.end_lr) * math.pow(left, self.power) + self.end_lr


class LinearLR(LRScheduler):
    """Moves a factor of the rate from `start_factor` to `end_factor` in `total_steps`."""

    @builder
    def __init__(
        self,
        learning_rate: float,
        total_steps: int,
        start_factor: float = 1.0 / 3,
        end_factor: float = 1.0,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self.total_steps = as_int("total_steps", total_steps, at_least=1)
        self.start_factor = as_float("start_factor", start_factor, 0, 1)
        self.end_factor = as_float("end_factor", end_factor, 0, 1)
        if not start_factor:
            raise ValueError("start_factor must be above 0")
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        if self.last_epoch == 0:
            return self.base_lr * self.start_factor
        if self.last_epoch > self.total_steps:
            return self.last_lr
        return self.last_lr * self._factor(self.last_epoch) / self._factor(self.last_epoch - 1)

    def _factor(self, epoch: int) -> float:
        return self.start_factor + (self.end_factor - self.start_factor) * epoch / self.total_steps


class NoamDecay(LRScheduler):
    """Rises linearly for `warmup_steps`, then falls with the root of the epoch."""

    @builder
    def __init__(
        self,
        d_model: int,
        warmup_steps: int,
        learning_rate: float = 1.0,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        if min(as_float("d_model", d_model), as_float("warmup_steps", warmup_steps)) <= 0:
            raise ValueError(
                f"d_model ({d_model}) and warmup_steps ({warmup_steps}) must be above 0"
            )
        self.d_model, self.warmup_steps = d_model, warmup_steps
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        rising = self.last_epoch * math.pow(self.warmup_steps, -1.5)
        falling = 1 / math.sqrt(self.last_epoch or 1)
        return self.base_lr / math.sqrt(self.d_model) * min(rising, falling)


class LinearWarmup(LRScheduler):
    """Goes from `start_lr` towards `end_lr` for `warmup_steps`, then follows `learning_rate`."""

    _INNER_KEY = "LinearWarmup_LR"

    @builder
    def __init__(
        self,
        learning_rate: float | LRScheduler,
        warmup_steps: int,
        start_lr: float,
        end_lr: float,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        if not isinstance(learning_rate, LRScheduler):
            learning_rate = as_float("learning_rate", learning_rate)
        self.learning_rate = learning_rate
        self.warmup_steps = as_int("warmup_steps", warmup_steps, at_least=1)
        self.start_lr = as_float("start_lr", start_lr)
        self.end_lr = as_float("end_lr", end_lr, low=self.start_lr)
        super().__init__(start_lr, last_epoch, verbose)

    def get_lr(self) -> float:
        if self.last_epoch < self.warmup_steps:
            return (
                self.start_lr + (self.end_lr - self.start_lr) * self.last_epoch / self.warmup_steps
            )
        if not isinstance(self.learning_rate, LRScheduler):
            return self.learning_rate
        self.learning_rate.step(self.last_epoch - self.warmup_steps)
        return self.learning_rate()

    def state_dict(self) -> dict[str, Any]:
        state = super().state_dict()
        if isinstance(self.learning_rate, LRScheduler):
            state[self._INNER_KEY] = self.learning_rate.state_dict()
        return state

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        own = dict(state_dict)
        if isinstance(self.learning_rate, LRScheduler):
            self.learning_rate.set_state_dict(own.pop(self._INNER_KEY, {}))
        super().set_state_dict(own)


class _ByFunction(LRScheduler):
    @builder
    def __init__(
        self,
        learning_rate: float,
        lr_lambda: Callable[[int], float],
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        if not callable(lr_lambda):
            raise TypeError(f"lr_lambda must be a function of the epoch, not {lr_lambda!r}")
        self.lr_lambda = lr_lambda
        super().__init__(learning_rate, last_epoch, verbose)


class LambdaDecay(_ByFunction):
    """`learning_rate * lr_lambda(epoch)`."""

    def get_lr(self) -> float:
        return self.base_lr * self.lr_lambda(self.last_epoch)


class MultiplicativeDecay(_ByFunction):
    """Multiplies the rate by `lr_lambda(epoch)` in each epoch from 1 on."""

    def get_lr(self) -> float:
        return math.prod(map(self.lr_lambda, range(1, self.last_epoch + 1)), start=self.base_lr)
