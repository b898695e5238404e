"""Layers that make their own parameters, and dropout."""

from __future__ import annotations

from collections.abc import Sequence

from numpy.typing import DTypeLike

from staticflow import static
from staticflow import tensor as T
from staticflow._engine.program import Variable, default_main_program, names
from staticflow.base import input as older
from staticflow.fluid._conventions import NO_PARAMETER_SERVERS, layer, without_last_one
from staticflow.nn import functional as F
from staticflow.nn.functional.windows import is_channels_last
from staticflow.nn.initializer import Normal
from staticflow.nn.parameters import AttrLike, ParamAttr, make_parameter
from staticflow.tensor.arguments import as_choice, as_float, as_int, as_variable
from staticflow.tensor.building import constant, emit
from staticflow.tensor.elementwise import activate

__all__ = [
    "add_position_encoding",
    "affine_channel",
    "batch_norm",
    "bilinear_tensor_product",
    "conv2d",
    "conv2d_transpose",
    "conv3d",
    "conv3d_transpose",
    "data_norm",
    "dropout",
    "embedding",
    "fc",
    "group_norm",
    "instance_norm",
    "label_smooth",
    "layer_norm",
    "lrn",
    "one_hot",
    "py_func",
    "spectral_norm",
]

conv2d, conv2d_transpose = layer(static.nn.conv2d), layer(static.nn.conv2d_transpose)
conv3d, conv3d_transpose = layer(static.nn.conv3d), layer(static.nn.conv3d_transpose)
batch_norm, layer_norm = layer(static.nn.batch_norm), layer(static.nn.layer_norm)
group_norm, data_norm = layer(static.nn.group_norm), layer(static.nn.data_norm)
py_func, bilinear_tensor_product = layer(static.py_func), layer(static.nn.bilinear_tensor_product)


@layer
def fc(
    input: Variable | Sequence[Variable],
    size: int,
    num_flatten_dims: int = 1,
    param_attr: AttrLike | list[AttrLike] = None,
    bias_attr: AttrLike = None,
    act: str | None = None,
    name: str | None = None,
) -> Variable:
    """Map all axes after the first `num_flatten_dims` to `size` features."""
    if isinstance(param_attr, list) and len(param_attr) == 1:
        param_attr = param_attr[0]
    return static.nn.fc(input, size, num_flatten_dims, param_attr, bias_attr, act, name)


@layer
def embedding(
    input: Variable,
    size: Sequence[int],
    is_sparse: bool = False,
    is_distributed: bool = False,
    padding_idx: int | None = None,
    param_attr: AttrLike = None,
    dtype: DTypeLike = "float32",
) -> Variable:
    """Look up ids in a new table. Its rows replace the last axis of `input`, whose size is 1."""
    if is_distributed:
        raise NotImplementedError(f"is_distributed is not supported: {NO_PARAMETER_SERVERS}")
    ids = without_last_one(input)
    return static.nn.embedding(ids, size, is_sparse, False, padding_idx, param_attr, dtype)


@layer
def one_hot(input: Variable, depth: int, allow_out_of_range: bool = False) -> Variable:
    """Replace the last axis of `input`, whose size is 1, by `depth` floats."""
    return older.one_hot(without_last_one(input), depth, allow_out_of_range)


@layer
def label_smooth(
    label: Variable,
    prior_dist: Variable | None = None,
    epsilon: float = 0.1,
    dtype: DTypeLike = "float32",
    name: str | None = None,
) -> Variable:
    """Mix a share `epsilon` of a prior, or of the uniform distribution, into one-hot labels."""
    return constant(F.label_smooth(label, prior_dist, epsilon, name))


@layer
def dropout(
    x: Variable,
    dropout_prob: float,
    is_test: bool | None = False,
    seed: int | None = None,
    name: str | None = None,
    dropout_implementation: str = "downgrade_in_infer",
) -> Variable:
    """Zero elements at random. By default a test, and not training, makes up for that."""
    choices = "downgrade_in_infer", "upscale_in_train"
    attrs = {
        "dropout_prob": as_float("dropout_prob", dropout_prob, 0, 1),
        "is_test": bool(is_test),
        "dropout_implementation": as_choice("the implementation", dropout_implementation, choices),
        "seed": as_int("seed", seed or default_main_program().random_seed),
    }
    return emit("dropout", {"X": x}, attrs, name)


@layer
def instance_norm(
    input: Variable,
    epsilon: float = 1e-05,
    param_attr: AttrLike = None,
    bias_attr: AttrLike = None,
    name: str | None = None,
) -> Variable:
    """Standardise each channel of each sample, with a new scale and bias."""
    attrs = [True if attr is None else attr for attr in (param_attr, bias_attr)]
    return static.nn.instance_norm(input, epsilon, attrs[0], attrs[1], name)


@layer
def lrn(
    input: Variable,
    n: int = 5,
    k: float = 1.0,
    alpha: float = 0.0001,
    beta: float = 0.75,
    name: str | None = None,
    data_format: str = "NCHW",
) -> Variable:
    """Divide by `(k + alpha * the sum of squares of n channels) ** beta`."""
    attrs = {"n": as_int("n", n, 1), "k": float(k), "alpha": float(alpha), "beta": float(beta)}
    layout = as_choice("data_format", data_format, ("NCHW", "NHWC"))
    return emit("lrn", {"X": input}, {**attrs, "data_format": layout}, name)


@layer
def spectral_norm(
    weight: Variable,
    dim: int = 0,
    power_iters: int = 1,
    eps: float = 1e-12,
    name: str | None = None,
) -> Variable:
    """Divide by an estimate of the largest singular value, which starts from two fixed vectors."""
    name, rows = name or names.generate("spectral_norm"), as_variable(weight).shape[dim]
    matrix = T.reshape(T.moveaxis(weight, dim, 0), [rows, -1])
    start = ParamAttr(initializer=Normal(), trainable=False)
    u: Variable = make_parameter(name, [rows], weight.dtype, start)
    v: Variable = make_parameter(name, matrix.shape[1:], weight.dtype, start)
    for _ in range(as_int("power_iters", power_iters, 0)):
        v = T.matmul(matrix, u, transpose_x=True)
        v = v / (T.sqrt(T.sum(v * v)) + eps)
        u = T.matmul(matrix, v)
        u = u / (T.sqrt(T.sum(u * u)) + eps)
    return T.divide(weight, T.sum(T.matmul(matrix, v.detach()) * u.detach()), name)


@layer
def affine_channel(
    x: Variable,
    scale: Variable | None = None,
    bias: Variable | None = None,
    data_layout: str = "NCHW",
    name: str | None = None,
    act: str | None = None,
) -> Variable:
    """Scale and shift each channel."""
    attrs = {"axis": -1 if is_channels_last(data_layout) else 1}
    scaled = emit("elementwise_mul", {"X": x, "Y": scale}, attrs, name)
    return activate(emit("elementwise_add", {"X": scaled, "Y": bias}, attrs, name), act, name)


@layer
def add_position_encoding(
    input: Variable, alpha: float, beta: float, name: str | None = None
) -> Variable:
    """Return `alpha * input + beta *` the sines and cosines of each step's position."""
    attrs = {"alpha": as_float("alpha", alpha), "beta": as_float("beta", beta)}
    return emit("add_position_encoding", {"X": input}, attrs, name)
