"""The update rules, and the optimizer ops that are their presets.

Factors are combined while they are still scalars, so that each element costs as little as it can.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import staticflow.graph as g
from staticflow.graph import Value
from staticflow.ops.reduction import squared_norm
from staticflow.ops.registry import op


class Moments(NamedTuple):
    """Adam's state. After t updates, each power is its beta to the t + 1."""

    first: Value
    second: Value
    beta1_power: Value
    beta2_power: Value


def momentum_rule(
    w: Value, grad: Value, rate: Value, velocity: Value | None, mu: float, nesterov: bool = False
) -> tuple[Value, Value]:
    """Return the new weight and velocity. With no velocity to keep, this is plain descent."""
    velocity = grad if velocity is None else velocity * mu + grad
    return w - (grad + velocity * mu if nesterov else velocity) * _scalar(rate, w), velocity


def adam_rule(
    w: Value,
    grad: Value,
    rate: Value,
    state: Moments,
    betas: tuple[float, float],
    epsilon: float,
    bias_correction: bool,
    decay: float = 0,
    trust_cap: float = 0,
) -> tuple[Value, ...]:
    """Return the new weight, then the new state. A `trust_cap` of 0 turns the trust ratio off."""
    rate = _scalar(rate, w)
    # Rounded as their powers are, so that the first correction cancels 1 - beta exactly.
    beta1, beta2 = (g.full((), beta, w.dtype) for beta in betas)
    first = state.first * beta1 + grad * (1 - beta1)
    second = state.second * beta2 + grad * grad * (1 - beta2)
    gain = root = g.full((), 1, w.dtype)
    if bias_correction:
        root = g.sqrt(1 - _scalar(state.beta2_power, w))
        gain = root / (1 - _scalar(state.beta1_power, w))
    direction = first / (g.sqrt(second) + root * epsilon)
    if trust_cap:
        step = direction * gain + w * decay if decay else direction * gain
        w = w - step * (rate * _trust_ratio(w, step, trust_cap))
    else:
        w = (w * (1 - rate * decay) if decay else w) - direction * (rate * gain)
    return w, first, second, state.beta1_power * beta1, state.beta2_power * beta2


def _scalar(x: Value, like: Value) -> Value:
    return g.cast(g.reshape(x, ()), like.dtype)


def _trust_ratio(w: Value, step: Value, cap: float) -> Value:
    weight_norm, step_norm = g.sqrt(squared_norm(w)), g.sqrt(squared_norm(step))
    undefined = g.equal(weight_norm, 0) | g.equal(step_norm, 0)
    return g.where(undefined, 1, g.minimum(weight_norm, cap) / step_norm)


@op("sgd", "Param Grad LearningRate", "ParamOut")
def sgd(w: Value, grad: Value, rate: Value) -> Value:
    return momentum_rule(w, grad, rate, velocity=None, mu=0)[0]


@op("momentum", "Param Grad LearningRate Velocity", "ParamOut VelocityOut")
def momentum(
    w: Value, grad: Value, rate: Value, velocity: Value, *, mu: float, use_nesterov: bool = False
) -> tuple[Value, Value]:
    return momentum_rule(w, grad, rate, velocity, mu, use_nesterov)


_ADAM_INPUTS = "Param Grad LearningRate Moment1 Moment2 Beta1Pow Beta2Pow"
_ADAM_OUTPUTS = "ParamOut Moment1Out Moment2Out Beta1PowOut Beta2PowOut"


@op("adam", _ADAM_INPUTS, _ADAM_OUTPUTS)
@op("adamw", _ADAM_INPUTS, _ADAM_OUTPUTS)
def adam(
    w: Value,
    grad: Value,
    rate: Value,
    *state: Value,
    beta1: float,
    beta2: float,
    epsilon: float,
    bias_correction: bool = True,
    with_decay: bool = False,
    coeff: float = 0,
    lr_ratio: float = 1,
) -> tuple[Value, ...]:
    rate = rate if lr_ratio == 1 else rate * lr_ratio
    decay = coeff if with_decay else 0
    return adam_rule(
        w, grad, rate, Moments(*state), (beta1, beta2), epsilon, bias_correction, decay
    )


@op("lamb", _ADAM_INPUTS, _ADAM_OUTPUTS)
def lamb(
    w: Value,
    grad: Value,
    rate: Value,
    *state: Value,
    beta1: float,
    beta2: float,
    epsilon: float,
    weight_decay: float,
    always_adapt: bool = False,
    bias_correction: bool = True,
    max_weight_norm: float = math.inf,
) -> tuple[Value, ...]:
    cap = max_weight_norm if weight_decay or always_adapt else 0
    return adam_rule(
        w, grad, rate, Moments(*state), (beta1, beta2), epsilon, bias_correction, weight_decay, cap
    )
