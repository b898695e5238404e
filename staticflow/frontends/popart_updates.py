"""PopART's optimizers, which are PopTorch's too, in terms of the engine's update ops.

The scope holds the state and the variable scalars under PopART's names, and in its compound forms,
so what a front end shows or replaces there is what the updates read.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from staticflow import tensor
from staticflow._engine.graph import FLOAT16, FLOAT32, FLOAT64, Array, DType, TensorType, wide
from staticflow._engine.ops import dtype_code
from staticflow._engine.ops.updates import tensor_slot
from staticflow._engine.program import Operator, Role, Variable, gradients, role_guard
from staticflow._engine.program.block import declare_variable
from staticflow._engine.program.operator import desc_of
from staticflow._engine.program.variable import type_of
from staticflow.nn.clip import ClipGradByGlobalNorm
from staticflow.tensor.building import emit
from staticflow.tensor.creation import converted, widened

Factor = float | Variable

LOSS_SCALING = "lossScaling_FLOAT"
ACCL, ACCL1, ACCL2, ACCL3, STEP = "Accl___", "Accl1___", "Accl2___", "Accl3___", "Step___"
"""With a weight's name, those of its state."""

_MOMENTUM_METHODS = "SGD1", "SGD2"
_ADAM_METHODS = "Adam", "AdaMax", "Lamb"
_LAST_STEPS = {"assign", "cast", "reduce_mean", "reduce_sum", "reshape2", "scale"}
_LAST_STEPS |= {f"elementwise_{name}" for name in ("add", "sub", "mul", "div")}
"""The ops that may lie between a loss op and the loss."""


class Setting(NamedTuple):
    value: float
    is_constant: bool

    def __str__(self) -> str:
        return f"{self.value:g}{' (const)' * self.is_constant}"


Settings = dict[str, Setting]


class Rule(NamedTuple):
    """What decides the ops of an update."""

    method: str
    """SGD1, whose accumulator is combined, SGD2, Adam, AdaMax, Lamb, or an AdaptiveMode's name."""
    sum_type: DType | None
    """Of the gradients' sum. Here and below, None is the weight's dtype."""
    state_types: tuple[DType | None, DType | None, DType | None]
    decouples: bool = False
    """Whether the decay bypasses the state. If not, it is an L2 penalty."""
    debiases: bool = True
    is_tensorflow: bool = False
    scales_state: bool = False
    """Whether Adam's moments are those of the gradient times the loss scale."""
    keeps_maximum: bool = False
    """Whether Adam divides by the largest second moment so far, as AMSGrad does."""


class Clip(NamedTuple):
    limit: float
    weights: Collection[str] | None = None
    """Those whose joint norm it limits, or None for all."""


class Translation(NamedTuple):
    """An optimizer, with its values for each weight."""

    rule: Rule
    settings: Mapping[str, Settings]
    """By weight, and then by PopART's name."""
    scaling: Setting
    clips: Sequence[Clip] = ()
    terms: int = 1
    """The number that the engine divides the sum of the gradients by, at the end."""

    def variable_scalars(self) -> dict[str, float]:
        """Return what the scope must hold for the updates to follow these values."""
        named = {LOSS_SCALING: self.scaling} | {
            _specific(name, weight): scalar
            for weight in self.settings
            for name, scalar in self.scalars(weight).items()
        }
        return {name: x.value for name, x in named.items() if not x.is_constant}

    def scalars(self, weight: str) -> Settings:
        """Return the numbers of a weight's update, in PopART's compound forms."""
        is_momentum = self.rule.method in _MOMENTUM_METHODS
        return (self._momentum_scalars if is_momentum else self._scalars)(self.settings[weight])

    def _momentum_scalars(self, given: Settings) -> Settings:
        rate, decay, stored = given["learningRate"], given["weightDecay"], given["velocityScaling"]
        kept = _compound(lambda d: 1 - d, given["dampening"])
        scaling = _compound(lambda s: s * self.terms, self.scaling)
        if given["momentum"] == Setting(0, True):
            return {
                "scaledLearningRate0": _compound(lambda r, k, s: r * k / s, rate, kept, scaling),
                "weightDecayScaleFactor0": _compound(
                    lambda r, k, d: 1 - r * k * d, rate, kept, decay
                ),
            }
        n = self.rule.method[-1]
        return {
            f"scaledLearningRate{n}": _compound(lambda r, v: r / v, rate, stored),
            f"scaledMomentum{n}": given["momentum"],
            "scaledWeightDecay1": _compound(lambda k, d, v: k * d * v, kept, decay, stored),
            f"dampeningScaleFactor{n}": _compound(lambda k, v, s: k * v / s, kept, stored, scaling),
        }

    def _scalars(self, given: Settings) -> Settings:
        family, unscaling = (
            "adam" if self.rule.method in _ADAM_METHODS else "adaptive",
            self.scaling,
        )
        if self.rule.scales_state:
            scaled = ["eps"] if self.rule.decouples else ["eps", "weightDecay"]
            given = given | {x: _compound(operator.mul, given[x], self.scaling) for x in scaled}
            unscaling = Setting(1, True)
        own = [name for name in ("alpha", "beta1", "beta2", "eps", "momentum") if name in given]
        return {
            **{x: given[x] for x in ("learningRate", "weightDecay", "maxWeightNorm") if x in given},
            **{family + name.title(): given[name] for name in own},
            f"{family}GradientScaling": _compound(lambda s: 1 / (s * self.terms), unscaling),
        }


