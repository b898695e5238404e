"""Normalization, dropout and other random ops."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from staticflow import tensor
from staticflow._engine.graph import FLOAT32, DType, normalize_axis
from staticflow._engine.ops import dtype_code
from staticflow._engine.program import Parameter, Variable
from staticflow.frontends.onnx.constants import known, required
from staticflow.frontends.onnx.files import dtype_of
from staticflow.frontends.onnx.registry import Node, rule
from staticflow.frontends.onnx.rules.reductions import mean, total
from staticflow.frontends.onnx.sizes import Size, only, padded, size, sizes, sliced
from staticflow.tensor.building import emit, emit_all
from staticflow.tensor.creation import converted, widened


def _like(x: Variable, *others: Variable) -> list[Variable]:
    """The engine's norms take vectors of x's dtype, or of float32 for 16 bits."""
    return [
        y if y.dtype == FLOAT32 and x.dtype.itemsize == 2 else converted(y, x.dtype) for y in others
    ]


def moments(x: Variable, axes: list[int], keep: bool) -> tuple[Variable, Variable]:
    x = widened(x)
    return mean(x, axes, keep), mean(tensor.square(x - mean(x, axes, True)), axes, keep)


@rule("BatchNormalization")
def batch_norm(
    x: Variable,
    scale: Variable,
    bias: Variable,
    running_mean: Variable,
    running_variance: Variable,
    *,
    epsilon: float = 1e-5,
    is_test: int = 0,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
    node: Node,
) -> tuple[Variable, ...]:
    """Before opset 14, more than one output asks for the statistics of the batch."""
    trains = bool(training_mode) if node.version >= 14 else node.outputs > 1 and not is_test
    statistics = {"Mean": running_mean, "Variance": running_variance}
    weights = {f"{k}Out": v for k, v in statistics.items() if isinstance(v, Parameter)}
    for weight in weights.values():
        weight.trainable, weight.stop_gradient = False, True
    samples = x if spatial and x.ndim > 1 else tensor.reshape(x, [size(x, 0), -1])
    vectors = _like(x, scale, bias, *statistics.values())
    inputs = {"X": samples, **dict(zip(["Scale", "Bias", *statistics], vectors, strict=True))}
    attrs = {"epsilon": epsilon, "momentum": momentum, "is_test": not trains}
    into = weights if trains and node.training else None
    y, *updated = emit_all("batch_norm", inputs, attrs, into=into)
    y = y if samples is x else tensor.reshape(y, sizes(x))
    if node.outputs == 1:
        return (y,)
    saved = moments(samples, [0, *range(2, samples.ndim)], False)
    return y, *[converted(each, running_mean.dtype) for each in (*updated, *saved)]


@rule("InstanceNormalization")
def instance_norm(
    x: Variable, scale: Variable, bias: Variable, *, epsilon: float = 1e-5
) -> Variable:
    return emit("instance_norm", {"X": x, "Scale": scale, "Bias": bias}, {"epsilon": epsilon})


@rule("GroupNormalization")
def group_norm(
    x: Variable,
    scale: Variable,
    bias: Variable,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    node: Node,
) -> Variable:
    if node.version < 21:  # It had one scale and one bias for each group.
        shape = [num_groups, size(x, 1) // num_groups]
        scale, bias = (tensor.flatten(tensor.expand(y.unsqueeze(1), shape)) for y in (scale, bias))
    attrs = {"groups": num_groups, "epsilon": epsilon}
    return emit("group_norm", {"X": x, "Scale": scale, "Bias": bias}, attrs)


@rule("LayerNormalization")
def layer_norm(
    x: Variable,
    scale: Variable,
    bias: Variable | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    node: Node,
) -> tuple[Variable, ...]:
    first = normalize_axis(axis, x.ndim)
    attrs = {"begin_norm_axis": first, "epsilon": epsilon}
    if all(y is None or y.shape == x.shape[first:] for y in (scale, bias)):
        y = emit("layer_norm", {"X": x, "Scale": scale, "Bias": bias}, attrs)
    else:
        y = emit("layer_norm", {"X": x}, attrs) * scale
        y = y if bias is None else y + bias
    if node.outputs == 1:
        return (y,)
    centre, variance = moments(x, list(range(first, x.ndim)), True)
    return y, *[
        converted(z, dtype_of(stash_type)) for z in (centre, tensor.rsqrt(variance + epsilon))
    ]


@rule("MeanVarianceNormalization")
def standardize(x: Variable, *, axes: Sequence[int] = (0, 2, 3), epsilon: float = 1e-9) -> Variable:
    centre, variance = moments(x, list(axes), True)
    return converted((widened(x) - centre) / (tensor.sqrt(variance) + epsilon), x.dtype)


@rule("LpNormalization")
def unit_length(x: Variable, *, axis: int = -1, p: int = 2) -> Variable:
    powers = total(tensor.abs(widened(x)) ** p, [axis], True)
    return converted(widened(x) / tensor.where(powers == 0, 1, powers) ** (1 / p), x.dtype)


@rule("LRN")
def local_response_norm(
    x: Variable, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Variable:
    squares = padded(
        tensor.square(widened(x)), [((size - 1) // 2, size // 2), *[(0, 0)] * (x.ndim - 2)]
    )
    near = [sliced(squares, {1: (i, i + sizes(x)[1])}) for i in range(size)]
    return converted(
        x / (functools.reduce(tensor.add, near) * (alpha / size) + bias) ** beta, x.dtype
    )


def _seeded(seed: float | None) -> dict[str, int]:
    """A node's seed fixes what it draws. To the engine, 0 means no seed."""
    return {} if seed is None else {"seed": hash(seed) % (2**31 - 1) + 1}


