"""Mathematical functions of each element."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import staticflow._engine.graph as g
from staticflow._engine.graph import Array, TensorType, Value
from staticflow._engine.graph.primitives import special
from staticflow._engine.ops.dtypes import require_float
from staticflow._engine.ops.registry import Fed, op


def is_nan(x: Value) -> Value:
    return g.not_equal(x, x)


def is_infinite(x: Value) -> Value:
    return g.equal(g.absolute(x), math.inf) if x.type.is_float else g.full(x.shape, False, g.BOOL)


def is_finite(x: Value) -> Value:
    return g.absolute(x) < math.inf if x.type.is_float else g.full(x.shape, True, g.BOOL)


def _also_of_integers(function: Callable[[Value], Value]) -> Callable[[Value], Value]:
    return lambda x: function(g.cast(x, g.FLOAT32) if x.dtype.kind == "i" else x)


op("abs")(g.absolute)
op("sqrt")(g.sqrt)
op("rsqrt")(lambda x: 1 / g.sqrt(x))
op("square")(lambda x: x * x)
op("reciprocal")(lambda x: 1 / require_float(x))
op("exp")(_also_of_integers(g.exp))
op("expm1")(_also_of_integers(g.expm1))
op("log")(_also_of_integers(g.log))
op("log1p")(_also_of_integers(g.log1p))
op("log2")(_also_of_integers(special.Log2()))
op("log10")(_also_of_integers(special.Log10()))
op("sin")(g.sin)
op("cos")(g.cos)
op("tan")(special.Tan())
op("asin")(special.Asin())
op("acos")(special.Acos())
op("atan")(special.Atan())
op("sinh")(special.Sinh())
op("cosh")(special.Cosh())
op("tanh")(g.tanh)
op("asinh")(special.Asinh())
op("acosh")(special.Acosh())
op("atanh")(special.Atanh())
op("erf")(g.erf)
op("floor")(g.floor)
op("ceil")(g.ceil)
op("trunc")(lambda x: g.trunc(x) if x.type.is_float else x)
op("sign")(lambda x: g.where(is_nan(x), g.stop_gradient(x), g.sign(x)))
op("isnan_v2")(is_nan)
op("isinf_v2")(is_infinite)
op("isfinite_v2")(is_finite)


@op("round")
def round_half_away(x: Value) -> Value:
    whole = g.trunc(x)
    return g.where(g.absolute(x - whole) >= 0.5, whole + g.sign(x), whole)


@op("atan2", "X1 X2")
def atan2(y: Value, x: Value) -> Value:
    if y.dtype == x.dtype and not y.type.is_float:
        y, x = g.cast(y, g.FLOAT64), g.cast(x, g.FLOAT64)
    return special.Atan2().of(y, x)


@op("stanh")
def scaled_tanh(x: Value, *, scale_a: Fed, scale_b: Fed) -> Value:
    return g.tanh(require_float(x) * scale_a) * scale_b


@op("logit")
def logit(x: Value, *, eps: float = 0) -> Value:
    if eps:
        x = g.where(x < eps, eps, g.where(x > 1 - eps, 1 - eps, x))
    return g.log(require_float(x) / (1 - x))


@dataclass(frozen=True)
class SpecialFunction(g.HostFunction):
    """A function of scipy.special, whose last argument is the tensor."""

    name: Literal["erfinv", "gammaln", "polygamma"]
    leading: tuple[int, ...] = ()

    def result_types(self, x: TensorType) -> list[TensorType]:
        return [x]

    def compute(self, x: Array) -> list[Array]:
        import scipy.special

        return [getattr(scipy.special, self.name)(*self.leading, x).astype(x.dtype)]

    def with_slope(self, x: Value, slope: Callable[[Value, Value], Value]) -> Value:
        """Apply it. `slope(x, result)` is its derivative."""
        results = g.host_call(self, require_float(x))
        return g.custom_gradient(results, [x], lambda dy, y, x: [dy[0] * slope(x, y[0])])[0]


@op("erfinv")
def erfinv(x: Value) -> Value:
    scale = math.sqrt(math.pi) / 2
    return SpecialFunction("erfinv").with_slope(x, lambda x, y: g.exp(y * y) * scale)


@op("digamma")
@op("polygamma", "x", "out")
def polygamma(x: Value, *, n: int = 0) -> Value:
    return SpecialFunction("polygamma", (n,)).with_slope(x, lambda x, y: polygamma(x, n=n + 1))


@op("lgamma")
def lgamma(x: Value) -> Value:
    return SpecialFunction("gammaln").with_slope(x, lambda x, y: polygamma(x))