def _specific(scalar: str, weight: str) -> str:
    return f"{scalar}___specific___{weight}"


def _compound(formula: Callable[..., float], *ingredients: Setting) -> Setting:
    value = formula(*(x.value for x in ingredients))
    return Setting(value, all(x.is_constant for x in ingredients))


class Appended(NamedTuple):
    gradients: dict[str, Variable]
    """Times the loss scale, for each weight or watched variable that the loss depends on."""
    state: dict[str, Array]
    """As it starts."""


def append_training(
    loss: Variable, optimizer: Translation, watched: Sequence[Variable] = ()
) -> Appended:
    """Append the backward pass, and update those of the optimizer's weights that it reaches."""
    weights = [x for name in optimizer.settings if not (x := loss.block.var(name)).stop_gradient]
    scaling, sources = _factor(loss, LOSS_SCALING, optimizer.scaling), [*weights, *watched]
    raw = _scaled_gradients(loss, sources, scaling) if sources and not loss.stop_gradient else {}

    state: dict[str, Array] = {}
    with role_guard(Role.OPTIMIZE):
        grads = {x.name: widened(raw[x.name]) for x in weights if x.name in raw}
        for clip in optimizer.clips:
            grads |= _clipped(grads, clip, scaling)
        for name, grad in grads.items():
            weight = loss.block.var(name)
            op = _Update(weight, optimizer, state).append(grad)
            if weight.dtype != FLOAT64:
                op._set_attr("summed_gradient", raw[name].name)
                op._set_attr("sum_dtype", dtype_code(optimizer.rule.sum_type or weight.dtype))
    return Appended(raw, state)


def _scaled_gradients(
    loss: Variable, sources: Sequence[Variable], scaling: Factor
) -> dict[str, Variable]:
    """The scale stays float32 until it has multiplied the gradient of a loss op."""
    twins: dict[str, Variable] = {}
    target = _wide_twin(loss, twins) if loss.dtype == FLOAT16 else loss
    with role_guard(Role.BACKWARD):
        seed = _as_variable(scaling, target) if _differs(scaling, 1) else None
        seed = tensor.expand_as(seed, target) if seed is not None and target.ndim else seed
    found = gradients(target, [twins.get(x.name, x) for x in sources], [seed])
    if target is not loss and any(grad is not None for grad in found):
        loss.block.ops[-1]._set_attr("loss", loss.name)  # Automatic scaling names its state so.
    with role_guard(Role.BACKWARD):
        pairs = zip(sources, found, strict=False)
        return {x.name: converted(grad, x.dtype) for x, grad in pairs if grad is not None}


def _wide_twin(x: Variable, twins: dict[str, Variable]) -> Variable:
    """Repeat in float32 the last steps to a float16 number, and note each result by its name."""
    op = x.op if x.dtype == FLOAT16 and type_of(x).size == 1 and not x.stop_gradient else None
    if x.name in twins:
        return twins[x.name]
    if op is None or op.type not in _LAST_STEPS:
        return widened(x)
    inputs = {slot: [x.block.var(name) for name in op.input(slot)] for slot in op.input_names}
    if any(y.persistable for each in inputs.values() for y in each):
        return widened(x)  # A buffer may have been written since.
    wide_inputs = {slot: [_wide_twin(y, twins) for y in each] for slot, each in inputs.items()}
    if op.type == "cast":
        twins[x.name] = converted(wide_inputs["X"][0], FLOAT32)
    else:
        twins[x.name] = emit(op.type, wide_inputs, desc_of(op).attrs)
    return twins[x.name]


def _clipped(grads: Mapping[str, Variable], clip: Clip, scaling: Factor) -> dict[str, Variable]:
    unscaled = [
        (grad.block.var(name), grad / _like(scaling, grad))
        for name, grad in grads.items()
        if clip.weights is None or name in clip.weights
    ]
    return {x.name: _times(grad, scaling) for x, grad in ClipGradByGlobalNorm(clip.limit)(unscaled)}