def uniform(
    shape: Sequence[Size], dtype: DType, low: float, high: float, seed: float | None
) -> Variable:
    attrs = {"shape": list(shape), "dtype": dtype_code(dtype), "min": low, "max": high}
    return emit("uniform_random", {}, attrs | _seeded(seed))


def _normal(
    shape: Sequence[Size], dtype: DType, mean: float, std: float, seed: float | None
) -> Variable:
    attrs = {"shape": list(shape), "dtype": dtype_code(dtype), "mean": mean, "std": std}
    return emit("gaussian_random", {}, attrs | _seeded(seed))


def _dtype(code: int, like: Variable) -> DType:
    return dtype_of(code) if code else like.dtype


@rule("RandomUniform")
def random_uniform(
    *,
    shape: Sequence[int],
    dtype: int = 1,
    low: float = 0.0,
    high: float = 1.0,
    seed: float | None = None,
) -> Variable:
    return uniform(shape, dtype_of(dtype), low, high, seed)


@rule("RandomUniformLike")
def random_uniform_like(
    x: Variable, *, dtype: int = 0, low: float = 0.0, high: float = 1.0, seed: float | None = None
) -> Variable:
    return uniform(sizes(x), _dtype(dtype, x), low, high, seed)


@rule("RandomNormal")
def random_normal(
    *,
    shape: Sequence[int],
    dtype: int = 1,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
) -> Variable:
    return _normal(shape, dtype_of(dtype), mean, scale, seed)


@rule("RandomNormalLike")
def random_normal_like(
    x: Variable, *, dtype: int = 0, mean: float = 0.0, scale: float = 1.0, seed: float | None = None
) -> Variable:
    return _normal(sizes(x), _dtype(dtype, x), mean, scale, seed)


@rule("Bernoulli")
def bernoulli(x: Variable, *, dtype: int = 0, seed: float | None = None) -> Variable:
    return converted(uniform(sizes(x), FLOAT32, 0.0, 1.0, seed) < x, _dtype(dtype, x))


@rule("Multinomial")
def multinomial(
    x: Variable, *, dtype: int = 6, sample_size: int = 1, seed: float | None = None
) -> Variable:
    attrs = {"num_samples": sample_size, "replacement": True} | _seeded(seed)
    return converted(emit("multinomial", {"X": emit("softmax", {"X": x})}, attrs), dtype_of(dtype))


def checked_ratio(ratio: float) -> None:
    if not 0 <= ratio < 1:
        raise ValueError(f"a dropout ratio must be in [0, 1), not {ratio:g}")


@rule("Dropout")
def dropout(
    x: Variable,
    ratio: Variable | float | None = None,
    training_mode: Variable | None = None,
    *,
    is_test: int = 0,
    seed: int | None = None,
    node: Node,
) -> tuple[Variable, Variable]:
    """Before opset 12, the runtime decides whether it drops."""
    if isinstance(ratio, float):
        checked_ratio(ratio)
    if node.version < 12:
        drops = node.training and not is_test
    else:
        drops = training_mode is not None and bool(required("training_mode", training_mode))
    mask_dtype = x.dtype if node.version < 10 else "bool"
    if not drops:
        return x, tensor.full_like(x, 1, mask_dtype)
    p = 0.5 if ratio is None else ratio
    p = only(p) if isinstance(p, Variable) and known(p) is not None else p
    attrs = {"is_test": False, "dropout_implementation": "upscale_in_train", **_seeded(seed)}
    attrs["dropout_prob"] = 0.5 if isinstance(p, Variable) else p
    inputs = {"DropoutProb": p} if isinstance(p, Variable) else {}
    if node.outputs == 1:
        return emit("dropout", {"X": x, **inputs}, attrs), x
    factors = emit("dropout", {"X": tensor.full_like(x, 1), **inputs}, attrs)
    return x * factors, converted(factors != 0, mask_dtype)
