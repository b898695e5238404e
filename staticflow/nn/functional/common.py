"""Dense layers, embeddings and dropout."""

from __future__ import annotations

from typing import Any

from staticflow.program import Variable, builder, default_main_program, names
from staticflow.tensor import add, matmul
from staticflow.tensor.arguments import Ints, as_choice, as_float, as_int, as_ints, as_variable
from staticflow.tensor.building import emit

_DROPOUT_IMPLEMENTATIONS = {
    "upscale_in_train": "upscale_in_train",
    "downscale_in_infer": "downgrade_in_infer",
}


@builder
def linear(
    x: Variable, weight: Variable, bias: Variable | None = None, name: str | None = None
) -> Variable:
    """Return `x @ weight + bias`, for a weight of shape [in, out]."""
    name = name or names.generate("linear")
    product = matmul(x, weight, name=name)
    return product if bias is None else add(product, bias, name)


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
    name = name or names.generate("embedding")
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
    p: float = 0.5,
    axis: Ints | None = None,
    training: bool = True,
    mode: str = "upscale_in_train",
    name: str | None = None,
) -> Variable:
    """Zero elements with probability `p`. With `axis`, the mask varies along those axes only."""
    attrs: dict[str, Any] = {
        "dropout_prob": as_float("p", p, 0, 1),
        "is_test": not training,
        "dropout_implementation": _DROPOUT_IMPLEMENTATIONS[
            as_choice("mode", mode, _DROPOUT_IMPLEMENTATIONS)
        ],
    }
    if seed := default_main_program().random_seed:
        attrs |= {"fix_seed": True, "seed": seed}
    if axis is None:
        return emit("dropout", {"X": x}, attrs, name)
    return emit("dropout_nd", {"X": x}, attrs | {"axis": as_ints("axis", axis)}, name)
