"""Initializers: each adds the op that gives a variable its first value to the startup program."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from staticflow._engine.eager.journal import note_op
from staticflow._engine.eager.state import initialise
from staticflow._engine.eager.tensor import Tensor
from staticflow._engine.graph import Shape, kind_of
from staticflow._engine.ops import dtype_code
from staticflow._engine.program import Block, Variable, builder, default_startup_program
from staticflow._engine.program.block import append_checked
from staticflow._engine.program.variable import type_of
from staticflow.tensor.arguments import as_choice, as_float, as_int, as_number
from staticflow.tensor.creation import array_attrs, fill_attrs

__all__ = [
    "Assign",
    "Constant",
    "Dirac",
    "KaimingNormal",
    "KaimingUniform",
    "Normal",
    "Orthogonal",
    "TruncatedNormal",
    "Uniform",
    "XavierNormal",
    "XavierUniform",
    "calculate_gain",
    "set_global_initializer",
]

_Op = tuple[str, dict[str, Any]]


class Initializer:
    @builder
    def __call__(self, param: Variable, block: Block | None = None) -> None:
        """Append the op that writes `param` to `block`, by default its own. Or set a Tensor."""
        op_type, attrs = self._op(param)
        if isinstance(param, Tensor):
            initialise(param, op_type, attrs)
            note_op(op_type, {}, attrs, None, {"Out": param}, [param])
        else:
            append_checked(block or param.block, op_type, {}, attrs, into={"Out": param})

    def _op(self, variable: Variable) -> _Op:
        """Return the type and the attributes of that op."""
        raise NotImplementedError


def _draw(op_type: str, variable: Variable, **distribution: float) -> _Op:
    program = default_startup_program() if isinstance(variable, Tensor) else variable.block.program
    return op_type, {
        "shape": list(variable.shape),
        "dtype": dtype_code(variable.dtype),
        "seed": program.random_seed,
        **distribution,
    }


class Constant(Initializer):
    """Fills a variable with `value`."""

    @builder
    def __init__(self, value: float = 0.0) -> None:
        self._value = as_number("value", value)

    def _op(self, variable: Variable) -> _Op:
        return "fill_constant", fill_attrs(variable.shape, self._value, variable.dtype)


class Assign(Initializer):
    """Starts from a copy of `value`, converted to the variable's dtype."""

    @builder
    def __init__(self, value: ArrayLike, name: str | None = None) -> None:
        self._value = np.array(value)
        if kind_of(self._value.dtype) not in "biuf":
            raise TypeError(f"value must be an array or a list of numbers, not {value!r}")

    def _op(self, variable: Variable) -> _Op:
        return "assign_value", array_attrs(self._value, variable.dtype)


class Uniform(Initializer):
    """Draws evenly between `low` and `high`."""

    @builder
    def __init__(self, low: float = -1.0, high: float = 1.0, name: str | None = None) -> None:
        self._low = as_float("low", low)
        self._high = as_float("high", high, low=self._low)

    def _op(self, variable: Variable) -> _Op:
        return _draw("uniform_random", variable, min=self._low, max=self._high)


class Normal(Initializer):
    """Draws from a normal distribution."""

    _op_type = "gaussian_random"

    @builder
    def __init__(self, mean: float = 0.0, std: float = 1.0, name: str | None = None) -> None:
        self._mean, self._std = as_float("mean", mean), as_float("std", std, low=0)

    def _op(self, variable: Variable) -> _Op:
        return _draw(self._op_type, variable, mean=self._mean, std=self._std)


class TruncatedNormal(Normal):
    """Draws from the part of a normal distribution that is within two `std` of the mean."""

    _op_type = "truncated_gaussian_random"


class _FanScaled(Initializer):
    """Draws around 0, with a variance that depends on how many connections a unit has."""

    _is_uniform: bool

    def _variance(self, fan_in: float, fan_out: float) -> float:
        raise NotImplementedError

    def _op(self, variable: Variable) -> _Op:
        variance = self._variance(*_fans(variable.shape))
        if self._is_uniform:
            return Uniform(-math.sqrt(3 * variance), math.sqrt(3 * variance))._op(variable)
        return Normal(0, math.sqrt(variance))._op(variable)


