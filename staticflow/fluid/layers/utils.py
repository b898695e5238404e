"""Helpers for nested lists, tuples and dicts of variables."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from staticflow._engine.program.structures import leaves, map_leaves

__all__ = ["flatten", "map_structure", "pack_sequence_as"]


def flatten(nest: Any) -> list[Any]:
    """Return the leaves in order."""
    return leaves(nest)


def map_structure(func: Callable[..., Any], *structure: Any) -> Any:
    """Apply `func` to the matching leaves of equal structures."""
    return map_leaves(func, *structure)


def pack_sequence_as(structure: Any, flat_sequence: Iterable[Any]) -> Any:
    """Undo `flatten`."""
    items = iter(flat_sequence)
    return map_leaves(lambda _: next(items), structure)
