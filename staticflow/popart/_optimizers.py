"""PopART's optimizers: plain values, each of which is a constant or may change between runs."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from staticflow.popart._enums import (
    AdamMode,
    AdaptiveMode,
    DataType,
    SGDAccumulatorAndMomentum,
    WeightDecayMode,
)
from staticflow.popart._errors import popart_exception

SCALING = "lossScaling"
_POSITIVE = SCALING, "eps", "velocityScaling"
_BELOW_ONE = "beta1", "beta2"
_FRACTIONS = *_BELOW_ONE, "alpha", "dampening"


class OptimizerValue:
    def __init__(self, val: float = 0.0, isConst: bool = True) -> None:
        self._value, self._is_constant = float(val), bool(isConst)

    def val(self) -> float:
        return self._value

    def isConst(self) -> bool:
        return self._is_constant

    def __eq__(self, other: object) -> bool:
        return isinstance(other, OptimizerValue) and vars(self) == vars(other)

    def __repr__(self) -> str:
        return f"({self._value}, {self._is_constant})"


Values = dict[str, OptimizerValue]
Given = Mapping[str, tuple[float, bool] | OptimizerValue]


@dataclass
class ClipNormSettings:
    """Clips the gradients of some weights, or with None of all, by their joint norm."""

    weightIds: list[str] | None
    maxNorm: float

    @staticmethod
    def clipWeights(weightIds: Sequence[str], maxNorm: float) -> ClipNormSettings:
        return ClipNormSettings(list(weightIds), maxNorm)

    @staticmethod
    def clipAllWeights(maxNorm: float) -> ClipNormSettings:
        return ClipNormSettings(None, maxNorm)


@dataclass
class OptimizerValueMap:
    """One value of an optimizer, for each weight."""

    _optimizer: Optimizer
    _name: str

    def getDefault(self) -> OptimizerValue:
        return self._optimizer._default[self._name]

    def get(self, id: str) -> OptimizerValue:
        return self._optimizer._values(id)[self._name]


def _getter(name: str) -> Callable[[Optimizer], OptimizerValueMap]:
    return lambda optimizer: OptimizerValueMap(optimizer, name)


def _value(name: str, given: Any) -> OptimizerValue:
    match given:
        case OptimizerValue():
            value = given
        case (number, is_constant):
            value = OptimizerValue(number, is_constant)
        case _:
            raise TypeError(f"{name} must be a pair (value, isConst), not {given!r}")
    number = value.val()
    is_excluded = (name in _POSITIVE and not number) or (name in _BELOW_ONE and number == 1)
    if not 0 <= number < math.inf or is_excluded or (name in _FRACTIONS and number > 1):
        raise popart_exception(f"{name} cannot be {number}")
    if name == "learningRate" and value == OptimizerValue(0):
        raise popart_exception("a constant learningRate of 0 would never move a weight")
    return value


class Optimizer:
    _DEFAULTS: ClassVar[Mapping[str, float]]

    def __init__(self, given: Given | None, clips: Sequence[ClipNormSettings], **form: Any) -> None:
        keys = {
            x if x == "nesterov" else f"default{x[0].upper()}{x[1:]}": x for x in self._DEFAULTS
        }
        start = {name: OptimizerValue(x) for name, x in {**self._DEFAULTS, SCALING: 1}.items()}
        self._default = self._merged(start, given or {}, keys | {SCALING: SCALING})
        self._specific: dict[str, Values] = {}
        self._form: dict[str, Any] = {"clip_norm_settings": list(clips), **form}
        """What decides the ops of an update, by the name of its argument."""

    def _merged(self, base: Values, given: Given, keys: Mapping[str, str]) -> Values:
        if strays := [key for key in given if key not in keys]:
            raise popart_exception(
                f"{type(self).__name__} has no value '{strays[0]}', only {', '.join(keys)}"
            )
        values = base | {keys[key]: _value(keys[key], x) for key, x in given.items()}
        if "nesterov" in values and values["nesterov"].val() and values["dampening"].val():
            raise popart_exception("nesterov needs a dampening of 0")
        return values

    def _values(self, id: str | None) -> Values:
        return self._specific.get(id or "", self._default)

    def insertSpecific(self, id: str, values: Given) -> None:
        """Give one weight values of its own. Their keys lack the prefix "default"."""
        if id in self._specific:
            raise popart_exception(f"'{id}' has specific values already")
        self._specific[id] = self._merged(self._default, values, {x: x for x in self._DEFAULTS})

    def hasSpecific(self, id: str | None = None) -> bool:
        return bool(self._specific) if id is None else id in self._specific

    def lossScaling(self) -> OptimizerValue:
        return self._default[SCALING]

    def getLossScalingVal(self) -> float:
        return self.lossScaling().val()

    learningRates, weightDecays = _getter("learningRate"), _getter("weightDecay")

    def _check_replacement(self, new: Optimizer) -> None:
        """Raise unless `new` differs only in variable values."""
        if not isinstance(new, Optimizer) or new._DEFAULTS is not self._DEFAULTS:
            raise popart_exception(f"a {type(new).__name__} cannot replace a {type(self).__name__}")
        for name, compiled in self._form.items():
            if new._form[name] != compiled:
                raise popart_exception(
                    f"the optimizer's {name} was compiled as {compiled!r}, and cannot change"
                )
        if new._specific.keys() != self._specific.keys():
            raise popart_exception(
                f"the optimizer was compiled with specific values for {sorted(self._specific)}, "
                f"not for {sorted(new._specific)}"
            )
        for id in None, *self._specific:
            for name, old in self._values(id).items():
                value, is_fixed = new._values(id)[name], old.isConst() or name == "nesterov"
                if value.isConst() != old.isConst() or (is_fixed and value != old):
                    raise popart_exception(
                        f"{name} was compiled as {old}, and cannot become {value}; only a value "
                        "that is variable in both optimizers can change"
                    )


class SGD(Optimizer):
    _DEFAULTS: ClassVar = {
        "learningRate": 0.1,
        "weightDecay": 0,
        "momentum": 0,
        "dampening": 0,
        "velocityScaling": 1,
        "nesterov": 0,
    }

    def __init__(
        self,
        pyd: Given | None = None,
        clip_norm_settings: Sequence[ClipNormSettings] = (),
        accumulatorAndMomentum: SGDAccumulatorAndMomentum = SGDAccumulatorAndMomentum.Combined,
        accumType: DataType = DataType.UNDEFINED,
        accl1Type: DataType = DataType.UNDEFINED,
        debugContext: object = "",
    ) -> None:
        super().__init__(
            pyd,
            clip_norm_settings,
            accumulatorAndMomentum=SGDAccumulatorAndMomentum(accumulatorAndMomentum),
            accum_type=accumType,
            accl1_type=accl1Type,
        )

    momentums, dampenings = _getter("momentum"), _getter("dampening")
    velocityScalings = _getter("velocityScaling")
    nesterov = nesterovs = _getter("nesterov")


class ConstSGD(SGD):
    def __init__(
        self,
        learning_rate: float,
        weight_decay: float = 0.0,
        loss_scaling: float = 1.0,
        clip_norm_settings: Sequence[ClipNormSettings] = (),
    ) -> None:
        values = {
            "defaultLearningRate": learning_rate,
            "defaultWeightDecay": weight_decay,
            SCALING: loss_scaling,
        }
        super().__init__({key: (x, True) for key, x in values.items()}, clip_norm_settings)


class Adam(Optimizer):
    _DEFAULTS: ClassVar = {
        "learningRate": 0.1,
        "weightDecay": 0,
        "beta1": 0.9,
        "beta2": 0.999,
        "eps": 1e-6,
        "maxWeightNorm": 10,
    }

    def __init__(
        self,
        values: Given | None = None,
        mode: AdamMode = AdamMode.Adam,
        weight_decay_mode: WeightDecayMode = WeightDecayMode.Decay,
        accum_type: DataType = DataType.UNDEFINED,
        accl1_type: DataType = DataType.FLOAT,
        accl2_type: DataType = DataType.FLOAT,
        clip_norm_settings: Sequence[ClipNormSettings] = (),
        scaled_optimizer_state: bool = False,
        debugContext: object = "",
    ) -> None:
        super().__init__(
            values,
            clip_norm_settings,
            mode=AdamMode(mode),
            weight_decay_mode=WeightDecayMode(weight_decay_mode),
            accum_type=accum_type,
            accl1_type=accl1_type,
            accl2_type=accl2_type,
            scaled_optimizer_state=bool(scaled_optimizer_state),
        )

    beta1s, beta2s = _getter("beta1"), _getter("beta2")
    epss, maxWeightNorms = _getter("eps"), _getter("maxWeightNorm")


class Adaptive(Optimizer):
    _DEFAULTS: ClassVar = {
        "learningRate": 0.01,
        "weightDecay": 0,
        "alpha": 0.99,
        "momentum": 0,
        "eps": 1e-6,
    }

    def __init__(
        self,
        values: Given | None = None,
        mode: AdaptiveMode = AdaptiveMode.RMSProp,
        weight_decay_mode: WeightDecayMode = WeightDecayMode.Decay,
        accum_type: DataType = DataType.UNDEFINED,
        accl1_type: DataType = DataType.FLOAT,
        accl2_type: DataType = DataType.FLOAT,
        accl3_type: DataType = DataType.UNDEFINED,
        rmsprop_tf_variant: bool = False,
        debugContext: object = "",
    ) -> None:
        if rmsprop_tf_variant and mode not in (AdaptiveMode.RMSProp, AdaptiveMode.CenteredRMSProp):
            raise popart_exception("rmsprop_tf_variant goes with RMSProp or CenteredRMSProp only")
        super().__init__(
            values,
            (),
            mode=AdaptiveMode(mode),
            weight_decay_mode=WeightDecayMode(weight_decay_mode),
            accum_type=accum_type,
            accl1_type=accl1_type,
            accl2_type=accl2_type,
            accl3_type=accl3_type,
            rmsprop_tf_variant=bool(rmsprop_tf_variant),
        )

    alphas, momentums, epss = _getter("alpha"), _getter("momentum"), _getter("eps")
