"""The presets of Adam's rule."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from staticflow.nn.clip import ClipGradBase
from staticflow.optimizer.base import Optimizer, WeightDecay
from staticflow.program import Variable, builder
from staticflow.program.backward import Named
from staticflow.tensor.arguments import as_float, reject_unsupported


class _AdamFamily(Optimizer):
    _op_type: str

    def _set_moments(self, beta1: float, beta2: float, epsilon: float) -> None:
        self._attrs = {
            "beta1": as_float("beta1", beta1, 0, 1),
            "beta2": as_float("beta2", beta2, 0, 1),
            "epsilon": as_float("epsilon", epsilon, low=0),
        }
        if 1 in (beta1, beta2):
            raise ValueError(f"beta1 and beta2 must be below 1, not {beta1} and {beta2}")

    def _own_attrs(self, parameter: Variable) -> dict[str, Any]:
        """Return the attributes that this preset adds for one parameter."""
        return {}

    def _update(self, parameter: Variable, grad: Variable, rate: Variable) -> None:
        state = {
            "Param": parameter,
            "Moment1": self._accumulator(parameter, "moment1"),
            "Moment2": self._accumulator(parameter, "moment2"),
            "Beta1Pow": self._accumulator(parameter, "beta1_pow_acc", self._attrs["beta1"], [1]),
            "Beta2Pow": self._accumulator(parameter, "beta2_pow_acc", self._attrs["beta2"], [1]),
        }
        attrs = self._attrs | self._own_attrs(parameter)
        self._emit_update(self._op_type, grad, rate, state, attrs)


class Adam(_AdamFamily):
    """Steps by the mean gradient over the root of the mean squared gradient, both debiased."""

    _op_type = "adam"

    @builder
    def __init__(
        self,
        learning_rate: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-08,
        parameters: Named | None = None,
        weight_decay: WeightDecay = None,
        grad_clip: ClipGradBase | None = None,
        lazy_mode: bool = False,
        multi_precision: bool = False,
        use_multi_tensor: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name)
        reject_unsupported(lazy_mode=lazy_mode)
        self._set_moments(beta1, beta2, epsilon)


class AdamW(_AdamFamily):
    """Adam, with a weight decay that bypasses the moments.

    `lr_ratio` maps a parameter to a multiplier of its learning rate, and
    `apply_decay_param_fun` maps a parameter's name to whether it decays.
    """

    _op_type = "adamw"

    @builder
    def __init__(
        self,
        learning_rate: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-08,
        parameters: Named | None = None,
        weight_decay: float = 0.01,
        lr_ratio: Callable[[Variable], float] | None = None,
        apply_decay_param_fun: Callable[[str], bool] | None = None,
        grad_clip: ClipGradBase | None = None,
        lazy_mode: bool = False,
        multi_precision: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameters, None, grad_clip, name)
        reject_unsupported(lazy_mode=lazy_mode)
        self._set_moments(beta1, beta2, epsilon)
        self._decay = as_float("weight_decay", weight_decay)
        self._lr_ratio, self._decays = lr_ratio, apply_decay_param_fun

    def _own_attrs(self, parameter: Variable) -> dict[str, Any]:
        return {
            "coeff": self._decay,
            "with_decay": self._decays is None or bool(self._decays(parameter.name)),
            "lr_ratio": 1.0 if self._lr_ratio is None else float(self._lr_ratio(parameter)),
        }


class Lamb(_AdamFamily):
    """AdamW, with each tensor's step scaled to the norm of its weight.

    As in Paddle, a parameter without decay gets plain Adam, unless `always_adapt` is set.
    """

    _op_type = "lamb"

    @builder
    def __init__(
        self,
        learning_rate: float = 0.001,
        lamb_weight_decay: float = 0.01,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-06,
        parameters: Named | None = None,
        grad_clip: ClipGradBase | None = None,
        exclude_from_weight_decay_fn: Callable[[Variable], bool] | None = None,
        multi_precision: bool = False,
        always_adapt: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameters, None, grad_clip, name)
        self._set_moments(beta1, beta2, epsilon)
        self._decay = as_float("lamb_weight_decay", lamb_weight_decay)
        self._is_excluded, self._always_adapt = exclude_from_weight_decay_fn, bool(always_adapt)

    def _own_attrs(self, parameter: Variable) -> dict[str, Any]:
        excluded = self._is_excluded is not None and self._is_excluded(parameter)
        return {
            "weight_decay": 0.0 if excluded else self._decay,
            "always_adapt": self._always_adapt,
        }
