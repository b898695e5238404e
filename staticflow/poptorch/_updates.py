"""Appends a recipe's backward pass and updates, in terms of the engine's update ops.

The scope holds the state and the variable scalars under PopART's names, and in its compound forms,
so what `state_dict()` shows and `load_state_dict` replaces is what the updates read.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from staticflow import tensor
from staticflow._engine.graph import FLOAT32, FLOAT64, Array, TensorType, wide
from staticflow._engine.ops import dtype_code
from staticflow._engine.ops.updates import tensor_slot
from staticflow._engine.program import Operator, Role, Variable, gradients, role_guard
from staticflow._engine.program.block import declare_variable
from staticflow.nn.clip import ClipGradByGlobalNorm
from staticflow.poptorch._errors import Error
from staticflow.poptorch._recipes import Recipe, Setting, Settings
from staticflow.tensor.building import emit
from staticflow.tensor.creation import converted, widened

Factor = float | Variable

LOSS_SCALING = "lossScaling_FLOAT"


class Layout(NamedTuple):
    """What a compiled program fixes about its optimizer, besides the recipe's constants."""

    groups: Mapping[str, int]
    """For each weight that is trained."""
    terms: int
    """The number that the engine divides the sum of the gradients by, at the end."""

    def variable_scalars(self, recipe: Recipe) -> dict[str, float]:
        by_group = [_scalars(recipe, group, self.terms) for group in recipe.groups]
        named = {LOSS_SCALING: recipe.overall["lossScaling"]} | {
            _specific(name, weight): scalar
            for weight, group in self.groups.items()
            for name, scalar in by_group[group].items()
        }
        return {name: x.value for name, x in named.items() if not x.is_constant}


def _specific(scalar: str, weight: str) -> str:
    return f"{scalar}___specific___{weight}"


def _scalars(recipe: Recipe, group: Settings, terms: int) -> Settings:
    def compound(formula: Callable[..., float], *ingredients: Setting) -> Setting:
        value = formula(*(x.value for x in ingredients))
        return Setting(value, all(x.is_constant for x in ingredients))

    kind, scaling = recipe.form.kind, recipe.overall["lossScaling"]
    rate, decay = group["learningRate"], group["weightDecay"]
    if not kind.startswith("SGD"):
        family = "adaptive" if kind.startswith("RMSPROP") else "adam"
        own = {name for name in ("beta1", "beta2", "alpha", "momentum", "eps") if name in group}
        return {
            **{x: group[x] for x in ("learningRate", "weightDecay", "maxWeightNorm") if x in group},
            **{family + name.title(): group[name] for name in sorted(own)},
            f"{family}GradientScaling": compound(lambda s: 1 / (s * terms), scaling),
        }
    kept, stored = compound(lambda d: 1 - d, group["dampening"]), group["velocityScaling"]
    if group["momentum"] == Setting(0, True):
        return {
            "scaledLearningRate0": compound(
                lambda r, k, s: r * k / (s * terms), rate, kept, scaling
            ),
            "weightDecayScaleFactor0": compound(lambda r, k, d: 1 - r * k * d, rate, kept, decay),
        }
    n = kind[-1]
    return {
        f"scaledLearningRate{n}": compound(lambda r, v: r / v, rate, stored),
        f"scaledMomentum{n}": group["momentum"],
        "scaledWeightDecay1": compound(lambda k, d, v: k * d * v, kept, decay, stored),
        f"dampeningScaleFactor{n}": compound(
            lambda k, v, s: k * v / (s * terms), kept, stored, scaling
        ),
    }


