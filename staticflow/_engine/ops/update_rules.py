"""The three update rules. Every optimizer is a preset of one of them.

Factors are combined while they are still scalars, so that each element costs as little as it can.
"""

from __future__ import annotations

from typing import Literal

import staticflow._engine.graph as g
from staticflow._engine.graph import Value
from staticflow._engine.ops.reduction import squared_norm

Hyper = Value | float
"""A hyper-parameter: a 0-d value that each run reads, or a number that is folded in."""


def may_be_nonzero(factor: Hyper) -> bool:
    return isinstance(factor, Value) or factor != 0


def _plus(x: Value, y: Value, factor: Hyper) -> Value:
    return x + y * factor if may_be_nonzero(factor) else x


def _average(old: Value, new: Value, keep: Hyper) -> Value:
    return old * keep + new * (1 - keep)


def momentum_rule(
    w: Value,
    grad: Value,
    rate: Value,
    velocity: Value | None = None,
    *,
    mu: Hyper = 0,
    dampening: Hyper = 0,
    nesterov: bool = False,
    l2: Hyper = 0,
    scaling: Hyper = 1,
    updates_done: Value | None = None,
) -> tuple[Value, Value]:
    """Return the new weight and velocity. With no velocity to keep, this is plain descent.

    The velocity is stored times `scaling`. With `updates_done` it is a combined accumulator: it
    is stored with the momentum and the decay of the next update already applied.
    """
    gain, penalized = (1 - dampening) * scaling, _plus(grad, w, l2)
    if velocity is None:
        velocity = penalized * gain
    elif updates_done is None:
        velocity = velocity * mu + penalized * gain
    else:
        velocity = velocity + g.where(g.equal(updates_done, 0), penalized, grad) * gain
    w = w - (penalized * scaling + velocity * mu if nesterov else velocity) * (rate / scaling)
    return w, velocity if updates_done is None else _plus(velocity * mu, w, l2 * gain)


def adam_rule(
    w: Value,
    grad: Value,
    rate: Value,
    first: Value,
    second: Value,
    *,
    beta1: Hyper,
    beta2: Hyper,
    epsilon: Hyper,
    beta1_power: Value | None,
    beta2_power: Value | None = None,
    norm: Literal["square", "max", "max_with_epsilon"] = "square",
    decay: Hyper = 0,
    trust_cap: Hyper = 0,
    peak: Value | None = None,
) -> tuple[Value, Value, Value]:
    """Return the new weight and moments.

    A moment's bias is corrected if its beta's power is given. A `trust_cap` of 0 turns the trust
    ratio off. With the `peak` of the earlier second moments, the step divides by the largest.
    """
    first = _average(first, grad, beta1)
    root = 1 if beta2_power is None else g.sqrt(1 - beta2_power)
    gain = root if beta1_power is None else root / (1 - beta1_power)
    if norm == "square":
        second = _average(second, grad * grad, beta2)
        spread = second if peak is None else g.maximum(peak, second)
        direction = first / (g.sqrt(spread) + root * epsilon)
    elif norm == "max":
        second = g.maximum(second * beta2, g.absolute(grad))
        direction = first / (second + epsilon)
    else:
        second = g.maximum(second * beta2 + epsilon, g.absolute(grad))
        direction = first / second
    if may_be_nonzero(trust_cap):
        step = _plus(direction * gain, w, decay)
        return w - step * (rate * _trust_ratio(w, step, trust_cap)), first, second
    return _decayed(w, rate, decay) - direction * (rate * gain), first, second


def _decayed(w: Value, rate: Hyper, decay: Hyper) -> Value:
    return w * (1 - rate * decay) if may_be_nonzero(decay) else w


def _trust_ratio(w: Value, step: Value, cap: Hyper) -> Value:
    weight_norm, step_norm = g.minimum(g.sqrt(squared_norm(w)), cap), g.sqrt(squared_norm(step))
    return g.where(g.equal(weight_norm, 0) | g.equal(step_norm, 0), 1, weight_norm / step_norm)


def rms_rule(
    w: Value,
    grad: Value,
    rate: Value,
    square: Value,
    velocity: Value | None,
    *,
    rho: Hyper | None,
    epsilon: Hyper,
    epsilon_inside: bool,
    mean_grad: Value | None = None,
    mean_update: Value | None = None,
    uses_new_mean: bool = False,
    mu: Hyper = 0,
    rate_early: bool = False,
    decay: Hyper = 0,
) -> tuple[Value, Value, Value | None, Value]:
    """Return the new weight, squares, auxiliary mean and velocity.

    Squares are summed if `rho` is None. `mean_grad` centres them, and `mean_update` gives the
    step Adadelta's units. With `rate_early`, the rate goes into the velocity, and not the decay.
    """
    keep = 1 if rho is None else rho
    spread = square = square + grad * grad if rho is None else _average(square, grad * grad, rho)
    auxiliary = None
    if mean_grad is not None:
        auxiliary = _average(mean_grad, grad, keep)
        spread = square - auxiliary * auxiliary
    if mean_update is not None:
        step = grad * g.sqrt((mean_update + epsilon) / (spread + epsilon))
        auxiliary = _average(mean_update, step * step, keep)
        if uses_new_mean:  # As Paddle 1 does.
            step = grad * g.sqrt((auxiliary + epsilon) / (spread + epsilon))
    else:
        step = grad / (g.sqrt(spread + epsilon) if epsilon_inside else g.sqrt(spread) + epsilon)
    early, late = (rate, 1) if rate_early else (1, rate)
    velocity = step * early if velocity is None else _plus(step * early, velocity, mu)
    return _decayed(w, late, decay) - velocity * late, square, auxiliary, velocity
