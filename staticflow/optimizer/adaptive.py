"""The presets of the rule that divides by the root of past squared gradients."""

from __future__ import annotations

import functools
from collections.abc import Collection, Mapping

from staticflow._engine.program import Variable, builder
from staticflow.nn.clip import ClipGradBase
from staticflow.optimizer.attributes import Hyperparameter, Option
from staticflow.optimizer.base import Dtypes, Factor, Optimizer, Rate, Update, WeightDecay, is_zero
from staticflow.optimizer.hyperparameters import DECAY, Parameters
from staticflow.tensor.arguments import as_choice, as_float


class _Adaptive(Optimizer):
    _epsilon = Hyperparameter("epsilon")

    def _velocity(self, parameter: Variable, values: Mapping[str, Factor]) -> Variable | None:
        return None if is_zero(values["momentum"]) else self._accumulator(parameter, "momentum")


def _attrs(values: Mapping[str, Factor]) -> dict[str, Factor]:
    return {name: values[name] for name in ("epsilon", "momentum", DECAY)}


class Adagrad(_Adaptive):
    """Steps by the gradient over the root of the sum of all its squares."""

    _ACCUMULATORS = ("moment", "momentum")

    type = "adagrad"
    initial_accumulator_value = Option(
        "initial_accumulator_value", functools.partial(as_float, "initial_accumulator_value", low=0)
    )

    @builder
    def __init__(
        self,
        learning_rate: Rate,
        epsilon: Factor = 1e-06,
        parameters: Parameters | None = None,
        weight_decay: WeightDecay = None,
        grad_clip: ClipGradBase | None = None,
        name: str | None = None,
        initial_accumulator_value: float = 0.0,
        *,
        momentum: Factor = 0.0,
        decoupled_weight_decay: bool = False,
        variable: Collection[str] = (),
        accumulator_dtype: Dtypes = None,
    ) -> None:
        super().__init__(
            learning_rate,
            parameters,
            weight_decay,
            grad_clip,
            name,
            variable=variable,
            accumulator_dtype=accumulator_dtype,
            decoupled_weight_decay=decoupled_weight_decay,
            epsilon=epsilon,
            momentum=momentum,
        )
        self.initial_accumulator_value = initial_accumulator_value

    def _update(self, parameter: Variable, values: Mapping[str, Factor]) -> Update:
        state = {
            "Moment": self._accumulator(parameter, "moment", self.initial_accumulator_value),
            "Velocity": self._velocity(parameter, values),
        }
        return Update("adagrad", state, _attrs(values))


class Adadelta(_Adaptive):
    """Scales the gradient by the typical size of past steps over that of past gradients."""

    _ACCUMULATORS = ("_avg_squared_grad", "_avg_squared_update", "momentum")

    type = "adadelta"
    _rho = Hyperparameter("rho")

    @builder
    def __init__(
        self,
        learning_rate: Rate = 0.001,
        epsilon: Factor = 1e-06,
        rho: Factor = 0.95,
        parameters: Parameters | None = None,
        weight_decay: WeightDecay = None,
        grad_clip: ClipGradBase | None = None,
        name: str | None = None,
        *,
        momentum: Factor = 0.0,
        decoupled_weight_decay: bool = False,
        variable: Collection[str] = (),
        accumulator_dtype: Dtypes = None,
    ) -> None:
        super().__init__(
            learning_rate,
            parameters,
            weight_decay,
            grad_clip,
            name,
            variable=variable,
            accumulator_dtype=accumulator_dtype,
            decoupled_weight_decay=decoupled_weight_decay,
            epsilon=epsilon,
            rho=rho,
            momentum=momentum,
        )

    def _update(self, parameter: Variable, values: Mapping[str, Factor]) -> Update:
        state = {
            "AvgSquaredGrad": self._accumulator(parameter, "_avg_squared_grad"),
            "AvgSquaredUpdate": self._accumulator(parameter, "_avg_squared_update"),
            "Velocity": self._velocity(parameter, values),
        }
        return Update("adadelta", state, {**_attrs(values), "rho": values["rho"]})


class RMSProp(Optimizer):
    """Steps by the gradient over the root of its mean square, or if `centered` its variance.

    The `variant` "paddle" adds epsilon inside the root and puts the rate into the velocity.
    "tensorflow" also starts the mean square at 1. "popart", like PyTorch, does none of these.
    """

    _ACCUMULATORS = ("momentum", "mean_square", "mean_grad")

    type = "rmsprop"
    _rho = Hyperparameter("rho")
    _epsilon = Hyperparameter("epsilon")
    _momentum = Hyperparameter("momentum")
    _centered = Option("centered")

    @builder
    def __init__(
        self,
        learning_rate: Rate,
        rho: Factor = 0.95,
        epsilon: Factor = 1e-06,
        momentum: Factor = 0.0,
        centered: bool = False,
        parameters: Parameters | None = None,
        weight_decay: WeightDecay = None,
        grad_clip: ClipGradBase | None = None,
        name: str | None = None,
        *,
        variant: str = "paddle",
        decoupled_weight_decay: bool = False,
        variable: Collection[str] = (),
        accumulator_dtype: Dtypes = None,
    ) -> None:
        super().__init__(
            learning_rate,
            parameters,
            weight_decay,
            grad_clip,
            name,
            variable=variable,
            accumulator_dtype=accumulator_dtype,
            decoupled_weight_decay=decoupled_weight_decay,
            rho=rho,
            epsilon=epsilon,
            momentum=momentum,
        )
        self._options |= {
            "centered": bool(centered),
            "variant": as_choice("variant", variant, ["paddle", "popart", "tensorflow"]),
        }

    def _update(self, parameter: Variable, values: Mapping[str, Factor]) -> Update:
        centered, variant = self._options["centered"], self._options["variant"]
        is_tensorflow = variant == "tensorflow"
        state = {
            "Moment": self._accumulator(parameter, "momentum"),
            "MeanSquare": self._accumulator(parameter, "mean_square", 1 if is_tensorflow else 0),
            "MeanGrad": self._accumulator(parameter, "mean_grad"),
        }
        attrs = {
            **_attrs(values),
            "decay": values["rho"],
            "centered": centered,
            "epsilon_inside": variant != "popart",
            "rate_early": variant == "paddle"
            or (is_tensorflow and not is_zero(values["momentum"])),
        }
        return Update("rmsprop", state, attrs, read_only=() if centered else ["MeanGrad"])
