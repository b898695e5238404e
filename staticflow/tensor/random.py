"""Functions that draw random numbers, anew in each run."""

from __future__ import annotations

from typing import Any

from numpy.typing import DTypeLike

from staticflow._engine.ops import as_dtype, dtype_code
from staticflow._engine.program import Variable, builder, default_main_program
from staticflow.tensor.arguments import (
    Number,
    Sizes,
    as_float,
    as_index_dtype,
    as_int,
    as_sizes,
    as_variable,
)
from staticflow.tensor.attributes import iinfo, sizes
from staticflow.tensor.building import constant, emit, method
from staticflow.tensor.creation import as_tensor, converted
from staticflow.tensor.elementwise import add, lerp
from staticflow.tensor.manipulation import broadcast_tensors


def _batch_size() -> Any:
    """Return what a first size of -1 stands for, as when it is copied from another shape."""
    for x in default_main_program().global_block().vars.values():
        if x.is_data and x.shape[:1] == (-1,):
            return sizes(x)[0]
    raise ValueError("a first size of -1 is that of the Program's inputs, and none has it open")


def _draw(op_type: str, shape: Sizes, dtype: int, name: str | None, **attrs: float) -> Variable:
    if isinstance(shape, list | tuple) and shape and isinstance(shape[0], int) and shape[0] == -1:
        shape = [_batch_size(), *shape[1:]]
    layout = {"shape": as_sizes("shape", shape, at_least=0), "dtype": dtype}
    return emit(op_type, {}, {**layout, "seed": 0, **attrs}, name)


@builder
def uniform(
    shape: Sizes,
    dtype: DTypeLike | None = None,
    min: Number = -1.0,
    max: Number = 1.0,
    seed: int = 0,
    name: str | None = None,
) -> Variable:
    """Draw from [min, max). A `seed` other than 0 gives the same numbers in every run."""
    if isinstance(min, Variable) or isinstance(max, Variable):
        low, high = (converted(as_tensor("a bound", x, dtype), as_dtype(dtype)) for x in (min, max))
        return constant(lerp(low, high, uniform(shape, dtype, 0, 1, seed), name))
    bounds = {"min": as_float("min", min), "max": as_float("max", max)}
    return _draw(
        "uniform_random", shape, dtype_code(dtype), name, seed=as_int("seed", seed), **bounds
    )


@builder
def rand(shape: Sizes, dtype: DTypeLike | None = None, name: str | None = None) -> Variable:
    """Draw from [0, 1)."""
    return uniform(shape, dtype, 0, 1, name=name)


@builder
def randn(shape: Sizes, dtype: DTypeLike | None = None, name: str | None = None) -> Variable:
    """Draw from the standard normal distribution."""
    return _draw("gaussian_random", shape, dtype_code(dtype), name, mean=0.0, std=1.0)


@builder
def standard_normal(
    shape: Sizes, dtype: DTypeLike | None = None, name: str | None = None
) -> Variable:
    """Draw from the normal distribution with mean 0 and deviation 1."""
    return randn(shape, dtype, name)


@builder
def normal(
    mean: Number = 0.0, std: Number = 1.0, shape: Sizes | None = None, name: str | None = None
) -> Variable:
    """Draw from normal distributions. If `mean` or `std` is a tensor, it gives the shape."""
    tensors = [x for x in (mean, std) if isinstance(x, Variable)]
    if tensors:
        dtype = tensors[0].dtype
        mean, std = broadcast_tensors(
            [converted(as_tensor("a moment", x, dtype), dtype) for x in (mean, std)]
        )
        return add(randn(sizes(mean), dtype) * std, mean, name)
    if shape is None:
        raise ValueError("give a shape, or a tensor for mean or std")
    moments = {"mean": as_float("mean", mean), "std": as_float("std", std)}
    return _draw("gaussian_random", shape, dtype_code(None), name, **moments)


@builder
def randint(
    low: int = 0,
    high: int | None = None,
    shape: Sizes = (1,),
    dtype: DTypeLike | None = None,
    name: str | None = None,
) -> Variable:
    """Draw integers from [low, high), or from [0, low). They are int64 by default."""
    low, high = (
        (0, as_int("low", low)) if high is None else (as_int("low", low), as_int("high", high))
    )
    dtype = "int64" if dtype is None else dtype
    code, limits = as_index_dtype(dtype), iinfo(dtype)
    if not limits.min <= low < high <= limits.max + 1:
        raise ValueError(f"[{low}, {high}) must be a range of {limits.dtype} that is not empty")
    return _draw("randint", shape, code, name, low=low, high=high)


@builder
def randint_like(
    x: Variable,
    low: int = 0,
    high: int | None = None,
    dtype: DTypeLike | None = None,
    name: str | None = None,
) -> Variable:
    """Draw integers in the shape, and by default the dtype, of `x`."""
    drawn = randint(low, high, sizes(as_variable(x)), name=name)
    return converted(drawn, x.dtype if dtype is None else dtype)


@builder
def randperm(n: int, dtype: DTypeLike = "int64", name: str | None = None) -> Variable:
    """Draw an order of the integers in [0, n)."""
    return emit("randperm", {}, {"n": as_int("n", n, at_least=1), "dtype": dtype_code(dtype)}, name)


@builder
def bernoulli(x: Variable, name: str | None = None) -> Variable:
    """Draw 1 with the probabilities in `x`, and otherwise 0."""
    return constant(emit("bernoulli", {"X": x}, name=name))


@method
def multinomial(
    x: Variable, num_samples: int = 1, replacement: bool = False, name: str | None = None
) -> Variable:
    """Draw classes in proportion to a vector of weights, or to each row of a matrix."""
    count = as_int("num_samples", num_samples, at_least=1)
    return emit(
        "multinomial", {"X": x}, {"num_samples": count, "replacement": bool(replacement)}, name
    )
