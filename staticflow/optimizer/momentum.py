"""The presets of the momentum rule."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from staticflow._engine.program import Variable, builder
from staticflow._engine.program.transaction import warn_user
from staticflow.nn.clip import ClipGradBase
from staticflow.optimizer.base import Dtypes, Factor, Optimizer, Rate, Update, WeightDecay, is_zero
from staticflow.optimizer.hyperparameters import DECAY, Parameters
from staticflow.tensor.arguments import as_float


class SGD(Optimizer):
    """Plain gradient descent: `w -= lr * g`."""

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


class Momentum(Optimizer):
    """`v = momentum * v + (1 - dampening) * g`, then `w -= lr * v`.

    Nesterov's form steps by `g + momentum * v`. The velocity is stored times `velocity_scaling`.
    A `combined_accumulator` stores it with the next update's momentum and decay already applied.
    """

    _ACCUMULATORS = ("velocity",)
    _OP_APPLIES_L2 = True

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
        self._options = {
            "use_nesterov": bool(use_nesterov),
            "combined_accumulator": bool(combined_accumulator),
        }
        self._check_values()
        if as_float("rescale_grad", rescale_grad) != 1:
            warn_user("rescale_grad has no effect, as in Paddle on a CPU; scale the loss instead")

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
