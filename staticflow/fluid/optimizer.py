"""Optimizers with fluid's arguments, under a short and a long name each."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from staticflow import optimizer as current
from staticflow import tensor as T
from staticflow._engine.graph import DType
from staticflow._engine.program import Operator, Program, Variable, builder
from staticflow._engine.program.backward import Named
from staticflow.fluid._conventions import refusals
from staticflow.fluid.clip import clipped_as_set
from staticflow.fluid.wrappers import LookaheadOptimizer, ModelAverage, RecomputeOptimizer
from staticflow.nn.clip import ClipGradBase, ParamsGrads
from staticflow.optimizer.base import Factor, Rate, Update
from staticflow.optimizer.hyperparameters import RATE, Group
from staticflow.regularizer import WeightDecayRegularizer
from staticflow.static import ExponentialMovingAverage
from staticflow.utils import namespaces

__all__ = [
    "SGD",
    "Adadelta",
    "AdadeltaOptimizer",
    "Adagrad",
    "AdagradOptimizer",
    "Adam",
    "AdamOptimizer",
    "Adamax",
    "AdamaxOptimizer",
    "DecayedAdagrad",
    "DecayedAdagradOptimizer",
    "ExponentialMovingAverage",
    "Ftrl",
    "FtrlOptimizer",
    "Lamb",
    "LambOptimizer",
    "LarsMomentum",
    "LarsMomentumOptimizer",
    "LookaheadOptimizer",
    "ModelAverage",
    "Momentum",
    "MomentumOptimizer",
    "Optimizer",
    "RMSProp",
    "RMSPropOptimizer",
    "RecomputeOptimizer",
    "SGDOptimizer",
]

Listed = Sequence[Variable | str] | None
Penalty = WeightDecayRegularizer | None
Clip = ClipGradBase | None


class Optimizer(current.Optimizer):
    """The base of fluid's optimizers, whose learning rate has shape [1]."""

    _SCALAR_SHAPE = (1,)

    @builder
    def minimize(
        self,
        loss: Variable,
        startup_program: Program | None = None,
        parameter_list: Named | None = None,
        no_grad_set: Named | None = None,
    ) -> tuple[list[Operator], ParamsGrads]:
        """Make each run of the loss's program a training step."""
        return super().minimize(loss, startup_program, parameter_list, no_grad_set)

    @builder
    def backward(
        self,
        loss: Variable,
        startup_program: Program | None = None,
        parameter_list: Named | None = None,
        no_grad_set: Named | None = None,
        callbacks: None = None,
    ) -> ParamsGrads:
        """The first half of `minimize`: return each parameter with its gradient."""
        return super().backward(loss, startup_program, parameter_list, no_grad_set, callbacks)

    def set_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Do `set_state_dict`."""
        self.set_state_dict(state_dict)

    def current_step_lr(self) -> float:
        """Do `get_lr`."""
        return self.get_lr()

    def _clipped(self, pairs: ParamsGrads) -> ParamsGrads:
        return super()._clipped(pairs) if self._grad_clip else clipped_as_set(pairs)


def _with(update: Update, **attrs: bool) -> Update:
    return update._replace(attrs={**update.attrs, **attrs})


class SGD(Optimizer, current.SGD):
    """Plain gradient descent."""

    def __init__(
        self,
        learning_rate: Rate,
        parameter_list: Listed = None,
        regularization: Penalty = None,
        grad_clip: Clip = None,
        name: str | None = None,
    ) -> None:
        current.SGD.__init__(
            self, learning_rate, parameter_list, regularization, grad_clip, name=name
        )


class Momentum(Optimizer, current.Momentum):
    """Steps by a fading sum of the gradients."""

    def __init__(
        self,
        learning_rate: Rate,
        momentum: float,
        parameter_list: Listed = None,
        use_nesterov: bool = False,
        regularization: Penalty = None,
        grad_clip: Clip = None,
        name: str | None = None,
    ) -> None:
        given = learning_rate, momentum, parameter_list, use_nesterov, regularization, grad_clip
        current.Momentum.__init__(self, *given, name=name)


class Adagrad(Optimizer, current.Adagrad):
    """Steps by the gradient over the root of the sum of all its squares."""

    def __init__(
        self,
        learning_rate: Rate,
        epsilon: float = 1e-06,
        parameter_list: Listed = None,
        regularization: Penalty = None,
        grad_clip: Clip = None,
        name: str | None = None,
        initial_accumulator_value: float = 0.0,
    ) -> None:
        given = learning_rate, epsilon, parameter_list, regularization, grad_clip, name
        current.Adagrad.__init__(self, *given, initial_accumulator_value)


class Adam(Optimizer, current.Adam):
    """Steps by the mean gradient over the root of the mean squared gradient, both debiased."""

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        beta1: Factor = 0.9,
        beta2: Factor = 0.999,
        epsilon: float = 1e-08,
        parameter_list: Listed = None,
        regularization: Penalty = None,
        grad_clip: Clip = None,
        name: str | None = None,
        lazy_mode: bool = False,
    ) -> None:
        given = learning_rate, beta1, beta2, epsilon, parameter_list, regularization, grad_clip
        current.Adam.__init__(self, *given, lazy_mode, name=name)

    def _update(self, parameter: Variable, values: Mapping[str, Factor]) -> Update:
        return _with(super()._update(parameter, values), debiases_epsilon=True)


class Adamax(Optimizer, current.Adamax):
    """Adam, with a fading maximum of the gradient's size in place of the root."""

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-08,
        parameter_list: Listed = None,
        regularization: Penalty = None,
        grad_clip: Clip = None,
        name: str | None = None,
    ) -> None:
        given = learning_rate, beta1, beta2, epsilon, parameter_list, regularization, grad_clip
        current.Adamax.__init__(self, *given, name)


