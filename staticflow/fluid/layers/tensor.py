"""Functions that make, copy and convert tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from staticflow import tensor as T
from staticflow._engine.ops import dtype_code
from staticflow._engine.program import Variable, builder, default_main_program, on_failure
from staticflow._engine.program.block import enclosing_blocks, is_written, own_variable
from staticflow._engine.program.nesting import copy_into
from staticflow._engine.program.variable import is_tensor_array, set_type, type_of
from staticflow.fluid._conventions import layer, marked
from staticflow.nn import parameters
from staticflow.nn.functional.common import size_of
from staticflow.static.nn.control_flow import make_room
from staticflow.tensor import array, creation
from staticflow.tensor.arguments import (
    Ints,
    Number,
    Size,
    Sizes,
    as_float,
    as_int,
    as_ints,
    as_sizes,
    as_variable,
)
from staticflow.tensor.building import constant, emit, emit_all

__all__ = [
    "arange",
    "argmax",
    "argmin",
    "argsort",
    "assign",
    "cast",
    "concat",
    "create_global_var",
    "create_parameter",
    "create_tensor",
    "diag",
    "eye",
    "fill_constant",
    "fill_constant_batch_size_like",
    "full",
    "full_like",
    "gaussian_random",
    "gaussian_random_batch_size_like",
    "get_tensor_from_selected_rows",
    "linspace",
    "merge_selected_rows",
    "ones",
    "ones_like",
    "range",
    "reverse",
    "sampling_id",
    "tensor_array_to_tensor",
    "tril",
    "triu",
    "uniform_random",
    "uniform_random_batch_size_like",
    "zeros",
    "zeros_like",
]

cast = layer(T.cast)
create_parameter = layer(parameters.create_parameter)
create_global_var = layer(parameters.create_global_var)


def written(result: Variable, out: Variable | None) -> Variable:
    """Copy `result` to `out`, if given. Unless that is state or an input, its shape follows."""
    if out is None:
        return result
    block = default_main_program().current_block()
    own = own_variable(block, out, may_be_array=is_tensor_array(result))
    if not result.ndim and not is_tensor_array(result):
        result = T.reshape(result, [1])
    is_set = any(is_written(each, own.name) for each in enclosing_blocks(block))
    if not (own.ndim or is_set or own.is_data):  # `create_tensor` leaves its type to this write.
        old = type_of(own)
        set_type(own, type_of(result))
        on_failure(lambda: set_type(own, old))
    make_room(own, type_of(result))
    return copy_into(out, result)


@builder
def create_tensor(dtype: DTypeLike, name: str | None = None, persistable: bool = False) -> Variable:
    """Declare a variable that takes its shape from the first op that writes it."""
    block = default_main_program().current_block()
    return marked(block.create_var(name, dtype=dtype, persistable=persistable))


@layer
def assign(input: Variable | ArrayLike, output: Variable | None = None) -> Variable:
    """Copy a variable or an array to `output`, or to a new variable."""
    if isinstance(input, Variable) and output is not None:
        return written(input, output)
    return written(T.assign(input), output)


@layer
def merge_selected_rows(x: Variable, name: str | None = None) -> Variable:
    """Return a copy: the gradient of a sparse embedding is a plain tensor here."""
    return T.clone(x, name)


get_tensor_from_selected_rows = merge_selected_rows


@layer
def fill_constant(
    shape: Sizes,
    dtype: DTypeLike,
    value: Number | str,
    force_cpu: bool = False,
    out: Variable | None = None,
    name: str | None = None,
) -> Variable:
    """Return a tensor of `value`, or write it to `out`."""
    return constant(written(creation.fill_constant(shape, dtype, value, name=name), out))


@layer
def full(
    shape: Sizes,
    fill_value: Number,
    out: Variable | None = None,
    dtype: DTypeLike | None = None,
    device: str | None = None,
    stop_gradient: bool = True,
    name: str | None = None,
) -> Variable:
    """Return a tensor of `fill_value`."""
    result = fill_constant(shape, dtype or "float32", fill_value, out=out, name=name)
    result.stop_gradient = stop_gradient
    return result


@layer
def full_like(
    input: Variable,
    fill_value: Number,
    out: Variable | None = None,
    dtype: DTypeLike | None = None,
    device: str | None = None,
    stop_gradient: bool = True,
    name: str | None = None,
) -> Variable:
    """Return a tensor of `fill_value` in the shape of `input`, by default in float32."""
    result = written(T.full_like(input, fill_value, dtype or "float32", name), out)
    result.stop_gradient = stop_gradient
    return result


@layer
def zeros(
    shape: Sizes, dtype: DTypeLike, force_cpu: bool = False, name: str | None = None
) -> Variable:
    """Return a tensor of zeros."""
    return T.zeros(shape, dtype, name)


@layer
def ones(
    shape: Sizes, dtype: DTypeLike, force_cpu: bool = False, name: str | None = None
) -> Variable:
    """Return a tensor of ones."""
    return T.ones(shape, dtype, name)


@layer
def zeros_like(x: Variable, out: Variable | None = None) -> Variable:
    """Return zeros in the shape of `x`."""
    return written(T.zeros_like(x), out)


@layer
def ones_like(x: Variable, out: Variable | None = None) -> Variable:
    """Return ones in the shape of `x`."""
    return written(T.ones_like(x), out)


def _like_batch(input: Variable, shape: Sequence[int], source: int, target: int) -> list[Size]:
    sizes: list[Size] = [*as_ints("shape", shape)]
    sizes[target] = size_of(input, source)
    return sizes


@layer
def fill_constant_batch_size_like(
    input: Variable,
    shape: Sequence[int],
    dtype: DTypeLike,
    value: float,
    input_dim_idx: int = 0,
    output_dim_idx: int = 0,
    force_cpu: bool = False,
) -> Variable:
    """Return a tensor of `value`, one of whose sizes is taken from `input`."""
    return T.full(_like_batch(input, shape, input_dim_idx, output_dim_idx), value, dtype)


@layer
def uniform_random(
    shape: Sizes,
    dtype: DTypeLike = "float32",
    min: float = -1.0,
    max: float = 1.0,
    seed: int = 0,
    name: str | None = None,
) -> Variable:
    """Draw from [min, max). A `seed` other than 0 gives the same numbers in every run."""
    return T.uniform(shape, dtype, min, max, seed, name)


@layer
def gaussian_random(
    shape: Sizes,
    mean: float = 0.0,
    std: float = 1.0,
    seed: int = 0,
    dtype: DTypeLike = "float32",
    name: str | None = None,
) -> Variable:
    """Draw from a normal distribution."""
    attrs: dict[str, Any] = {"mean": as_float("mean", mean), "std": as_float("std", std, 0)}
    attrs |= {"shape": as_sizes("shape", shape, 0), "dtype": dtype_code(dtype)}
    return emit("gaussian_random", {}, attrs | {"seed": as_int("seed", seed)}, name)


@layer
def uniform_random_batch_size_like(
    input: Variable,
    shape: Sequence[int],
    dtype: DTypeLike = "float32",
    input_dim_idx: int = 0,
    output_dim_idx: int = 0,
    min: float = -1.0,
    max: float = 1.0,
    seed: int = 0,
) -> Variable:
    """Do `uniform_random`, with one size taken from `input`."""
    sizes = _like_batch(input, shape, input_dim_idx, output_dim_idx)
    return uniform_random(sizes, dtype, min, max, seed)


@layer
def gaussian_random_batch_size_like(
    input: Variable,
    shape: Sequence[int],
    input_dim_idx: int = 0,
    output_dim_idx: int = 0,
    mean: float = 0.0,
    std: float = 1.0,
    seed: int = 0,
    dtype: DTypeLike = "float32",
) -> Variable:
    """Do `gaussian_random`, with one size taken from `input`."""
    sizes = _like_batch(input, shape, input_dim_idx, output_dim_idx)
    return gaussian_random(sizes, mean, std, seed, dtype)


@layer
def sampling_id(
    x: Variable, min: float = 0.0, max: float = 1.0, seed: int = 0, dtype: DTypeLike = "float32"
) -> Variable:
    """Draw a column for each row of probabilities, and return its number as a float."""
    drawn = uniform_random([size_of(x, 0), 1], x.dtype, min, max, seed)
    passed = T.sum(T.cast(T.cumsum(x, 1) <= drawn, x.dtype), 1)
    return T.cast(T.clip(passed, max=x.shape[1] - 1), dtype)


@layer
def range(
    start: Number, end: Number, step: Number, dtype: DTypeLike, name: str | None = None
) -> Variable:
    """Count from `start` up to, but without, `end`."""
    return T.arange(start, end, step, dtype, name)


@layer
def arange(
    start: Number,
    end: Number,
    step: Number = 1,
    dtype: DTypeLike | None = None,
    name: str | None = None,
) -> Variable:
    """Do `range`, by default in float32."""
    return range(start, end, step, dtype or "float32", name)


linspace = layer(T.linspace)


@layer
def eye(
    num_rows: int,
    num_columns: int | None = None,
    batch_shape: Sequence[int] | None = None,
    dtype: DTypeLike = "float32",
    name: str | None = None,
) -> Variable:
    """Return an identity matrix, or a batch of them."""
    matrix = T.eye(num_rows, num_columns, dtype, name)
    return matrix if batch_shape is None else T.tile(matrix, [*batch_shape, 1, 1])


@layer
def diag(diagonal: Variable | np.ndarray[Any, Any]) -> Variable:
    """Return the square matrix with this diagonal."""
    return constant(T.diag(T.assign(diagonal)))


@layer
def tril(input: Variable, diagonal: int = 0, name: str | None = None) -> Variable:
    """Zero what lies above a diagonal."""
    return T.tril(input, diagonal, name)


@layer
def triu(input: Variable, diagonal: int = 0, name: str | None = None) -> Variable:
    """Zero what lies below a diagonal."""
    return T.triu(input, diagonal, name)


@layer
def concat(
    input: Variable | Sequence[Variable], axis: Size = 0, name: str | None = None
) -> Variable:
    """Join tensors, or the items of an array, along `axis`."""
    is_lone = isinstance(input, Variable) and not is_tensor_array(input)
    return T.concat([as_variable(input)] if is_lone else input, axis, name)


@layer
def tensor_array_to_tensor(
    input: Variable, axis: int = 1, name: str | None = None, use_stack: bool = False
) -> tuple[Variable, Variable]:
    """Return an array's items concatenated or stacked, and the size that each takes."""
    return array.tensor_array_to_tensor(input, axis, use_stack, name)


@layer
def reverse(x: Variable, axis: Ints) -> Variable:
    """Reverse the order along some axes."""
    return T.flip(x, axis)


@builder
def argmax(x: Variable, axis: int = 0) -> Variable:
    """Return the position of the first maximum along `axis`."""
    return marked(T.argmax(x, axis))


@builder
def argmin(x: Variable, axis: int = 0) -> Variable:
    """Return the position of the first minimum along `axis`."""
    return marked(T.argmin(x, axis))


@layer
def argsort(
    input: Variable, axis: int = -1, descending: bool = False, name: str | None = None
) -> tuple[Variable, Variable]:
    """Return the sorted values, which have no gradient, and where each came from."""
    attrs = {"axis": as_int("axis", axis), "descending": bool(descending)}
    values, positions = emit_all("argsort", {"X": input}, attrs, name)
    return constant(values), positions
