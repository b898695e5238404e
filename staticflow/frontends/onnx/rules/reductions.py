"""Ops that combine the elements along some axes, and matrix products."""

from __future__ import annotations

from collections.abc import Callable

from staticflow import tensor
from staticflow._engine.graph import FLOAT16, FLOAT64, INT64, normalize_axis
from staticflow._engine.ops import dtype_code
from staticflow._engine.program import Variable
from staticflow._engine.program.variable import type_of
from staticflow._engine.strategy.numerics import LARGEST_FLOAT16
from staticflow.frontends.onnx.registry import Node, rule
from staticflow.frontends.onnx.rules.elementwise import unary
from staticflow.frontends.onnx.rules.shapes import flatten
from staticflow.frontends.onnx.sizes import (
    Ints,
    counting,
    integers,
    padded,
    product,
    size,
    sizes,
)
from staticflow.tensor.building import emit
from staticflow.tensor.creation import converted, widened

AlongAxis = Callable[[Variable, int], Variable]
Reduce = Callable[[Variable, list[int], bool], Variable]
"""(x, axes, whether they stay) -> the result. Over no axes, nothing is combined."""


def _reducing(op_type: str) -> Reduce:
    return lambda x, axes, keep: unary(op_type, x, dim=axes, keep_dim=keep) if axes else x


total, largest = _reducing("reduce_sum"), _reducing("reduce_amax")


def mean(x: Variable, axes: list[int], keep: bool) -> Variable:
    if type_of(x).is_float:
        return _reducing("reduce_mean")(x, axes, keep)
    count = product(size(x, axis) for axis in axes)
    wide = converted(x, INT64) if x.dtype.itemsize < INT64.itemsize else x
    sums = total(wide, axes, keep)
    return converted(tensor.divide(sums, tensor.full([], count, wide.dtype)), x.dtype)


def _in_floats(reduce: Reduce) -> Reduce:
    def apply(x: Variable, axes: list[int], keep: bool) -> Variable:
        floats = widened(x) if type_of(x).is_float else converted(x, FLOAT64)
        return converted(reduce(floats, axes, keep), x.dtype)

    return apply


def _extremum(name: str) -> Reduce:
    """Ties share the gradient."""
    return lambda x, *rest: _reducing(f"reduce_{'a' * type_of(x).is_float}{name}")(x, *rest)


def _below_peak(x: Variable, axes: list[int]) -> tuple[Variable, Variable]:
    """Return the maximum, and how far the log of the sum of the exponentials exceeds it.

    The maximum's own term, 1, stays out of the sum, where it would drown small ones.
    """
    peak = _reducing("reduce_max")(x, axes, True).detach()
    peak = tensor.where(tensor.isfinite(peak), peak, 0)
    is_peak = converted(x == peak, x.dtype)
    rest = total(tensor.exp(x - peak) - is_peak, axes, True) + (total(is_peak, axes, True) - 1)
    return peak, tensor.log1p(rest)


def _log_sum_exp(x: Variable, axes: list[int], keep: bool) -> Variable:
    y = tensor.add(*_below_peak(x, axes))
    return y if keep or not axes else tensor.squeeze(y, axes)


def log_softmax(x: Variable, axis: int) -> Variable:
    peak, excess = _below_peak(widened(x), [axis])
    return converted(widened(x) - peak - excess, x.dtype)


@rule("Log")
def log(x: Variable) -> Variable:
    """Exporters spell out the log of a sum of exponentials, which is more exact in one piece."""
    if (summing := x.op) and summing.type == "reduce_sum":
        terms = x.block._var_recursive(summing.input("X")[0])
        if (raising := terms.op) and raising.type == "exp":
            exponents = terms.block._var_recursive(raising.input("X")[0])
            return _in_floats(_log_sum_exp)(
                exponents, summing.attr("dim"), summing.attr("keep_dim")
            )
    return tensor.log(x)


def _euclidean(x: Variable, axes: list[int], keep: bool) -> Variable:
    return unary("frobenius_norm", x, dim=axes, keep_dim=keep) if axes else tensor.abs(x)