class RMSProp(Optimizer, current.RMSProp):
    """Steps by the gradient over the root of its mean square, or if `centered` its variance."""

    def __init__(
        self,
        learning_rate: Rate,
        rho: float = 0.95,
        epsilon: float = 1e-06,
        momentum: float = 0.0,
        centered: bool = False,
        parameter_list: Listed = None,
        regularization: Penalty = None,
        grad_clip: Clip = None,
        name: str | None = None,
    ) -> None:
        given = learning_rate, rho, epsilon, momentum, centered, parameter_list, regularization
        current.RMSProp.__init__(self, *given, grad_clip, name)


class Adadelta(Optimizer, current.Adadelta):
    """Scales the gradient by past steps over past gradients. As in Paddle 1, no rate enters."""

    def __init__(
        self,
        learning_rate: Rate,
        epsilon: float = 1e-06,
        rho: float = 0.95,
        parameter_list: Listed = None,
        regularization: Penalty = None,
        grad_clip: Clip = None,
        name: str | None = None,
    ) -> None:
        given = learning_rate, epsilon, rho, parameter_list, regularization, grad_clip, name
        current.Adadelta.__init__(self, *given)

    def _factors(self, group: Group, dtype: DType) -> dict[str, Factor]:
        return super()._factors(group, dtype) | {RATE: T.ones([], dtype)}

    def _update(self, parameter: Variable, values: Mapping[str, Factor]) -> Update:
        return _with(super()._update(parameter, values), uses_new_mean=True)


class Lamb(Optimizer, current.Lamb):
    """Adam without debiasing, with a weight decay, and each step scaled to its weight's norm."""

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        lamb_weight_decay: float = 0.01,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-06,
        parameter_list: Listed = None,
        regularization: Penalty = None,
        grad_clip: Clip = None,
        exclude_from_weight_decay_fn: Callable[[Variable], bool] | None = None,
        name: str | None = None,
    ) -> None:
        given = learning_rate, lamb_weight_decay, beta1, beta2, epsilon, parameter_list, grad_clip
        fixed: dict[str, Any] = {"always_adapt": True, "bias_correction": False}
        current.Lamb.__init__(self, *given, exclude_from_weight_decay_fn, name=name, **fixed)
        self.regularization = regularization


