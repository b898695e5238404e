"""The meaning of each ATen op that PyTorch's own decompositions do not give, or give less well."""

from staticflow.frontends.aten.rules import (
    activations,
    arithmetic,
    checks,
    creation,
    experts,
    halves,
    images,
    indexing,
    lists,
    losses,
    normalization,
    products,
    reductions,
    resampling,
    sequences,
    shapes,
)

__all__ = [
    "activations",
    "arithmetic",
    "checks",
    "creation",
    "experts",
    "halves",
    "images",
    "indexing",
    "lists",
    "losses",
    "normalization",
    "products",
    "reductions",
    "resampling",
    "sequences",
    "shapes",
]
