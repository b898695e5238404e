"""Dense layers, embeddings, encodings of labels and dropout."""

from __future__ import annotations

from typing import Any

from staticflow._engine.eager.tensor import Tensor
from staticflow._engine.program import Variable, builder, default_main_program
from staticflow._engine.program.mode import result_stem
from staticflow.nn.functional.windows import Space
from staticflow.tensor import add, einsum, matmul, shape
from staticflow.tensor.arguments import (
    Ints,
    Size,
    as_choice,
    as_float,
    as_int,
    as_ints,
    as_size,
    as_variable,
)
from staticflow.tensor.building import emit

__all__ = [
    "alpha_dropout",
    "bilinear",
    "dropout",
    "dropout2d",
    "dropout3d",
    "embedding",
    "label_smooth",
    "linear",
    "one_hot",
]

_DROPOUT_IMPLEMENTATIONS = {
    "upscale_in_train": "upscale_in_train",
    "downscale_in_infer": "downgrade_in_infer",
}


def size_of(x: Variable, axis: int) -> Any:
    """Return a size as a number if it is fixed, and else as a Variable."""
    return shape(x)[axis] if as_variable(x).shape[axis] == -1 else x.shape[axis]


@builder
def linear(
    x: Variable, weight: Variable, bias: Variable | None = None, name: str | None = None
) -> Variable:
    """Return `x @ weight + bias`, for a weight of shape [in, out]."""
    name = name or result_stem("linear")
    product = matmul(x, weight, name=name)
    return product if bias is None else add(product, bias, name)


@builder
def bilinear(
    x1: Variable,
    x2: Variable,
    weight: Variable,
    bias: Variable | None = None,
    name: str | None = None,
) -> Variable:
    """Return `x1[n] @ weight[k] @ x2[n] + bias[0, k]` for each sample n and output k."""
    name = name or result_stem("bilinear")
    product = einsum("nkj,nj->nk", einsum("ni,kij->nkj", x1, weight), x2)
    return product if bias is None else add(product, bias, name)


@builder
def one_hot(x: Variable, num_classes: Size, name: str | None = None) -> Variable:
    """Add a last axis of float32, which is 1 at each class number and else 0."""
    return emit("one_hot_v2", {"X": x}, {"depth": as_size("num_classes", num_classes, 1)}, name)


@builder
def label_smooth(
    label: Variable,
    prior_dist: Variable | None = None,
    epsilon: float = 0.1,
    name: str | None = None,
) -> Variable:
    """Mix a share `epsilon` of `prior_dist`, by default the uniform one, into distributions."""
    attrs = {"epsilon": as_float("epsilon", epsilon, 0, 1)}
    return emit("label_smooth", {"X": label, "PriorDist": prior_dist}, attrs, name)


@builder
def embedding(
    x: Variable,
    weight: Variable,
    padding_idx: int | None = None,
    sparse: bool = False,
    name: str | None = None,
) -> Variable:
    """Look up rows of `weight`. The id `padding_idx` gives zeros and gets no gradient."""
    rows = as_variable(weight).shape[0] if as_variable(weight).ndim else 0
    attrs = {"padding_idx": padding_row(padding_idx, rows), "is_sparse": bool(sparse)}
    name = name or result_stem("embedding")
    if sparse and isinstance(weight, Tensor):
        weight.has_sparse_gradient = True
    return emit("lookup_table_v2", {"Ids": x, "W": weight}, attrs, name)


def padding_row(padding_idx: int | None, rows: int) -> int:
    """Return the row that `padding_idx` names, or -1 for none."""
    if padding_idx is None:
        return -1
    if not -rows <= as_int("padding_idx", padding_idx) < rows:
        raise ValueError(f"padding_idx {padding_idx} is outside a table of {rows} rows")
    return int(padding_idx) % rows


@builder
def dropout(
    x: Variable,
    p: float | Variable = 0.5,
    axis: Ints | None = None,
    training: bool = True,
    mode: str = "upscale_in_train",
    name: str | None = None,
) -> Variable:
    """Zero elements with probability `p`. With `axis`, the mask varies along those axes only."""
    inputs = {"X": x, "DropoutProb": p if isinstance(p, Variable) else None}
    attrs: dict[str, Any] = {
        # With a tensor for it, the attribute says only that the op may drop.
        "dropout_prob": 1.0 if isinstance(p, Variable) else as_float("p", p, 0, 1),
        "is_test": not training,
        "dropout_implementation": _DROPOUT_IMPLEMENTATIONS[
            as_choice("mode", mode, _DROPOUT_IMPLEMENTATIONS)
        ],
    }
    if seed := default_main_program().random_seed:
        attrs |= {"fix_seed": True, "seed": seed}
    if axis is None:
        return emit("dropout", inputs, attrs, name)
    return emit("dropout_nd", inputs, attrs | {"axis": as_ints("axis", axis)}, name)


@builder
def dropout2d(
    x: Variable,
    p: float = 0.5,
    training: bool = True,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Variable:
    """Zero whole channels with probability `p`."""
    space = Space(2, data_format)
    return dropout(space.checked(x), p, [0, space.channel], training, name=name)


@builder
def dropout3d(
    x: Variable,
    p: float = 0.5,
    training: bool = True,
    data_format: str = "NCDHW",
    name: str | None = None,
) -> Variable:
    """Zero whole channels with probability `p`."""
    space = Space(3, data_format)
    return dropout(space.checked(x), p, [0, space.channel], training, name=name)


@builder
def alpha_dropout(
    x: Variable, p: float = 0.5, training: bool = True, name: str | None = None
) -> Variable:
    """Dropout for SELU networks, which keeps a mean of 0 and a variance of 1."""
    attrs = {"dropout_prob": as_float("p", p, 0, 1), "is_test": not training}
    return emit("alpha_dropout", {"X": x}, attrs, name)