class _OnlyInFluid(Optimizer):
    """Appends the op `type`, with a slot for each accumulator and an attribute for each number."""

    type: str
    _SLOTS: tuple[str, ...]

    def _update(self, parameter: Variable, values: Mapping[str, Factor]) -> Update:
        accumulators = [self._accumulator(parameter, suffix) for suffix in self._ACCUMULATORS]
        return Update(self.type, dict(zip(self._SLOTS, accumulators, strict=True)), self._attrs())

    def _attrs(self) -> dict[str, float]:
        raise NotImplementedError


class DecayedAdagrad(_OnlyInFluid):
    """Adagrad, whose squares fade by `decay`."""

    type, _ACCUMULATORS, _SLOTS = "decayed_adagrad", ("moment",), ("Moment",)

    def __init__(
        self,
        learning_rate: Rate,
        decay: float = 0.95,
        epsilon: float = 1e-06,
        parameter_list: Listed = None,
        regularization: Penalty = None,
        grad_clip: Clip = None,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameter_list, regularization, grad_clip, name)
        self._decay, self._epsilon = decay, epsilon

    def _attrs(self) -> dict[str, float]:
        return {"decay": self._decay, "epsilon": self._epsilon}


class Ftrl(_OnlyInFluid):
    """Follows the regularized leader, which makes weights exactly 0 under `l1`."""

    type, _ACCUMULATORS = "ftrl", ("squared", "linear")
    _SLOTS = "SquaredAccumulator", "LinearAccumulator"

    def __init__(
        self,
        learning_rate: Rate,
        l1: float = 0.0,
        l2: float = 0.0,
        lr_power: float = -0.5,
        parameter_list: Listed = None,
        regularization: Penalty = None,
        grad_clip: Clip = None,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameter_list, regularization, grad_clip, name)
        self._l1, self._l2, self._lr_power = l1, l2, lr_power

    def _attrs(self) -> dict[str, float]:
        return {"l1": self._l1, "l2": self._l2, "lr_power": self._lr_power}


class LarsMomentum(_OnlyInFluid):
    """Momentum, with each tensor's rate scaled to its norm over that of its gradient."""

    type, _ACCUMULATORS, _SLOTS = "lars_momentum", ("velocity",), ("Velocity",)

    def __init__(
        self,
        learning_rate: Rate,
        momentum: float,
        lars_coeff: float = 0.001,
        lars_weight_decay: float = 0.0005,
        parameter_list: Listed = None,
        regularization: Penalty = None,
        grad_clip: Clip = None,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameter_list, regularization, grad_clip, name)
        self._momentum, self._lars_coeff = momentum, lars_coeff
        self._lars_weight_decay = lars_weight_decay

    def _attrs(self) -> dict[str, float]:
        lars = {"lars_coeff": self._lars_coeff, "lars_weight_decay": self._lars_weight_decay}
        return {"mu": self._momentum, **lars}


SGDOptimizer, MomentumOptimizer, LarsMomentumOptimizer = SGD, Momentum, LarsMomentum
AdamOptimizer, AdamaxOptimizer, LambOptimizer, FtrlOptimizer = Adam, Adamax, Lamb, Ftrl
AdagradOptimizer, DecayedAdagradOptimizer = Adagrad, DecayedAdagrad
AdadeltaOptimizer, RMSPropOptimizer = Adadelta, RMSProp

namespaces.complete(
    __name__,
    **refusals(
        {
            "PipelineOptimizer": "place the stages with ipu_shard_guard, and use an IpuStrategy",
            "DGCMomentumOptimizer": "gradients are never compressed; use Momentum",
            "Dpsgd DpsgdOptimizer": "clip the gradients and add noise before apply_gradients",
        }
    ),
)
