"""The presets of the momentum rule."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from staticflow._engine.program import Variable, builder
from staticflow._engine.program.transaction import warn_user
from staticflow.nn.clip import ClipGradBase
from staticflow.optimizer.attributes import Attribute, Hyperparameter, Option
from staticflow.optimizer.base import Dtypes, Factor, Optimizer, Rate, Update, WeightDecay, is_zero
from staticflow.optimizer.controls import OptimizerControls
from staticflow.optimizer.hyperparameters import DECAY, Parameters
from staticflow.tensor.arguments import as_choice, as_float


class SGD(Optimizer):
    """Plain gradient descent: `w -= lr * g`."""

    type = "sgd"

    @builder
    def __init__(
        self,
        learning_rate: Rate = 0.001,
        parameters: Parameters | None = None,
        weight_decay: WeightDecay = None,
        grad_clip: ClipGradBase | None = None,
        multi_precision: bool = False,
        name: str | None = None,
        *,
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
            multi_precision=multi_precision,
        )

    def _update(self, parameter: Variable, values: Mapping[str, Factor]) -> Update:
        return Update("sgd", {}, {})


def _as_rescaling(given: float) -> float:
    if (factor := as_float("rescale_grad", given)) != 1:
        warn_user("rescale_grad has no effect, as in Paddle on a CPU; scale the loss instead")
    return factor


class _DecayMethod(Attribute):
    """Whether the momentum op decays. Here a coefficient of 0 says that it does not."""

    def read(self, optimizer: OptimizerControls) -> Any:
        decays = optimizer._op_decays and not is_zero(optimizer._hyper.default.values[DECAY])
        return "l2_decay" if decays else ""

    def write(self, optimizer: OptimizerControls, value: Any) -> None:
        if not as_choice(self.key, value, ["", "l2_decay"]) and optimizer._op_decays:
            optimizer._hyper.set_penalty(optimizer._hyper.default, None, may_lag=True)


class Momentum(Optimizer):
    """`v = momentum * v + (1 - dampening) * g`, then `w -= lr * v`.

    Nesterov's form steps by `g + momentum * v`. The velocity is stored times `velocity_scaling`.
    A `combined_accumulator` stores it with the next update's momentum and decay already applied.
    """

    _ACCUMULATORS = ("velocity",)
    _OP_APPLIES_L2 = True

    type = "momentum"
    _momentum = Hyperparameter("momentum")
    _use_nesterov = Option("use_nesterov")
    _rescale_grad = Option("rescale_grad", _as_rescaling)
    _regularization_coeff = Hyperparameter(DECAY)
    _regularization_method = _DecayMethod("regularization_method")

    @builder
    def __init__(
        self,
        learning_rate: Rate = 0.001,
        momentum: Factor = 0.9,
        parameters: Parameters | None = None,
        use_nesterov: bool = False,
        weight_decay: WeightDecay = None,
        grad_clip: ClipGradBase | None = None,
        multi_precision: bool = False,
        rescale_grad: float = 1.0,
        use_multi_tensor: bool = False,
        name: str | None = None,
        *,
        dampening: Factor = 0.0,
        velocity_scaling: Factor = 1.0,
        combined_accumulator: bool = False,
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
            multi_precision=multi_precision,
            momentum=momentum,
            dampening=dampening,
            velocity_scaling=velocity_scaling,
        )
        self._options |= {
            "use_nesterov": bool(use_nesterov),
            "combined_accumulator": bool(combined_accumulator),
            "rescale_grad": _as_rescaling(rescale_grad),
        }
        self._check_values()

    def _check_values(self) -> None:
        dampens = any(not is_zero(x.values["dampening"]) for x in self._hyper.all_groups)
        if dampens and self._options["use_nesterov"]:
            raise ValueError("Nesterov's form has no dampening; leave one of them out")

    def _update(self, parameter: Variable, values: Mapping[str, Factor]) -> Update:
        state = {"Velocity": self._accumulator(parameter, "velocity")}
        if self._options["combined_accumulator"]:
            state["Step"] = self._accumulator(parameter, "step")
        attrs = {
            "mu": values["momentum"],
            "use_nesterov": self._options["use_nesterov"],
            "regularization_method": "" if is_zero(values[DECAY]) else "l2_decay",
            "regularization_coeff": values[DECAY],
            "dampening": values["dampening"],
            "velocity_scaling": values["velocity_scaling"],
        }
        return Update("momentum", state, attrs)
