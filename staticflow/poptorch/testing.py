"""Help for the tests of PopTorch programs."""

from __future__ import annotations

from typing import Any

import torch

__all__ = ["allclose"]


def allclose(ref: Any, other: Any) -> bool:
    """Return whether two tensors, or nested lists and tuples of them, have close values."""
    if isinstance(ref, torch.Tensor):
        return isinstance(other, torch.Tensor) and torch.allclose(other, ref)
    if not isinstance(ref, list | tuple):
        raise TypeError(f"allclose compares tensors, lists and tuples, not {type(ref).__name__}")
    is_alike = isinstance(other, list | tuple) and len(ref) == len(other)
    return is_alike and all(map(allclose, ref, other))