class _Update:
    """That of one weight. Its gradient comes times the loss scale, and divided by `terms`."""

    def __init__(self, weight: Variable, optimizer: Translation, state: dict[str, Array]) -> None:
        self._weight, self._rule, self._state = weight, optimizer.rule, state
        self._switches = {k for k, x in optimizer.settings[weight.name].items() if x.value}
        self._gain = -optimizer.terms if "maximize" in self._switches else optimizer.terms
        self._scalars = {
            name: _factor(weight, _specific(name, weight.name), scalar)
            for name, scalar in optimizer.scalars(weight.name).items()
        }

    def append(self, grad: Variable) -> Operator:
        if "scaledLearningRate0" in self._scalars:
            self._descent(grad)
        elif self._rule.method in _MOMENTUM_METHODS:
            self._momentum(grad)
        elif self._rule.method in _ADAM_METHODS:
            self._adam(*self._with_decay(self._scaled(grad, "adamGradientScaling")))
        else:
            self._adaptive(*self._with_decay(self._scaled(grad, "adaptiveGradientScaling")))
        return self._weight.block.ops[-1]

    def _descent(self, grad: Variable) -> None:
        step = self._scaled(grad, "scaledLearningRate0")
        self._emit("sgd", self._penalized(step, 1 - self._scalars["weightDecayScaleFactor0"]), 1)

    def _momentum(self, grad: Variable) -> None:
        n, scalars = self._rule.method[-1], self._scalars
        velocity = self._accumulator(ACCL if n == "1" else ACCL1)
        self._emit(
            "momentum",
            self._scaled(grad, f"dampeningScaleFactor{n}"),
            scalars[f"scaledLearningRate{n}"],
            {"Velocity": velocity, "Step": self._counter() if n == "1" else None},
            mu=scalars[f"scaledMomentum{n}"],
            regularization_coeff=scalars["scaledWeightDecay1"],
            use_nesterov="nesterov" in self._switches,
        )

    def _adam(self, grad: Variable, decay: Factor) -> None:
        rule, scalars = self._rule, self._scalars
        first, second = self._accumulator(ACCL1), self._accumulator(ACCL2)
        state = {"Step": self._counter() if rule.debiases else None, "Beta1Pow": self._unused(())}
        attrs: dict[str, Any] = {x: scalars[f"adam{x.title()}"] for x in ("beta1", "beta2")}
        if rule.method == "AdaMax":
            op_type = "adamax"
            state |= {"Moment": first, "InfNorm": second}
            attrs |= {"weight_decay": decay, "epsilon_inside": False}
        else:
            op_type = "lamb" if rule.method == "Lamb" else "adamw" if rule.decouples else "adam"
            state |= {"Moment1": first, "Moment2": second, "Beta2Pow": state["Beta1Pow"]}
            state["Moment2Max"] = self._accumulator(ACCL3) if rule.keeps_maximum else None
            attrs["bias_correction"] = rule.debiases
        if op_type == "lamb":
            cap = scalars["maxWeightNorm"]
            attrs |= {"weight_decay": decay, "max_weight_norm": cap, "always_adapt": True}
        elif op_type == "adamw":
            attrs |= {"coeff": decay, "with_decay": True}
        rate = scalars["learningRate"]
        self._emit(op_type, grad, rate, state, epsilon=scalars["adamEps"], **attrs)

    def _adaptive(self, grad: Variable, decay: Factor) -> None:
        method, scalars, is_tensorflow = self._rule.method, self._scalars, self._rule.is_tensorflow
        momentum, alpha = scalars["adaptiveMomentum"], scalars["adaptiveAlpha"]
        squares = self._accumulator(ACCL1, int(is_tensorflow))
        means = self._accumulator(ACCL2) if method in ("AdaDelta", "CenteredRMSProp") else None
        velocity = self._accumulator(ACCL3) if _differs(momentum, 0) else None
        attrs = {"epsilon": scalars["adaptiveEps"], "momentum": momentum, "weight_decay": decay}
        if method == "AdaGrad":
            op_type, state = "adagrad", {"Moment": squares, "Velocity": velocity}
        elif method == "AdaDelta":
            op_type, attrs["rho"] = "adadelta", alpha
            state = {"AvgSquaredGrad": squares, "AvgSquaredUpdate": means, "Velocity": velocity}
        else:
            op_type, unused = "rmsprop", self._unused(self._weight.shape)
            state = {"MeanSquare": squares, "MeanGrad": means, "Moment": velocity}
            state = {slot: unused if x is None else x for slot, x in state.items()}
            attrs |= {"decay": alpha, "centered": means is not None}
            attrs["epsilon_inside"] = is_tensorflow
            attrs["rate_early"] = is_tensorflow and velocity is not None
        self._emit(op_type, grad, scalars["learningRate"], state, **attrs)

    def _with_decay(self, grad: Variable) -> tuple[Variable, Factor]:
        """Return the gradient with any penalty, and the decay that is left to the op."""
        decay = self._scalars["weightDecay"]
        return (grad, decay) if self._rule.decouples else (self._penalized(grad, decay), 0.0)

    def _scaled(self, grad: Variable, scalar: str) -> Variable:
        return _times(grad, self._scalars[scalar] * self._gain)

    def _penalized(self, grad: Variable, decay: Factor) -> Variable:
        return grad + _times(widened(self._weight), decay) if _differs(decay, 0) else grad

    def _accumulator(self, prefix: str, start: int = 0) -> Variable:
        dtype = self._rule.state_types[{ACCL: 0, ACCL1: 0, ACCL2: 1, ACCL3: 2}[prefix]]
        number = np.array(start, dtype or self._weight.dtype)
        return self._declare(prefix, np.broadcast_to(number, self._weight.shape))

    def _counter(self) -> Variable:
        return self._declare(STEP, np.zeros((), FLOAT32))

    def _declare(self, prefix: str, start: Array) -> Variable:
        name = prefix + self._weight.name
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
