"""Inputs, and the lookups that add an axis."""

from __future__ import annotations

from collections.abc import Sequence

from numpy.typing import DTypeLike

from staticflow import static
from staticflow._engine.program import Variable, builder
from staticflow.base import input as older
from staticflow.fluid._conventions import NO_PARAMETER_SERVERS, layer, marked
from staticflow.nn.parameters import AttrLike

__all__ = ["data", "embedding", "one_hot"]

one_hot = layer(older.one_hot)


@builder
def data(
    name: str, shape: Sequence[int | None], dtype: DTypeLike = "float32", lod_level: int = 0
) -> Variable:
    """Declare an input of just this shape, which each feed must have."""
    return marked(static.data(name, shape, dtype, lod_level))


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
    """Look up ids in a new table. Its rows become a new last axis."""
    if is_distributed:
        raise NotImplementedError(f"is_distributed is not supported: {NO_PARAMETER_SERVERS}")
    return static.nn.embedding(input, size, is_sparse, False, padding_idx, param_attr, dtype)
