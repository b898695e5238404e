"""Which of PyTorch's own tensors share memory, and how one lies within another."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np
import torch

from staticflow._engine.graph import Array
from staticflow._engine.program import Variable
from staticflow.frontends.aten.aliasing import View, repeats_elements
from staticflow.frontends.aten.rules import shapes


def span(tensor: torch.Tensor) -> range:
    """Return the addresses from its first byte to its last."""
    if not tensor.numel() or tensor.layout != torch.strided or tensor.is_meta:
        return range(0)
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    start = tensor.const_data_ptr()
    return range(start, start + (last + 1) * tensor.itemsize)


def _is_dense(tensor: torch.Tensor) -> bool:
    return len(span(tensor)) == tensor.nbytes and not repeats_elements(tensor)


def _addresses(tensor: torch.Tensor) -> Array:
    found = np.array(span(tensor).start)
    for size, step in zip(tensor.shape, tensor.stride(), strict=True):
        found = np.add.outer(found, np.arange(size if step else 1) * step * tensor.itemsize)
    return found.ravel()


def overlap(first: torch.Tensor, second: torch.Tensor) -> bool:
    """Whether they have a byte in common. Alternate columns of a matrix have none."""
    ours, theirs = span(first), span(second)
    if max(ours.start, theirs.start) >= min(ours.stop, theirs.stop):
        return False
    if _is_dense(first) and _is_dense(second):
        return True
    starts, others = _addresses(first), np.sort(_addresses(second))
    begun = np.searchsorted(others, starts + first.itemsize)
    ended = np.searchsorted(others + second.itemsize, starts, "right")
    return bool((begun > ended).any())


def overlapping_groups(tensors: Mapping[str, torch.Tensor]) -> list[list[str]]:
    """Return the names of those that a chain of overlaps connects, in the order given."""
    spans = {name: span(x) for name, x in tensors.items()}
    groups = {name: {name} for name in tensors}
    reaching: list[str] = []
    for name in sorted(tensors, key=lambda name: spans[name].start):
        reaching = [other for other in reaching if spans[other].stop > spans[name].start]
        for other in reaching:
            if other not in groups[name] and overlap(tensors[name], tensors[other]):
                joined = groups[name] | groups[other]
                groups.update(dict.fromkeys(joined, joined))
        reaching.append(name)
    shared = {id(group): group for group in groups.values() if len(group) > 1}
    return [[name for name in tensors if name in group] for group in shared.values()]


def view_within(part: torch.Tensor, whole: torch.Tensor) -> View | None:
    """Return the view that takes `part` out of `whole`, if it holds all of its elements."""
    inner, outer = span(part), span(whole)
    if part.dtype != whole.dtype:
        return None
    if (inner, part.shape, part.stride()) == (outer, whole.shape, whole.stride()):
        return View(lambda x: x, lambda new, _: new)
    start, stray_bytes = divmod(inner.start - outer.start, part.itemsize)
    if start < 0 or stray_bytes or inner.stop > outer.stop or not _is_dense(whole):
        return None
    own, wholes = _Order(part), _Order(whole)
    if not _is_dense(part):
        layout = tuple(part.shape), part.stride(), start
        return View(
            lambda x: shapes.as_strided(wholes.flat(x), *layout), None, repeats_elements(part)
        )
    where = 0, start, start + part.numel()
    return View(
        lambda x: own.shaped(shapes.sliced(wholes.flat(x), *where)),
        lambda new, x: wholes.shaped(shapes.with_slice(own.flat(new), wholes.flat(x), *where)),
    )


class _Order:
    """That in which the elements of a dense tensor lie in memory."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self._axes = sorted(range(tensor.ndim), key=lambda axis: -tensor.stride(axis))
        self._sizes = [tensor.shape[axis] for axis in self._axes]

    def flat(self, x: Variable) -> Variable:
        return shapes.reshaped(shapes.permute(x, self._axes), [math.prod(self._sizes)])

    def shaped(self, flat: Variable) -> Variable:
        return shapes.permute_back(shapes.reshaped(flat, self._sizes), flat, self._axes)
