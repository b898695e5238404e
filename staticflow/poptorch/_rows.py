"""Joins and cuts a loader's batches, of any structure, along dimension 0."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch

from staticflow.frontends.aten.structures import flatten_arguments
from staticflow.frontends.aten.torch_internals import pytree


def _are_texts(value: object) -> bool:
    """Collating leaves strings in a list, with one for each row."""
    return type(value) in (list, tuple) and {*map(type, value)} in ({str}, {bytes})  # type: ignore[call-overload]


def _has_rows(leaf: object) -> bool:
    return isinstance(leaf, torch.Tensor | np.ndarray) and leaf.ndim > 0


def _opened(batch: object) -> tuple[list[Any], pytree.TreeSpec]:
    return flatten_arguments(
        pytree.tree_map(
            lambda x: np.array(x, object) if _are_texts(x) else x, batch, is_leaf=_are_texts
        )
    )


def _closed(leaves: Iterable[Any], structure: pytree.TreeSpec) -> Any:
    return structure.unflatten(
        [x.tolist() if isinstance(x, np.ndarray) and x.dtype == object else x for x in leaves]
    )


def _column(parts: Sequence[Any]) -> Any:
    first = parts[0]
    if isinstance(first, torch.Tensor):
        return torch.cat([torch.atleast_1d(x) for x in parts])
    if isinstance(first, np.ndarray):
        return np.concatenate([np.atleast_1d(x) for x in parts])
    if any(x != first for x in parts):
        raise ValueError(
            f"cannot join batches in which a value that is no tensor differs: {list(parts[:2])}"
        )
    return first


def joined(batches: Sequence[object]) -> Any:
    """Concatenate the batches' tensors. A scalar counts as one row."""
    opened = [_opened(batch) for batch in batches]
    if len({len(leaves) for leaves, _ in opened}) > 1:
        raise ValueError("cannot join batches that hold different numbers of tensors")
    columns = zip(*[leaves for leaves, _ in opened], strict=True)
    return _closed(map(_column, columns), opened[0][1])


def _count(batch: object) -> int:
    counts = {len(x) for x in _opened(batch)[0] if _has_rows(x)}
    if len(counts) != 1:
        raise ValueError(
            f"to regroup a batch, its tensors need one number of rows, but have {sorted(counts)}"
        )
    return counts.pop()


def regrouped(batches: Iterable[Any], size: int, drop_last: bool) -> Iterator[Any]:
    """Yield the same rows in batches of `size`, of which only the last can be short."""
    waiting, count = [], 0
    for batch in batches:
        waiting.append(batch)
        count += _count(batch)
        if count == size and len(waiting) == 1:
            count = 0
            yield waiting.pop()
        elif count >= size:
            leaves, structure = _opened(joined(waiting))
            pieces = [
                _closed([x[at : at + size] if _has_rows(x) else x for x in leaves], structure)
                for at in range(0, count, size)
            ]
            count %= size
            waiting = [pieces.pop()] if count else []
            yield from pieces
    if waiting and not drop_last:
        yield joined(waiting)
