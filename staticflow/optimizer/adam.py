"""The presets of Adam's rule."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping
from typing import Any, ClassVar

from staticflow._engine.program import Program, Role, Variable, builder
from staticflow._engine.program.operator import desc_of, role_of
from staticflow.nn.clip import ClipGradBase
from staticflow.optimizer.attributes import Function, Hyperparameter, Option
from staticflow.optimizer.base import (
    Dtypes,
    Factor,
    Optimizer,
    Rate,
    Regularized,
    Update,
    WeightDecay,
    is_zero,
)
from staticflow.optimizer.hyperparameters import DECAY, Parameters
from staticflow.tensor.arguments import as_choice, as_float

_DEFAULT_BETAS = {"beta1": 0.9, "beta2": 0.999}


class _AdamFamily(Optimizer):
    _ACCUMULATORS: ClassVar[tuple[str, ...]] = ("moment1", "moment2")

    _beta1 = Hyperparameter("beta1")
    _beta2 = Hyperparameter("beta2")
    _epsilon = Hyperparameter("epsilon")

    def _moments_update(
        self, op_type: str, parameter: Variable, values: Mapping[str, Factor], **attrs: Any
    ) -> Update:
        """Describe an update of two moments. Adamax has no power of beta2."""
        state = {
            suffix.title().replace("_", ""): self._accumulator(parameter, suffix)
            for suffix in self._ACCUMULATORS
        }
        group = self._hyper.group_of(parameter)
        for beta in ["beta1"] if op_type == "adamax" else _DEFAULT_BETAS:
            is_tensor = isinstance(group.values[beta], Variable)
            start = _DEFAULT_BETAS[beta] if is_tensor else group.number(beta)
            state[f"{beta.title()}Pow"] = self._accumulator(parameter, f"{beta}_pow_acc", start)
        if not self._hyper.variable.isdisjoint(_DEFAULT_BETAS):
            state["Step"] = self._accumulator(parameter, "step")
        return Update(op_type, state, {x: values[x] for x in [*_DEFAULT_BETAS, "epsilon"]} | attrs)

    def _adam_attrs(self, parameter: Variable) -> dict[str, bool]:
        return {
            "bias_correction": self._options["bias_correction"],
            "lazy_mode": self._options["lazy_mode"] and parameter.name in self._sparse,
        }

    def _survey(self, program: Program) -> None:
        """Find the weights that only embeddings with sparse gradients read."""
        read: dict[bool, set[str]] = {True: set(), False: set()}
        for op in program.global_block().ops:
            if role_of(op) is Role.FORWARD:
                read[bool(desc_of(op).attrs.get("is_sparse"))].update(op.input_arg_names)
        marked = [x for x in program.all_parameters() if vars(x).get("has_sparse_gradient")]
        self._sparse = read[True].union(x.name for x in marked) - read[False]


class Adam(_AdamFamily):
    """Steps by the mean gradient over the root of the mean squared gradient, both debiased.

    In `lazy_mode`, a row of a sparse embedding stands still while it has no gradient.
    """

    type = "adam"
    _lazy_mode = Option("lazy_mode")

    @builder
    def __init__(
        self,
        learning_rate: Rate = 0.001,
        beta1: Factor = 0.9,
        beta2: Factor = 0.999,
        epsilon: Factor = 1e-08,
        parameters: Parameters | None = None,
        weight_decay: WeightDecay = None,
        grad_clip: ClipGradBase | None = None,
        lazy_mode: bool = False,
        multi_precision: bool = False,
        use_multi_tensor: bool = False,
        name: str | None = None,
        *,
        bias_correction: bool = True,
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
            beta1=beta1,
            beta2=beta2,
            epsilon=epsilon,
        )
        self._options |= {"bias_correction": bool(bias_correction), "lazy_mode": bool(lazy_mode)}

    def _update(self, parameter: Variable, values: Mapping[str, Factor]) -> Update:
        # Paddle's kernel for sparse gradients takes the betas' powers of the next update.
        # A penalty makes the gradient dense.
        decay = self._hyper.group_of(parameter).values[DECAY]
        is_penalized = getattr(parameter, "regularizer", None) or not is_zero(decay)
        ahead = not is_penalized and parameter.name in self._sparse
        attrs = self._adam_attrs(parameter)
        return self._moments_update("adam", parameter, values, debiases_ahead=ahead, **attrs)


class AdamW(_AdamFamily):
    """Adam, with a weight decay that bypasses the moments.

    `lr_ratio` maps a parameter to a multiplier of its learning rate, and
    `apply_decay_param_fun` maps a parameter's name to whether it decays.
    """

    type = "adamw"
    _lazy_mode = Option("lazy_mode")
    _weight_decay = Hyperparameter(DECAY)
    _lr_ratio = Function("lr_ratio")
    _apply_decay_param_fun = Function("apply_decay_param_fun")

    @builder
    def __init__(
        self,
        learning_rate: Rate = 0.001,
        beta1: Factor = 0.9,
        beta2: Factor = 0.999,
        epsilon: Factor = 1e-08,
        parameters: Parameters | None = None,
        weight_decay: Factor = 0.01,
        lr_ratio: Callable[[Variable], float] | None = None,
        apply_decay_param_fun: Callable[[str], bool] | None = None,
        grad_clip: ClipGradBase | None = None,
        lazy_mode: bool = False,
        multi_precision: bool = False,
        name: str | None = None,
        *,
        bias_correction: bool = True,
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
            decoupled_weight_decay=True,
            beta1=beta1,
            beta2=beta2,
            epsilon=epsilon,
        )
        self._options |= {"bias_correction": bool(bias_correction), "lazy_mode": bool(lazy_mode)}
        self._lr_ratio, self._apply_decay_param_fun = lr_ratio, apply_decay_param_fun

    def _update(self, parameter: Variable, values: Mapping[str, Factor]) -> Update:
        ratio = 1.0 if self._lr_ratio is None else as_float("lr_ratio", self._lr_ratio(parameter))
        decays = self._apply_decay_param_fun
        return self._moments_update(
            "adamw",
            parameter,
            values,
            coeff=values[DECAY],
            with_decay=decays is None or bool(decays(parameter.name)),
            lr_ratio=ratio,
            **self._adam_attrs(parameter),
        )


class Adamax(_AdamFamily):
    """Adam, with a fading maximum of the gradient's size in place of the root.

    The `variant` "paddle" adds epsilon inside that maximum, and "popart" after it.
    """

    _ACCUMULATORS = ("moment", "inf_norm")

    type = "adamax"

    @builder
    def __init__(
        self,
        learning_rate: Rate = 0.001,
        beta1: Factor = 0.9,
        beta2: Factor = 0.999,
        epsilon: Factor = 1e-08,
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
            beta1=beta1,
            beta2=beta2,
            epsilon=epsilon,
        )
        self._options |= {"variant": as_choice("variant", variant, ["paddle", "popart"])}

    def _update(self, parameter: Variable, values: Mapping[str, Factor]) -> Update:
        inside = self._options["variant"] == "paddle"
        return self._moments_update(
            "adamax", parameter, values, epsilon_inside=inside, weight_decay=values[DECAY]
        )


class Lamb(_AdamFamily):
    """AdamW, with each tensor's step scaled to the norm of its weight, up to `max_weight_norm`.

    As in Paddle, a parameter without decoupled decay gets plain Adam, unless `always_adapt` is set.
    """

    type = "lamb"
    always_adapt = Option("always_adapt")
    _lamb_weight_decay = Hyperparameter(DECAY)
    _exclude_from_weight_decay_fn = Function("exclude_from_weight_decay_fn")

    @builder
    def __init__(
        self,
        learning_rate: Rate = 0.001,
        lamb_weight_decay: Factor = 0.01,
        beta1: Factor = 0.9,
        beta2: Factor = 0.999,
        epsilon: Factor = 1e-06,
        parameters: Parameters | None = None,
        grad_clip: ClipGradBase | None = None,
        exclude_from_weight_decay_fn: Callable[[Variable], bool] | None = None,
        multi_precision: bool = False,
        always_adapt: bool = False,
        name: str | None = None,
        *,
        bias_correction: bool = True,
        max_weight_norm: Factor | None = None,
        decoupled_weight_decay: bool = True,
        variable: Collection[str] = (),
        accumulator_dtype: Dtypes = None,
    ) -> None:
        super().__init__(
            learning_rate,
            parameters,
            lamb_weight_decay,
            grad_clip,
            name,
            variable=variable,
            accumulator_dtype=accumulator_dtype,
            multi_precision=multi_precision,
            decoupled_weight_decay=decoupled_weight_decay,
            beta1=beta1,
            beta2=beta2,
            epsilon=epsilon,
            max_weight_norm=math.inf if max_weight_norm is None else max_weight_norm,
        )
        self._options |= {
            "bias_correction": bool(bias_correction),
            "always_adapt": bool(always_adapt),
        }
        self._exclude_from_weight_decay_fn = exclude_from_weight_decay_fn

    def _regularized(self, parameter: Variable, grad: Variable, decay: Factor) -> Regularized:
        excludes = self._exclude_from_weight_decay_fn
        is_excluded = excludes is not None and excludes(parameter)
        return super()._regularized(parameter, grad, 0.0 if is_excluded else decay)

    def _update(self, parameter: Variable, values: Mapping[str, Factor]) -> Update:
        own = {name: values[name] for name in (DECAY, "max_weight_norm")}
        options = {name: self._options[name] for name in ("bias_correction", "always_adapt")}
        return self._moments_update("lamb", parameter, values, **own, **options)
