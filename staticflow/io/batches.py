"""Reads samples and joins them into batches."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from staticflow._engine.program import Variable
from staticflow.utils.reader import batched


def default_collate_fn(batch: Sequence[Any]) -> Any:
    """Stack each field of the samples along a new first axis. Strings stay in a list."""
    first = batch[0]
    if isinstance(first, str | bytes):
        return list(batch)
    if isinstance(first, Mapping):
        return {key: default_collate_fn([sample[key] for sample in batch]) for key in first}
    if isinstance(first, Sequence):
        if len(counts := {len(sample) for sample in batch}) > 1:
            raise ValueError(f"samples of one batch have {sorted(counts)} fields; {_REMEDY}")
        return [default_collate_fn(fields) for fields in zip(*batch, strict=True)]
    if not (isinstance(first, numbers.Number) or hasattr(first, "__array__")):
        raise TypeError(f"cannot make a batch of {type(first).__name__}; pass a collate_fn")
    try:
        return np.array([np.asarray(x) if isinstance(x, Variable) else x for x in batch])
    except ValueError:
        shapes = sorted({np.shape(sample) for sample in batch})
        raise ValueError(f"samples of one batch have shapes {shapes}; {_REMEDY}") from None


_REMEDY = "make them equal, or pass a collate_fn that pads them"


@dataclass(frozen=True)
class BatchReader:
    """Makes batches in whichever process calls it. With no `size`, a sample is a batch."""

    dataset: Any
    size: int | None
    drop_last: bool
    collate: Callable[[Any], Any]

    def at(self, indices: Any) -> Any:
        if self.size is None:
            return self.collate(self.dataset[indices])
        return self.collate([self.dataset[i] for i in indices])

    def stream(self) -> Iterator[Any]:
        if self.size is None:
            return map(self.collate, self.dataset)
        return map(self.collate, batched(self.dataset, self.size, self.drop_last))
