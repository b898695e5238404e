"""Nested lists, tuples and dicts, as branches return them and loops carry them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


def map_leaves(function: Callable[..., Any], first: Any, *others: Any) -> Any:
    """Apply `function` to the matching leaves of equal structures. A list matches a tuple."""
    if any(_outline(other) != _outline(first) for other in others):
        outlines = " and ".join(_outline(x) for x in (first, *others))
        raise ValueError(f"the results must have one structure, but hold {outlines}")
    if isinstance(first, dict):
        return {k: map_leaves(function, x, *[y[k] for y in others]) for k, x in first.items()}
    if not isinstance(first, list | tuple):
        return function(first, *others)
    items = [map_leaves(function, *matching) for matching in zip(first, *others, strict=True)]
    return getattr(first, "_make", type(first))(items)


def leaves(structure: Any) -> list[Any]:
    found: list[Any] = []
    map_leaves(found.append, structure)
    return found


def _outline(node: Any) -> str:
    if isinstance(node, dict):
        return f"a dict of {sorted(map(repr, node))}"
    if isinstance(node, list | tuple):
        return f"a sequence of {len(node)}"
    return "None" if node is None else "a single value"