def _fans(shape: Shape) -> tuple[int, int]:
    """Matrices are [in, out], and filters [out, in, *taps]."""
    if len(shape) < 2:
        return math.prod(shape), math.prod(shape)
    taps = math.prod(shape[2:])
    return (shape[0], shape[1]) if len(shape) == 2 else (shape[1] * taps, shape[0] * taps)


def _given_fan(name: str, fan: float | None) -> float | None:
    return None if fan is None else as_float(name, fan, low=1)


class _Xavier(_FanScaled):
    @builder
    def __init__(
        self, fan_in: float | None = None, fan_out: float | None = None, name: str | None = None
    ) -> None:
        self._fan_in, self._fan_out = _given_fan("fan_in", fan_in), _given_fan("fan_out", fan_out)

    def _variance(self, fan_in: float, fan_out: float) -> float:
        return 2 / ((self._fan_in or fan_in) + (self._fan_out or fan_out))


class XavierNormal(_Xavier):
    """Normal, with variance 2 / (fan_in + fan_out)."""

    _is_uniform = False


class XavierUniform(_Xavier):
    """Uniform, with variance 2 / (fan_in + fan_out)."""

    _is_uniform = True


@builder
def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """Return the factor that makes up for an activation. `param` is the slope of "leaky_relu"."""
    convolutions = [f"conv{n}d{suffix}" for n in (1, 2, 3) for suffix in ("", "_transpose")]
    gains = dict.fromkeys(["linear", "sigmoid", *convolutions], 1.0) | {
        "relu": math.sqrt(2),
        "leaky_relu": math.sqrt(2 / (1 + as_float("param", 0.01 if param is None else param) ** 2)),
        "tanh": 5 / 3,
        "selu": 3 / 4,
    }
    return gains[as_choice("nonlinearity", nonlinearity, gains)]


class _Kaiming(_FanScaled):
    @builder
    def __init__(
        self, fan_in: float | None = None, negative_slope: float = 0.0, nonlinearity: str = "relu"
    ) -> None:
        self._gain = calculate_gain(nonlinearity, as_float("negative_slope", negative_slope))
        self._fan_in = _given_fan("fan_in", fan_in)

    def _variance(self, fan_in: float, fan_out: float) -> float:
        return self._gain**2 / (self._fan_in or fan_in)


class KaimingNormal(_Kaiming):
    """Normal, with variance gain² / fan_in, for the gain of `nonlinearity`."""

    _is_uniform = False


class KaimingUniform(_Kaiming):
    """Uniform, with variance gain² / fan_in, for the gain of `nonlinearity`."""

    _is_uniform = True


class Orthogonal(Initializer):
    """Draws orthogonal rows of length `gain`, or columns if they are fewer. Later axes flatten."""

    @builder
    def __init__(self, gain: float = 1.0, name: str | None = None) -> None:
        self._gain = as_float("gain", gain)

    def _op(self, variable: Variable) -> _Op:
        return _draw("orthogonal_random", variable, gain=self._gain)


class Dirac(Initializer):
    """Makes a convolution pass on its channels, within each of `groups`."""

    @builder
    def __init__(self, groups: int = 1, name: str | None = None) -> None:
        self._groups = as_int("groups", groups, at_least=1)

    def _op(self, variable: Variable) -> _Op:
        if variable.ndim < 3:
            raise ValueError(f"'{variable.name}' is {type_of(variable)}, so it is no filter")
        filters, channels, *taps = variable.shape
        if filters % self._groups:
            raise ValueError(f"{filters} filters do not divide into {self._groups} groups")
        value = np.zeros(variable.shape)
        identity = np.eye(filters // self._groups, channels)
        centre: tuple[Any, ...] = (..., *[n // 2 for n in taps])
        value[centre] = np.tile(identity, (self._groups, 1))
        return Assign(value)._op(variable)


_global_initializers: list[Initializer | None] = [None, None]


@builder
def set_global_initializer(
    weight_init: Initializer | None, bias_init: Initializer | None = None
) -> None:
    """Replace the defaults of all layers made from now on. None restores them."""
    for given in weight_init, bias_init:
        if not isinstance(given, Initializer | None):
            raise TypeError(f"expected one of nn.initializer's classes or None, not {given!r}")
    _global_initializers[:] = weight_init, bias_init


def op_of(initializer: Initializer, variable: Variable) -> _Op:
    return initializer._op(variable)


def global_initializer(is_bias: bool) -> Initializer | None:
    return _global_initializers[bool(is_bias)]
