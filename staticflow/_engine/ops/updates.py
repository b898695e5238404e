"""The optimizer ops, which are presets of the update rules."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import staticflow._engine.graph as g
from staticflow._engine.graph import Value
from staticflow._engine.ops.reduction import squared_norm
from staticflow._engine.ops.registry import Function, op
from staticflow._engine.ops.update_rules import (
    Hyper,
    adam_rule,
    may_be_nonzero,
    momentum_rule,
    rms_rule,
)

Results = tuple[Value | None, ...]

UPDATE_OPS: list[str] = []


def tensor_slot(attribute: str) -> str:
    """Name the input that may stand in for an attribute: Beta1Tensor for beta1."""
    return attribute.title().replace("_", "") + "Tensor"


def _update_op(op_type: str, state: str = "") -> Callable[[Function], Function]:
    """Define an op by a function of weight, gradient, rate and `state`, all in one wide dtype.

    The function returns the new weight and state, which go back to the dtypes they came in. Each
    attribute that it annotates as `Hyper` gets an optional input that replaces it.
    """
    slots = state.split()

    def register(function: Function) -> Function:
        hypers = [name for name, kind in function.__annotations__.items() if kind == "Hyper"]

        @functools.wraps(function)
        def apply(
            param: Value,
            grad: Value,
            rate: Value,
            master: Value | None,
            skips: Value | None,
            *rest: Value | None,
            **attrs: Hyper,
        ) -> object:
            if not param.type.is_float:
                raise TypeError(f"only float weights can be updated, not {param.dtype}")
            w, grad = precise_weight(param, master), g.widened(grad)
            stored, tensors = (param, master, *rest[: len(slots)]), rest[len(slots) :]
            for name, tensor in zip(hypers, tensors, strict=True):
                if tensor is not None:
                    attrs[name] = g.cast(_scalar(tensor), w.dtype)
                elif name in attrs:  # Rounded like a tensor, so that both give one result.
                    attrs[name] = float(w.dtype.type(attrs[name]))
            widened = [x and g.cast(x, w.dtype) for x in stored[2:]]
            results = function(w, grad, g.cast(_scalar(rate), w.dtype), *widened, **attrs)
            return [
                [] if old is None else _unless(skips, g.cast(new, old.dtype), old)
                for old, new in zip(stored, (results[0], *results), strict=True)
            ]

        inputs = [
            "Param Grad LearningRate MasterParam? SkipUpdate?",
            *slots,
            *[f"{tensor_slot(x)}?" for x in hypers],
        ]
        outputs = [f"{slot.rstrip('?')}Out" for slot in ["Param", "MasterParam", *slots]]
        UPDATE_OPS.append(op_type)
        op(op_type, " ".join(inputs), " ".join(outputs), takes_halves=True)(apply)
        return function

    return register


def precise_weight(param: Value, master: Value | None) -> Value:
    """A master copy counts only where the weight is its rounding, and not where that was set."""
    w = g.widened(param)
    if master is None:
        return w
    step = g.absolute(master) * (2.0**-10 if param.dtype == g.FLOAT16 else 2.0**-7) + 2.0**-24
    return g.PreferCopy().of(g.absolute(master - w) < step, master, w)


def _scalar(x: Value) -> Value:
    return g.reshape(x, ())


def _unless(skips: Value | None, new: Value, old: Value) -> Value:
    return new if skips is None else g.where(_scalar(skips), old, new)


@_update_op("sgd")
def sgd(w: Value, grad: Value, rate: Value) -> Results:
    return momentum_rule(w, grad, rate)[:1]


@_update_op("momentum", "Velocity Step?")
def momentum(
    w: Value,
    grad: Value,
    rate: Value,
    velocity: Value,
    step: Value | None,
    *,
    mu: Hyper,
    use_nesterov: bool = False,
    regularization_coeff: Hyper = 0,
    dampening: Hyper = 0,
    velocity_scaling: Hyper = 1,
) -> Results:
    """A step count makes the velocity a combined accumulator."""
    w, velocity = momentum_rule(
        w,
        grad,
        rate,
        velocity,
        mu=mu,
        dampening=dampening,
        nesterov=use_nesterov,
        l2=regularization_coeff,
        scaling=velocity_scaling,
        updates_done=step and _scalar(step),
    )
    return w, velocity, step and step + 1


def _power(beta: Hyper, stored: Value, step: Value | None) -> Value:
    """Return beta to the number of this update. A beta that may change needs the count itself."""
    return stored if step is None else g.power(g.full_like(step, 0) + beta, step + 1)


_ADAM_STATE = "Moment1 Moment2 Beta1Pow Beta2Pow Step? Moment2Max?"


@_update_op("adam", _ADAM_STATE)
@_update_op("adamw", _ADAM_STATE)
def adam(
    w: Value,
    grad: Value,
    rate: Value,
    first: Value,
    second: Value,
    beta1_power: Value,
    beta2_power: Value,
    step: Value | None,
    peak: Value | None,
    *,
    beta1: Hyper,
    beta2: Hyper,
    epsilon: Hyper,
    bias_correction: bool = True,
    with_decay: bool = False,
    coeff: Hyper = 0,
    lr_ratio: float = 1,
    lazy_mode: bool = False,
    debiases_ahead: bool = False,
    debiases_epsilon: bool = False,
    trust_cap: Value | float = 0,
) -> Results:
    """`trust_cap` serves `lamb`. In `lazy_mode`, a row without gradient only decays."""
    beta1_power, beta2_power = _power(beta1, beta1_power, step), _power(beta2, beta2_power, step)
    next1, next2 = beta1_power * beta1, beta2_power * beta2
    power1, power2 = (next1, next2) if debiases_ahead else (beta1_power, beta2_power)
    if debiases_epsilon and bias_correction:  # Paddle 1 adds it to the biased root.
        epsilon = epsilon / g.sqrt(1 - _scalar(power2))
    moved: tuple[Value, ...] = adam_rule(
        w,
        grad,
        rate * lr_ratio,
        first,
        second,
        beta1=beta1,
        beta2=beta2,
        epsilon=epsilon,
        beta1_power=_scalar(power1) if bias_correction else None,
        beta2_power=_scalar(power2) if bias_correction else None,
        decay=coeff if with_decay else 0,
        trust_cap=trust_cap,
        peak=peak,
    )
    if lazy_mode:
        is_idle = g.equal(g.reshape(g.reduce_max(g.absolute(grad), 1), (w.shape[0], 1)), 0)
        decayed = w * (1 - rate * lr_ratio * coeff) if with_decay else w
        moved = tuple(map(functools.partial(g.where, is_idle), (decayed, first, second), moved))
    return *moved, next1, next2, step and step + 1, peak and g.maximum(peak, moved[2])


@_update_op("lamb", _ADAM_STATE)
def lamb(
    *operands: Value,
    beta1: Hyper,
    beta2: Hyper,
    epsilon: Hyper,
    weight_decay: Hyper,
    always_adapt: bool = False,
    bias_correction: bool = True,
    max_weight_norm: Hyper = math.inf,
    strategy_max_weight_norm: float = math.inf,
) -> Results:
    cap: Hyper
    if isinstance(max_weight_norm, Value):
        cap = g.minimum(max_weight_norm, strategy_max_weight_norm)
    else:
        cap = min(max_weight_norm, strategy_max_weight_norm)
    if not always_adapt and isinstance(weight_decay, Value):
        cap = g.where(g.equal(weight_decay, 0), g.full_like(weight_decay, 0), cap)
    return adam(
        *operands,
        beta1=beta1,
        beta2=beta2,
        epsilon=epsilon,
        bias_correction=bias_correction,
        with_decay=True,
        coeff=weight_decay,
        trust_cap=cap if always_adapt or may_be_nonzero(weight_decay) else 0,
    )


@_update_op("adamax", "Moment InfNorm Beta1Pow Step?")
def adamax(
    w: Value,
    grad: Value,
    rate: Value,
    first: Value,
    largest: Value,
    beta1_power: Value,
    step: Value | None,
    *,
    beta1: Hyper,
    beta2: Hyper,
    epsilon: Hyper,
    epsilon_inside: bool = True,
    weight_decay: Hyper = 0,
) -> Results:
    beta1_power = _power(beta1, beta1_power, step)
    moved = adam_rule(
        w,
        grad,
        rate,
        first,
        largest,
        beta1=beta1,
        beta2=beta2,
        epsilon=epsilon,
        beta1_power=_scalar(beta1_power),
        norm="max_with_epsilon" if epsilon_inside else "max",
        decay=weight_decay,
    )
    return *moved, beta1_power * beta1, step and step + 1


@_update_op("adagrad", "Moment Velocity?")
def adagrad(
    *operands: Value, epsilon: Hyper, momentum: Hyper = 0, weight_decay: Hyper = 0
) -> Results:
    w, square, _, velocity = rms_rule(
        *operands, rho=None, epsilon=epsilon, epsilon_inside=False, mu=momentum, decay=weight_decay
    )
    return w, square, velocity


@_update_op("decayed_adagrad", "Moment")
def decayed_adagrad(*operands: Value, decay: Hyper, epsilon: Hyper) -> Results:
    w, grad, rate, square = operands
    return rms_rule(w, grad, rate, square, None, rho=decay, epsilon=epsilon, epsilon_inside=False)[
        :2
    ]


@_update_op("lars_momentum", "Velocity")
def lars_momentum(
    *operands: Value, mu: Hyper, lars_coeff: Hyper, lars_weight_decay: Hyper
) -> Results:
    """The rate, scaled to the norm of the weight, goes into the velocity."""
    w, grad, rate, velocity = operands
    w_norm, grad_norm = g.sqrt(squared_norm(w)), g.sqrt(squared_norm(grad))
    trust = w_norm * lars_coeff / (grad_norm + w_norm * lars_weight_decay)
    rate = g.where((w_norm > 0) & (grad_norm > 0), rate * trust, rate)
    velocity = velocity * mu + (grad + w * lars_weight_decay) * rate
    return w - velocity, velocity


@_update_op("ftrl", "SquaredAccumulator LinearAccumulator")
def ftrl(*operands: Value, l1: Hyper, l2: Hyper, lr_power: float) -> Results:
    """Follow the regularized leader: the weight is worked out anew from two sums."""
    w, grad, rate, old_square, linear = operands
    square = old_square + grad * grad
    old_root, root = (g.power(x, -lr_power) for x in (old_square, square))
    linear = linear + grad - (root - old_root) / rate * w
    shrunk = (g.sign(linear) * l1 - linear) / (root / rate + l2 * 2)
    return g.where(g.absolute(linear) > l1, shrunk, 0), square, linear


@_update_op("adadelta", "AvgSquaredGrad AvgSquaredUpdate Velocity?")
def adadelta(
    *operands: Value,
    rho: Hyper,
    epsilon: Hyper,
    momentum: Hyper = 0,
    weight_decay: Hyper = 0,
    uses_new_mean: bool = False,
) -> Results:
    w, grad, rate, square, mean_update, velocity = operands
    return rms_rule(
        w,
        grad,
        rate,
        square,
        velocity,
        rho=rho,
        epsilon=epsilon,
        epsilon_inside=True,
        mean_update=mean_update,
        uses_new_mean=uses_new_mean,
        mu=momentum,
        decay=weight_decay,
    )


@_update_op("rmsprop", "MeanSquare MeanGrad Moment")
def rmsprop(
    *operands: Value,
    decay: Hyper,
    epsilon: Hyper,
    momentum: Hyper = 0,
    centered: bool = False,
    epsilon_inside: bool = True,
    rate_early: bool = True,
    weight_decay: Hyper = 0,
) -> Results:
    """`decay` is rho."""
    w, grad, rate, square, mean_grad, velocity = operands
    w, square, new_mean, velocity = rms_rule(
        w,
        grad,
        rate,
        square,
        velocity,
        rho=decay,
        epsilon=epsilon,
        epsilon_inside=epsilon_inside,
        mean_grad=mean_grad if centered else None,
        mu=momentum,
        rate_early=rate_early,
        decay=weight_decay,
    )
    return w, square, new_mean or mean_grad, velocity