def append_training(
    loss: Variable, groups: Mapping[str, int], recipe: Recipe, terms: int
) -> tuple[Layout, dict[str, Array]]:
    """Train those of these weights that the loss depends on. Also return the initial state."""
    weights = [x for name in groups if not (x := loss.block.var(name)).stop_gradient]
    scaling = _factor(loss, LOSS_SCALING, recipe.overall["lossScaling"])
    with role_guard(Role.BACKWARD):
        seed = _as_variable(scaling, loss) if _differs(scaling, 1) else None
    grads = gradients(loss, weights, [seed]) if weights and not loss.stop_gradient else []
    pairs = [
        (weight, grad) for weight, grad in zip(weights, grads, strict=False) if grad is not None
    ]
    if not pairs:
        raise Error(
            "the loss depends on none of the optimizer's parameters that require a gradient"
        )

    state: dict[str, Array] = {}
    with role_guard(Role.OPTIMIZE):
        clipped = [(weight, widened(grad)) for weight, grad in pairs]
        if (limit := recipe.form.max_grad_norm) is not None:
            unscaled = [(weight, grad / _like(scaling, grad)) for weight, grad in clipped]
            clipped = [
                (x, _times(grad, scaling)) for x, grad in ClipGradByGlobalNorm(limit)(unscaled)
            ]
        for (weight, raw), (_, grad) in zip(pairs, clipped, strict=True):
            update = _Update(weight, recipe, recipe.groups[groups[weight.name]], terms, state)
            op = update.append(grad)
            if weight.dtype != FLOAT64:
                op._set_attr("summed_gradient", raw.name)
                op._set_attr("sum_dtype", dtype_code(recipe.form.accum_type))
    return Layout({weight.name: groups[weight.name] for weight, _ in pairs}, terms), state


