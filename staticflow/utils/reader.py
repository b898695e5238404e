"""Cuts a stream of samples into batches. Internal."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from staticflow.tensor.arguments import as_int

Item = TypeVar("Item")


def batched(items: Iterable[Item], size: int, drop_last: bool) -> Iterator[list[Item]]:
    remaining = iter(items)
    while len(chunk := list(itertools.islice(remaining, size))) >= (size if drop_last else 1):
        yield chunk


def batch(
    reader: Callable[[], Iterable[Item]], batch_size: int, drop_last: bool = False
) -> Callable[[], Iterator[list[Item]]]:
    """Turn a function that yields samples into one that yields lists of them."""
    size = as_int("batch_size", batch_size, at_least=1)
    return lambda: batched(reader(), size, drop_last)
