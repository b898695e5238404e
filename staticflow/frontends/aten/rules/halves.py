"""Ops whose decompositions would keep a count, or a long sum, in 16 bits."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from staticflow.frontends.aten.table import rewrite

_HALVES = torch.float16, torch.bfloat16


def _widened(x: Any) -> Any:
    return x.float() if isinstance(x, torch.Tensor) and x.dtype in _HALVES else x


def _in_float32(name: str, is_needed: Callable[..., object] = lambda *_: True) -> None:
    @rewrite(f"{name}.default")
    def apply(x: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        if x.dtype not in _HALVES or kwargs.get("dtype") or not is_needed(x, *args):
            return NotImplemented
        wide = {keyword: _widened(given) for keyword, given in kwargs.items()}
        return getattr(torch.ops.aten, name)(x.float(), *map(_widened, args), **wide).to(x.dtype)


def _is_decomposed(logits: torch.Tensor, target: torch.Tensor, *options: Any) -> bool:
    """The engine's own op takes the plain cross-entropy, and needs no wide copy of the logits."""
    weight, _, _, smoothing = options
    return target.is_floating_point() or weight is not None or bool(smoothing)


_in_float32("cross_entropy_loss", _is_decomposed)
for _name in ("nanmean", "cov", "corrcoef", "nll_loss_nd", "cosine_embedding_loss"):
    _in_float32(_name)
