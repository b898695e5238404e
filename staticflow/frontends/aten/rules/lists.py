"""The `_foreach_` ops, each of which applies another op to the tensors of lists."""

from __future__ import annotations

import functools
from typing import Any

import torch

from staticflow.frontends.aten.table import rewrite

_METHODS = """
    abs acos add addcdiv addcmul asin atan ceil clamp_max clamp_min copy cos cosh div erf erfc exp
    expm1 floor frac lerp lgamma log log10 log1p log2 mul neg pow reciprocal round rsqrt sigmoid
    sign sin sinh sqrt sub tan tanh trunc zero
"""
_RENAMED = {"maximum": "clamp_min", "minimum": "clamp_max"}


def _each(method: str, *args: Any, **kwargs: Any) -> list[torch.Tensor] | None:
    count = len(next(x for x in args if isinstance(x, list)))
    columns = [x if isinstance(x, list) else [x] * count for x in args]
    if method.startswith("addc") and torch.is_tensor(args[-1]):  # It holds a factor for each.
        columns[-1] = args[-1].tolist()
    results = [_one(method, *row, **kwargs) for row in zip(*columns, strict=True)]
    return None if method.endswith("_") else results


def _one(method: str, x: Any, *args: Any, **kwargs: Any) -> torch.Tensor:
    if method.startswith("addc"):
        return getattr(x, method)(*args[:2], value=args[2])
    if method == "norm":
        return torch.linalg.vector_norm(x, *args[:1], dtype=args[1])
    return getattr(x, method)(*args, **kwargs) if torch.is_tensor(x) else x ** args[0]


for _name in *_METHODS.split(), *_RENAMED:
    for _suffix in "", "_":
        _method = _RENAMED.get(_name, _name) + _suffix
        if hasattr(torch.Tensor, _method):
            rewrite(f"_foreach_{_name}{_suffix}")(functools.partial(_each, _method))
for _name in "max", "norm":
    rewrite(f"_foreach_{_name}")(functools.partial(_each, _name))
