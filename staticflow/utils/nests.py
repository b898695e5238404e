"""Nests of lists, tuples and dicts. A dict's items count in the order of their sorted keys."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any


def is_sequence(seq: object) -> bool:
    """Return whether this is a nest, and not one of its leaves."""
    return isinstance(seq, Mapping | Sequence) and not isinstance(seq, str)


def flatten(nest: Any) -> list[Any]:
    """Return the leaves of a nest."""
    if not is_sequence(nest):
        return [nest]
    parts = [nest[key] for key in sorted(nest)] if isinstance(nest, Mapping) else nest
    return [leaf for part in parts for leaf in flatten(part)]


def pack_sequence_as(structure: Any, flat_sequence: Sequence[Any]) -> Any:
    """Return a nest like `structure`, with these leaves."""
    if (count := len(flatten(structure))) != len(flat_sequence):
        raise ValueError(f"the structure has {count} leaves, but {len(flat_sequence)} are given")
    return _filled(structure, iter(flat_sequence))


def map_structure(func: Callable[..., Any], *structure: Any) -> Any:
    """Return a nest like the first, of what `func` makes of the nests' corresponding leaves."""
    leaves = zip(*map(flatten, structure), strict=True)
    return pack_sequence_as(structure[0], [func(*each) for each in leaves])


def _filled(nest: Any, leaves: Iterator[Any]) -> Any:
    if not is_sequence(nest):
        return next(leaves)
    kind: Any = type(nest)
    if isinstance(nest, Mapping):
        values = {key: _filled(nest[key], leaves) for key in sorted(nest)}
        return kind((key, values[key]) for key in nest)
    return getattr(kind, "_make", kind)([_filled(part, leaves) for part in nest])
