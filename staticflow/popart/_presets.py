"""The engine's optimizer for each of PopART's, and where that keeps PopART's state."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from staticflow import optimizer as engine
from staticflow.popart._enums import (
    AdamMode,
    AdaptiveMode,
    SGDAccumulatorAndMomentum,
    WeightDecayMode,
)
from staticflow.popart._optimizers import SCALING, SGD, Adam, Optimizer, OptimizerValue, Values
from staticflow.popart._tensors import ACCL, ACCL1, ACCL2, ACCL3, STEP

Form = Mapping[str, Any]


class State(NamedTuple):
    slot: str
    """Of the update op."""
    suffix: str = ""
    """Of the accumulator."""
    type: str = ""
    """The argument of PopART's that gives its dtype."""


class Preset(NamedTuple):
    make: Callable[..., engine.Optimizer]
    values: Values
    """By the engine's names."""
    state: Mapping[str, State]
    """By PopART's prefix."""


def preset_for(optimizer: Optimizer, id: str | None) -> Preset:
    family = (
        _sgd if isinstance(optimizer, SGD) else _adam if isinstance(optimizer, Adam) else _adaptive
    )
    return family(optimizer._values(id), optimizer._form)


def _renamed(values: Values, **names: str) -> Values:
    names = {"learning_rate": "learningRate", "weight_decay": "weightDecay", **names}
    return {ours: values[theirs] for ours, theirs in names.items()}


def _times(a: OptimizerValue, b: OptimizerValue) -> OptimizerValue:
    return OptimizerValue(a.val() * b.val(), a.isConst() and b.isConst())


def _sgd(values: Values, form: Form) -> Preset:
    if values["momentum"] == OptimizerValue(0):
        kept = OptimizerValue(1 - values["dampening"].val(), values["dampening"].isConst())
        rate = _times(values["learningRate"], kept)
        return Preset(engine.SGD, _renamed(values) | {"learning_rate": rate}, {})
    is_combined = form["accumulatorAndMomentum"] is SGDAccumulatorAndMomentum.Combined
    nesterov, velocity = bool(values["nesterov"].val()), State("Velocity", "velocity", "accl1_type")
    return Preset(
        functools.partial(engine.Momentum, use_nesterov=nesterov, combined_accumulator=is_combined),
        _renamed(
            values, momentum="momentum", dampening="dampening", velocity_scaling="velocityScaling"
        ),
        {ACCL: velocity, STEP: State("Step")} if is_combined else {ACCL1: velocity},
    )


def _lamb(weight_decay: float, **settings: Any) -> engine.Optimizer:
    return engine.Lamb(lamb_weight_decay=weight_decay, always_adapt=True, **settings)


def _adam(values: Values, form: Form) -> Preset:
    mode, decouples = form["mode"], form["weight_decay_mode"] is WeightDecayMode.Decay
    own = _renamed(values, beta1="beta1", beta2="beta2", epsilon="eps")
    own["beta1"] = OptimizerValue(own["beta1"].val(), False)  # So that the engine counts the steps.
    if form["scaled_optimizer_state"]:
        for name in ["epsilon"] if decouples else ["epsilon", "weight_decay"]:
            own[name] = _times(own[name], values[SCALING])
    state = {
        ACCL1: State("Moment1", "moment1", "accl1_type"),
        ACCL2: State("Moment2", "moment2", "accl2_type"),
    }
    debiases = mode not in (AdamMode.AdamNoBias, AdamMode.LambNoBias)
    make: Callable[..., engine.Optimizer]
    if mode is AdamMode.AdaMax:
        make = functools.partial(engine.Adamax, variant="popart", decoupled_weight_decay=decouples)
        state = {
            ACCL1: State("Moment", "moment", "accl1_type"),
            ACCL2: State("InfNorm", "inf_norm", "accl2_type"),
        }
    elif mode in (AdamMode.Lamb, AdamMode.LambNoBias):
        make = functools.partial(_lamb, bias_correction=debiases, decoupled_weight_decay=decouples)
        own["max_weight_norm"] = values["maxWeightNorm"]
    else:
        make = functools.partial(
            engine.AdamW if decouples else engine.Adam, bias_correction=debiases
        )
    return Preset(make, own, state | ({STEP: State("Step")} if debiases else {}))


def _adaptive(values: Values, form: Form) -> Preset:
    mode, own = form["mode"], _renamed(values, epsilon="eps", momentum="momentum", rho="alpha")
    make: Callable[..., engine.Optimizer]
    if mode is AdaptiveMode.AdaGrad:
        make, places = engine.Adagrad, [("Moment", "moment"), None, ("Velocity", "momentum")]
        del own["rho"]
    elif mode is AdaptiveMode.AdaDelta:
        make = engine.Adadelta
        places = [
            ("AvgSquaredGrad", "_avg_squared_grad"),
            ("AvgSquaredUpdate", "_avg_squared_update"),
            ("Velocity", "momentum"),
        ]
    else:
        is_centered = mode is AdaptiveMode.CenteredRMSProp
        variant = "tensorflow" if form["rmsprop_tf_variant"] else "popart"
        make = functools.partial(engine.RMSProp, centered=is_centered, variant=variant)
        mean = ("MeanGrad", "mean_grad") if is_centered else None
        places = [("MeanSquare", "mean_square"), mean, ("Moment", "momentum")]
    if values["momentum"] == OptimizerValue(0):
        places[2] = None
    decouples = form["weight_decay_mode"] is WeightDecayMode.Decay
    numbered = enumerate(zip((ACCL1, ACCL2, ACCL3), places, strict=True), 1)
    return Preset(
        functools.partial(make, decoupled_weight_decay=decouples),
        own,
        {prefix: State(*place, f"accl{n}_type") for n, (prefix, place) in numbered if place},
    )
