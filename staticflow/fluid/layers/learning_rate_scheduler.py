"""Learning rates that the Program works out, from a count of its updates."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

from staticflow import tensor as T
from staticflow._engine.program import Role, Variable, default_main_program, role_guard
from staticflow._engine.program.transaction import Arguments
from staticflow.fluid._conventions import layer
from staticflow.fluid.layers.control_flow import appending_to
from staticflow.fluid.layers.tensor import cast
from staticflow.nn.parameters import create_global_var
from staticflow.tensor.arguments import Number

__all__ = [
    "autoincreased_step_counter",
    "cosine_decay",
    "exponential_decay",
    "inverse_time_decay",
    "linear_lr_warmup",
    "natural_exp_decay",
    "noam_decay",
    "piecewise_decay",
    "polynomial_decay",
]


@layer
def autoincreased_step_counter(
    counter_name: str | None = None, begin: int = 1, step: int = 1
) -> Variable:
    """Return state that is `begin` in the first run, and grows by `step` in each."""
    name, block = counter_name or "@STEP_COUNTER@", default_main_program().global_block()
    if not block.has_var(name):
        with appending_to(block):
            T.increment(create_global_var([1], begin - 1, "int64", True, name=name), step)
    return block.var(name)


def _decay_step_counter(begin: int = 0) -> Variable:
    """Scripts import this for schedules of their own."""
    return cast(autoincreased_step_counter("@LR_DECAY_COUNTER@", begin), "float32")


def _schedule(function: Callable[Arguments, Variable]) -> Callable[Arguments, Variable]:
    """Make the ops a part of the update, so that a copy for testing does not count."""

    @functools.wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Variable:
        with role_guard(Role.OPTIMIZE):
            return function(*args, **kwargs)

    return layer(call)


def _over(steps: Variable, count: float) -> Variable:
    """Divide exactly: `/` multiplies by the inverse, which could fall short of a whole number."""
    return steps / T.full([1], count, steps.dtype)


def _periods(decay_steps: int, staircase: bool) -> Variable:
    periods = _over(_decay_step_counter(), decay_steps)
    return T.floor(periods) if staircase else periods


def _kept(name: str, rate: Variable) -> Variable:
    """Copy the rate to state of this name, which Paddle expects in a checkpoint."""
    block = default_main_program().global_block()
    return (
        rate
        if block.has_var(name)
        else T.assign(rate, create_global_var([1], 0, rate.dtype, True, name=name))
    )


@_schedule
def exponential_decay(
    learning_rate: Number, decay_steps: int, decay_rate: float, staircase: bool = False
) -> Variable:
    """Multiply by `decay_rate` every `decay_steps`, smoothly or in a `staircase`."""
    return decay_rate ** _periods(decay_steps, staircase) * learning_rate


@_schedule
def natural_exp_decay(
    learning_rate: Number, decay_steps: int, decay_rate: float, staircase: bool = False
) -> Variable:
    """Multiply by `exp(-decay_rate)` every `decay_steps`."""
    return T.exp(_periods(decay_steps, staircase) * -decay_rate) * learning_rate


@_schedule
def inverse_time_decay(
    learning_rate: Number, decay_steps: int, decay_rate: float, staircase: bool = False
) -> Variable:
    """Divide by `1 + decay_rate * step / decay_steps`."""
    return learning_rate / (_periods(decay_steps, staircase) * decay_rate + 1)


@_schedule
def polynomial_decay(
    learning_rate: Number,
    decay_steps: int,
    end_learning_rate: float = 0.0001,
    power: float = 1.0,
    cycle: bool = False,
) -> Variable:
    """Fall to `end_learning_rate` in `decay_steps`, or with `cycle` in ever longer spans."""
    done = _periods(decay_steps, False)
    done = done / T.clip(T.ceil(done), min=1) if cycle else T.clip(done, max=1)
    return T.pow(1 - done, power) * (learning_rate - end_learning_rate) + end_learning_rate


@_schedule
def piecewise_decay(boundaries: Sequence[int], values: Sequence[float]) -> Variable:
    """Take the next of `values` at each of the `boundaries`."""
    if len(values) != len(boundaries) + 1:
        raise ValueError(f"{len(boundaries)} boundaries need one value more, not {len(values)}")
    is_ahead = _decay_step_counter() < T.to_tensor([*boundaries, math.inf], "float32")
    first = T.argmax(T.cast(is_ahead, "int32"), 0, keepdim=True)
    return _kept("learning_rate", T.gather(T.to_tensor(values, "float32"), first))


@_schedule
def noam_decay(d_model: int, warmup_steps: int, learning_rate: float = 1.0) -> Variable:
    """Rise in a line for `warmup_steps`, then fall with the root of the step, counted from 1."""
    step = _decay_step_counter(1)
    return T.minimum(step**-0.5, step * warmup_steps**-1.5) * (learning_rate / math.sqrt(d_model))


@_schedule
def cosine_decay(learning_rate: Number, step_each_epoch: int, epochs: int) -> Variable:
    """Fall along half a cosine, once an epoch."""
    return (T.cos(_periods(step_each_epoch, True) * (math.pi / epochs)) + 1) * learning_rate / 2


@_schedule
def linear_lr_warmup(
    learning_rate: Number, warmup_steps: int, start_lr: float, end_lr: float
) -> Variable:
    """Go from `start_lr` towards `end_lr` for `warmup_steps`, then take `learning_rate`."""
    step = _decay_step_counter()
    rising = _over(step, warmup_steps) * (end_lr - start_lr) + start_lr
    rising = rising.astype(learning_rate.dtype) if isinstance(learning_rate, Variable) else rising
    return _kept("learning_rate_warmup", T.where(step < warmup_steps, rising, learning_rate))
