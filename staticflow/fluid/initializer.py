"""Initializers, under a short and a long name each."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from staticflow._engine.program import Variable
from staticflow._engine.program.variable import type_of
from staticflow.nn import initializer as current
from staticflow.nn.initializer import Initializer, set_global_initializer
from staticflow.tensor.arguments import as_int, reject_unsupported
from staticflow.tensor.creation import array_attrs

__all__ = [
    "MSRA",
    "Bilinear",
    "BilinearInitializer",
    "Constant",
    "ConstantInitializer",
    "MSRAInitializer",
    "Normal",
    "NormalInitializer",
    "NumpyArrayInitializer",
    "TruncatedNormal",
    "TruncatedNormalInitializer",
    "Uniform",
    "UniformInitializer",
    "Xavier",
    "XavierInitializer",
    "init_on_cpu",
    "set_global_initializer",
]


class _Seeded(Initializer):
    """A `seed` other than 0 takes the place of the Program's."""

    _seed = 0

    def _op(self, variable: Variable) -> tuple[str, dict[str, Any]]:
        op_type, attrs = super()._op(variable)
        return op_type, attrs | {"seed": as_int("seed", self._seed or attrs["seed"])}


class Constant(current.Constant):
    """Fills a variable with `value`."""

    def __init__(self, value: float = 0.0, force_cpu: bool = False) -> None:
        super().__init__(value)


class NumpyArrayInitializer(current.Assign):
    """Starts from a copy of `value`, in the variable's dtype and shape."""

    def __init__(self, value: ArrayLike) -> None:
        super().__init__(value)

    def _op(self, variable: Variable) -> tuple[str, dict[str, Any]]:
        if self._value.size == type_of(variable).size:
            self._value = self._value.reshape(variable.shape)
        return super()._op(variable)


class Uniform(_Seeded, current.Uniform):
    """Draws evenly between `low` and `high`."""

    def __init__(
        self,
        low: float = -1.0,
        high: float = 1.0,
        seed: int = 0,
        diag_num: int = 0,
        diag_step: int = 0,
        diag_val: float = 1.0,
    ) -> None:
        reject_unsupported(diag_num=diag_num)
        super().__init__(low, high)
        self._seed = seed


class Normal(_Seeded, current.Normal):
    """Draws from a normal distribution around `loc`, with the deviation `scale`."""

    def __init__(self, loc: float = 0.0, scale: float = 1.0, seed: int = 0) -> None:
        super().__init__(loc, scale)
        self._seed = seed


class TruncatedNormal(Normal):
    """Draws from the part of a normal distribution that is within two `scale` of `loc`."""

    _op_type = "truncated_gaussian_random"


class Xavier(_Seeded, current.XavierUniform):
    """Uniform or normal, with variance 2 / (fan_in + fan_out)."""

    def __init__(
        self,
        uniform: bool = True,
        fan_in: float | None = None,
        fan_out: float | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__(fan_in, fan_out)
        self._is_uniform, self._seed = uniform, seed


class MSRA(_Seeded, current.KaimingUniform):
    """Uniform or normal, with variance 2 / fan_in."""

    def __init__(self, uniform: bool = True, fan_in: float | None = None, seed: int = 0) -> None:
        super().__init__(fan_in)
        self._is_uniform, self._seed = uniform, seed


class Bilinear(Initializer):
    """Makes a transposed convolution with square filters interpolate."""

    def _op(self, variable: Variable) -> tuple[str, dict[str, Any]]:
        if variable.ndim != 4 or variable.shape[2] != variable.shape[3]:
            raise ValueError(f"'{variable.name}' is {type_of(variable)}, so it is no square filter")
        size, half = variable.shape[3], (variable.shape[3] + 1) // 2
        places, centre = np.arange(size * size), (2 * half - 1 - half % 2) / (2 * half)
        # On Python 3, Paddle does not round the row down.
        rows, columns = (1 - abs(x / half - centre) for x in (places / size, places % size))
        taps = np.broadcast_to((rows * columns).reshape(size, size), variable.shape)
        return "assign_value", array_attrs(taps, variable.dtype)


def init_on_cpu() -> AbstractContextManager[None]:
    """A guard that changes nothing, since everything is on the CPU."""
    return nullcontext()


BilinearInitializer, ConstantInitializer, MSRAInitializer = Bilinear, Constant, MSRA
NormalInitializer, TruncatedNormalInitializer = Normal, TruncatedNormal
UniformInitializer, XavierInitializer = Uniform, Xavier