def _reduction(op_type: str, reduce: Reduce) -> None:
    @rule(op_type)
    def apply(
        x: Variable, axes: Ints | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Variable:
        named = [] if axes is None else integers("the axes", axes)
        chosen = named or ([] if noop_with_empty_axes else list(range(x.ndim)))
        return reduce(x, chosen, bool(keepdims))


_reduction("ReduceSum", total)
_reduction("ReduceMean", mean)
_reduction("ReduceMax", _extremum("max"))
_reduction("ReduceMin", _extremum("min"))
_reduction("ReduceProd", _reducing("reduce_prod"))
_reduction("ReduceL1", lambda x, *rest: total(tensor.abs(x), *rest))
_reduction("ReduceL2", _in_floats(_euclidean))
_reduction("ReduceSumSquare", lambda x, *rest: total(x * x, *rest))
_reduction("ReduceLogSum", _in_floats(lambda x, *rest: tensor.log(total(x, *rest))))
_reduction("ReduceLogSumExp", _in_floats(_log_sum_exp))


def _arg_extremum(op_type: str) -> Callable[..., Variable]:
    def apply(
        x: Variable, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
    ) -> Variable:
        searched = tensor.flip(x, axis) if select_last_index else x
        found = unary(
            op_type, searched, axis=axis, keepdims=bool(keepdims), dtype=dtype_code(INT64)
        )
        return size(x, axis) - 1 - found if select_last_index else found

    return apply


arg_max = rule("ArgMax")(_arg_extremum("arg_max"))
arg_min = rule("ArgMin")(_arg_extremum("arg_min"))


def _hardmax(x: Variable, axis: int) -> Variable:
    return converted(arg_max(x, axis=axis) == counting(size(x, axis), axis, x.ndim), x.dtype)


def _along_axis(op_type: str, function: AlongAxis, newer: AlongAxis | None = None) -> None:
    @rule(op_type)
    def apply(x: Variable, *, axis: int | None = None, node: Node) -> Variable:
        """Before opset 13, all the axes from `axis` on count as one."""
        if node.version >= 13:
            return (newer or function)(x, -1 if axis is None else axis)
        first = normalize_axis(min(1, x.ndim - 1) if axis is None else axis, x.ndim)
        if first == x.ndim - 1:
            return function(x, -1)
        return tensor.reshape(function(flatten(x, axis=first), -1), sizes(x))


def _softmax(x: Variable, axis: int) -> Variable:
    return unary("softmax", x, axis=axis)


def _softmax_by_steps(x: Variable, axis: int) -> Variable:
    """From opset 13 on, each step rounds to float16. That is kept to as long as the sum fits."""
    if x.dtype != FLOAT16 or not 0 < x.shape[normalize_axis(axis, x.ndim)] <= LARGEST_FLOAT16:
        return _softmax(x, axis)
    powers = tensor.exp(x - tensor.max(x, axis, keepdim=True).detach())
    return powers / total(powers, [axis], True)


_along_axis("Softmax", _softmax, _softmax_by_steps)
_along_axis("LogSoftmax", log_softmax)
_along_axis("Hardmax", _hardmax)


@rule("CumSum")
def running_sum(x: Variable, axis: Variable, *, exclusive: int = 0, reverse: int = 0) -> Variable:
    (along,) = integers("the axis", axis)
    return unary("cumsum", x, axis=along, exclusive=bool(exclusive), reverse=bool(reverse))


@rule("CumProd")
def running_product(
    x: Variable, axis: Variable, *, exclusive: int = 0, reverse: int = 0
) -> Variable:
    along = normalize_axis(integers("the axis", axis)[0], x.ndim)
    x = tensor.flip(x, along) if reverse else x
    if exclusive:
        x = padded(x, [(1, -1), *[(0, 0)] * (x.ndim - 1 - along)], 1)
    products = unary("cumprod", x, dim=along)
    return tensor.flip(products, along) if reverse else products


rule("LogCumSumExp")(lambda x, *, axis=0: unary("logcumsumexp", x, axis=axis))
rule("Det")(lambda x: emit("determinant", {"Input": x}))
rule("Einsum")(lambda *xs, equation: emit("einsum", {"Operands": list(xs)}, {"equation": equation}))
rule("MatMul")(lambda a, b: tensor.matmul(a, b))


@rule("Gemm")
def gemm(
    a: Variable,
    b: Variable,
    c: Variable | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    broadcast: int = 0,
) -> Variable:
    if b.ndim != 2:
        raise ValueError(f"the second operand must be a matrix, not shape {list(b.shape)}")
    product = tensor.matmul(a, b, bool(transA), bool(transB))
    return converted(scaled_sum(product, c, alpha, beta), a.dtype)


def scaled_sum(y: Variable, c: Variable | None, alpha: float, beta: float) -> Variable:
    y = y if alpha == 1 else y * alpha
    return y if c is None or not beta else y + (c if beta == 1 else c * beta)
