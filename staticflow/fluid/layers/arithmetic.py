"""Arithmetic, products, reductions and logic."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from staticflow import tensor as T
from staticflow._engine.ops import dtype_code
from staticflow._engine.program import Variable, names
from staticflow._engine.program.variable import type_of
from staticflow.fluid._conventions import (
    layer,
    named_layer,
    truncated_quotient,
    truncated_remainder,
)
from staticflow.fluid.layers.tensor import written
from staticflow.tensor.arguments import Ints, Number, as_float, as_int, as_variable
from staticflow.tensor.building import emit
from staticflow.tensor.creation import converted
from staticflow.tensor.elementwise import activate
from staticflow.tensor.reduction import reduce

__all__ = [
    "addmm",
    "allclose",
    "bmm",
    "clip",
    "clip_by_norm",
    "cos_sim",
    "dist",
    "dot",
    "elementwise_add",
    "elementwise_div",
    "elementwise_floordiv",
    "elementwise_max",
    "elementwise_min",
    "elementwise_mod",
    "elementwise_mul",
    "elementwise_pow",
    "elementwise_sub",
    "equal",
    "greater_equal",
    "greater_than",
    "has_inf",
    "has_nan",
    "isfinite",
    "l2_normalize",
    "less_equal",
    "less_than",
    "log1p",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "logsumexp",
    "matmul",
    "mean",
    "mul",
    "not_equal",
    "reduce_all",
    "reduce_any",
    "reduce_max",
    "reduce_mean",
    "reduce_min",
    "reduce_prod",
    "reduce_sum",
    "scale",
    "sum",
    "sums",
]

scale, bmm, dot, dist = layer(T.scale), layer(T.bmm), layer(T.dot), layer(T.dist)
logical_and, logical_or = layer(T.logical_and), layer(T.logical_or)
logical_xor, logical_not = layer(T.logical_xor), layer(T.logical_not)

_TRUNCATING = {"floordiv": truncated_quotient, "mod": truncated_remainder}


def _trimmed(x: Variable, room: int) -> Variable:
    """Drop the trailing sizes of 1 that do not fit into so many axes."""
    spare = range(room, x.ndim)
    return T.squeeze(x, spare) if spare and all(x.shape[i] == 1 for i in spare) else x


def _elementwise(operation: str) -> Callable[..., Variable]:
    def apply(
        x: Variable, y: Variable, axis: int = -1, act: str | None = None, name: str | None = None
    ) -> Variable:
        if type_of(as_variable(x)).is_float and type_of(as_variable(y)).is_float:
            y = converted(y, x.dtype)
        rank = max(x.ndim, as_variable(y).ndim)
        if as_int("axis", axis) > 0:
            x, y = (
                (x, _trimmed(y, rank - axis)) if x.ndim == rank else (_trimmed(x, rank - axis), y)
            )
        if operation not in _TRUNCATING:
            result = emit(f"elementwise_{operation}", {"X": x, "Y": y}, {"axis": axis}, name)
        else:
            if axis != -1:
                x, y = (_with_trailing_ones(v, rank - axis) if v.ndim < rank else v for v in (x, y))
            result = _TRUNCATING[operation](x, y)
        return activate(result, act, name)

    doc = f"Apply {operation} to pairs of elements. The operand of lower rank starts at `axis`."
    return named_layer(f"elementwise_{operation}", doc, apply)


def _with_trailing_ones(x: Variable, rank: int) -> Variable:
    return T.unsqueeze(x, range(x.ndim, rank)) if x.ndim < rank else x


elementwise_add, elementwise_sub, elementwise_mul = map(_elementwise, ["add", "sub", "mul"])
elementwise_div, elementwise_floordiv = map(_elementwise, ["div", "floordiv"])
elementwise_mod, elementwise_pow = map(_elementwise, ["mod", "pow"])
elementwise_max, elementwise_min = map(_elementwise, ["max", "min"])


def _comparison(op_type: str) -> Callable[..., Variable]:
    def compare(
        x: Variable, y: Variable, cond: Variable | None = None, name: str | None = None
    ) -> Variable:
        return written(emit(op_type, {"X": x, "Y": y}, {"axis": -1}, name), cond)

    return named_layer(op_type, f"Do `paddle.{op_type}`, into `cond` if that is given.", compare)


equal, not_equal, less_equal = map(_comparison, ["equal", "not_equal", "less_equal"])
greater_than, greater_equal = map(_comparison, ["greater_than", "greater_equal"])


@layer
def less_than(
    x: Variable,
    y: Variable,
    force_cpu: bool | None = None,
    cond: Variable | None = None,
    name: str | None = None,
) -> Variable:
    """Do `paddle.less_than`, into `cond` if that is given."""
    return written(T.less_than(x, y, name), cond)


def _reduction(operation: str) -> Callable[..., Variable]:
    def apply(
        input: Variable, dim: Ints | None = None, keep_dim: bool = False, name: str | None = None
    ) -> Variable:
        dtype = {"out_dtype": dtype_code(as_variable(input).dtype)} if operation == "sum" else {}
        return reduce(f"reduce_{operation}", input, dim, keep_dim, name, **dtype)

    doc = f"Take the {operation} along the axes `dim`, or along all."
    return named_layer(f"reduce_{operation}", doc, apply)


reduce_sum, reduce_mean, reduce_prod = map(_reduction, ["sum", "mean", "prod"])
reduce_max, reduce_min, reduce_all, reduce_any = map(_reduction, ["max", "min", "all", "any"])


@layer
def mean(x: Variable, name: str | None = None) -> Variable:
    """Return the mean of all elements."""
    return T.reshape(T.mean(x), [1], name or names.generate("mean"))


@layer
def logsumexp(
    x: Variable,
    dim: Ints | None = None,
    keepdim: bool = False,
    out: Variable | None = None,
    name: str | None = None,
) -> Variable:
    """Return the log of the sum of exponentials along the axes `dim`, or along all."""
    return written(T.logsumexp(x, dim, keepdim, name), out)


@layer
def log1p(x: Variable, out: Variable | None = None, name: str | None = None) -> Variable:
    """Return `log(1 + x)`."""
    return written(T.log1p(x, name), out)


@layer
def sum(x: Variable | Sequence[Variable]) -> Variable:
    """Add a list of tensors."""
    return T.add_n(x)


@layer
def sums(input: Variable | Sequence[Variable], out: Variable | None = None) -> Variable:
    """Add a list of tensors, into `out` if that is given."""
    return written(T.add_n(input), out)


@layer
def matmul(
    x: Variable,
    y: Variable,
    transpose_x: bool = False,
    transpose_y: bool = False,
    alpha: float = 1.0,
    name: str | None = None,
) -> Variable:
    """Return `alpha` times the matrix product."""
    product = T.matmul(x, y, transpose_x, transpose_y, name)
    return product if alpha == 1 else T.scale(product, alpha, name=name)


@layer
def mul(
    x: Variable,
    y: Variable,
    x_num_col_dims: int = 1,
    y_num_col_dims: int = 1,
    name: str | None = None,
) -> Variable:
    """Multiply two tensors as matrices, whose rows span so many of their first axes."""
    cuts = {"x_num_col_dims": x_num_col_dims, "y_num_col_dims": y_num_col_dims}
    return emit("mul", {"X": x, "Y": y}, {k: as_int(k, v, 1) for k, v in cuts.items()}, name)


@layer
def addmm(
    input: Variable,
    x: Variable,
    y: Variable,
    alpha: float = 1.0,
    beta: float = 1.0,
    name: str | None = None,
) -> Variable:
    """Return `beta * input + alpha * x @ y`."""
    return T.addmm(input, x, y, beta, alpha, name)


@layer
def cos_sim(X: Variable, Y: Variable) -> Variable:
    """Return the cosine between the rows of `X` and those of `Y`, or its only one, as [N, 1]."""
    return emit("cos_sim", {"X": X, "Y": Y})


@layer
def l2_normalize(
    x: Variable, axis: int, epsilon: float = 1e-12, name: str | None = None
) -> Variable:
    """Divide by `sqrt(sum(x * x) + epsilon)` along `axis`."""
    squares = T.sum(T.square(x), axis if as_variable(x).ndim > 1 else 0, keepdim=True)
    return T.divide(x, T.sqrt(squares + as_float("epsilon", epsilon)), name)


@layer
def clip(x: Variable, min: Number, max: Number, name: str | None = None) -> Variable:
    """Keep every element within [min, max]."""
    return T.clip(x, min, max, name)


@layer
def clip_by_norm(x: Variable, max_norm: float, name: str | None = None) -> Variable:
    """Scale the tensor down to a norm of at most `max_norm`."""
    return emit("clip_by_norm", {"X": x}, {"max_norm": as_float("max_norm", max_norm, 0)}, name)


@layer
def allclose(
    input: Variable,
    other: Variable,
    rtol: float = 1e-05,
    atol: float = 1e-08,
    equal_nan: bool = False,
    name: str | None = None,
) -> Variable:
    """Return whether all elements agree within the tolerances."""
    return T.allclose(input, other, rtol, atol, equal_nan, name)


@layer
def isfinite(x: Variable) -> Variable:
    """Return whether all elements are finite."""
    return T.all(T.isfinite(x))


@layer
def has_inf(x: Variable) -> Variable:
    """Return whether any element is infinite."""
    return T.any(T.isinf(x))


@layer
def has_nan(x: Variable) -> Variable:
    """Return whether any element is NaN."""
    return T.any(T.isnan(x))