class _Update:
    """That of one weight. Its gradient comes times the loss scale, and divided by `terms`."""

    def __init__(
        self, weight: Variable, recipe: Recipe, group: Settings, terms: int, state: dict[str, Array]
    ) -> None:
        self._weight, self._form, self._group, self._state = weight, recipe.form, group, state
        self._gain = -terms if group["maximize"].value else terms
        self._scalars = {
            name: _factor(weight, _specific(name, weight.name), scalar)
            for name, scalar in _scalars(recipe, group, terms).items()
        }

    def append(self, grad: Variable) -> Operator:
        if "scaledLearningRate0" in self._scalars:
            self._descent(grad)
        elif self._form.kind.startswith("SGD"):
            self._momentum(grad)
        elif self._form.kind.startswith("RMSPROP"):
            self._rmsprop(grad)
        else:
            self._adam(grad)
        return self._weight.block.ops[-1]

    def _descent(self, grad: Variable) -> None:
        step = self._scaled(grad, "scaledLearningRate0")
        self._emit("sgd", self._penalized(step, 1 - self._scalars["weightDecayScaleFactor0"]), 1)

    def _momentum(self, grad: Variable) -> None:
        n, scalars = self._form.kind[-1], self._scalars
        velocity = self._accumulator("Accl" if n == "1" else "Accl1", self._form.first_order_type)
        self._emit(
            "momentum",
            self._scaled(grad, f"dampeningScaleFactor{n}"),
            scalars[f"scaledLearningRate{n}"],
            {"Velocity": velocity, "Step": self._counter() if n == "1" else None},
            mu=scalars[f"scaledMomentum{n}"],
            regularization_coeff=scalars["scaledWeightDecay1"],
            use_nesterov=bool(self._group["nesterov"].value),
        )

    def _adam(self, grad: Variable) -> None:
        kind, scalars, decay = self._form.kind, self._scalars, self._scalars["weightDecay"]
        grad, debiases = self._scaled(grad, "adamGradientScaling"), "NO_BIAS" not in kind
        if kind == "ADAM":
            op_type, grad, own = "adam", self._penalized(grad, decay), dict[str, Any]()
        elif kind.startswith("ADAMW"):
            op_type, own = "adamw", {"coeff": decay, "with_decay": True}
        else:
            cap = scalars["maxWeightNorm"]
            op_type, own = "lamb", {"weight_decay": decay, "max_weight_norm": cap}
            own["always_adapt"] = True
        state = {
            "Moment1": self._accumulator("Accl1", self._form.first_order_type),
            "Moment2": self._accumulator("Accl2", self._form.second_order_type),
            "Step": self._counter() if debiases else None,
            **dict.fromkeys(["Beta1Pow", "Beta2Pow"], self._unused(())),
        }
        self._emit(
            op_type,
            grad,
            scalars["learningRate"],
            state,
            beta1=scalars["adamBeta1"],
            beta2=scalars["adamBeta2"],
            epsilon=scalars["adamEps"],
            bias_correction=debiases,
            **own,
        )

    def _rmsprop(self, grad: Variable) -> None:
        form, scalars, unused = self._form, self._scalars, self._unused(self._weight.shape)
        is_centered, is_tensorflow = "CENTERED" in form.kind, form.kind.endswith("_TF")
        has_momentum = _differs(scalars["adaptiveMomentum"], 0)
        state = {
            "MeanSquare": self._accumulator("Accl1", form.first_order_type, int(is_tensorflow)),
            "MeanGrad": self._accumulator("Accl2", form.second_order_type)
            if is_centered
            else unused,
            "Moment": self._accumulator("Accl3", self._weight.dtype) if has_momentum else unused,
        }
        self._emit(
            "rmsprop",
            self._penalized(self._scaled(grad, "adaptiveGradientScaling"), scalars["weightDecay"]),
            scalars["learningRate"],
            state,
            decay=scalars["adaptiveAlpha"],
            epsilon=scalars["adaptiveEps"],
            momentum=scalars["adaptiveMomentum"],
            centered=is_centered,
            epsilon_inside=is_tensorflow,
            rate_early=is_tensorflow and has_momentum,
        )

    def _scaled(self, grad: Variable, scalar: str) -> Variable:
        return _times(grad, self._scalars[scalar] * self._gain)

    def _penalized(self, grad: Variable, decay: Factor) -> Variable:
        return grad + _times(widened(self._weight), decay) if _differs(decay, 0) else grad

    def _accumulator(self, prefix: str, dtype: Any, start: int = 0) -> Variable:
        return self._declare(prefix, np.broadcast_to(np.array(start, dtype), self._weight.shape))

    def _counter(self) -> Variable:
        return self._declare("Step", np.zeros((), FLOAT32))

    def _declare(self, prefix: str, start: Array) -> Variable:
        name = f"{prefix}___{self._weight.name}"
        self._state[name] = start
        return _persistable(self._weight, name, TensorType(start.shape, start.dtype))

    def _unused(self, shape: Sequence[int]) -> Variable:
        """Fill a slot that the op needs and this variant never reads."""
        return tensor.zeros(shape, FLOAT32)

    def _emit(
        self,
        op_type: str,
        grad: Variable,
        rate: Factor,
        state: Mapping[str, Variable | None] | None = None,
        **attrs: Any,
    ) -> None:
        state = {"Param": self._weight, **(state or {})}
        factors = {tensor_slot(name): x for name, x in attrs.items() if isinstance(x, Variable)}
        emit(
            op_type,
            {**state, **factors, "Grad": grad, "LearningRate": _as_variable(rate, grad)},
            {name: x for name, x in attrs.items() if not isinstance(x, Variable)},
            into={f"{k}Out": x for k, x in state.items() if x is not None and x.persistable},
        )


def _persistable(neighbour: Variable, name: str, type: TensorType) -> Variable:
    block = neighbour.block
    return declare_variable(
        block, Variable(block, name, type, persistable=True, stop_gradient=True)
    )


def _factor(neighbour: Variable, name: str, setting: Setting) -> Factor:
    if setting.is_constant:
        return setting.value
    return _persistable(neighbour, name, TensorType((), FLOAT32))


def _differs(factor: Factor, number: float) -> bool:
    return isinstance(factor, Variable) or factor != number


def _like(factor: Factor, x: Variable) -> Factor:
    return converted(factor, x.dtype) if isinstance(factor, Variable) else factor


def _as_variable(factor: Factor, like: Variable) -> Variable:
    given = factor if isinstance(factor, Variable) else tensor.full((), factor, wide(like.dtype))
    return converted(given, like.dtype)


def _times(x: Variable, factor: Factor) -> Variable:
    return x * _like(factor, x) if _differs(factor, 1) else x
