"""Replaces the open numbers within tuples and dataclasses."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

from staticflow._engine.sizes.numbers import Open

Lookup = Callable[[Open], Any]
Filler = Callable[[Lookup], Any]


def filler_of(tree: Any) -> Filler | None:
    """Return a function that builds `tree` anew from a lookup, or None if nothing in it is open."""
    kind = type(tree)
    if kind is int:
        return None
    if isinstance(tree, Open):
        return lambda lookup: lookup(tree)
    build: Callable[[list[Any]], Any]
    if isinstance(tree, tuple):
        parts, build = list(tree), getattr(kind, "_make", tuple)
    elif dataclasses.is_dataclass(kind) and kind.__hash__ not in (None, object.__hash__):
        names = [field.name for field in dataclasses.fields(kind)]
        parts = [getattr(tree, name) for name in names]

        def build(filled: list[Any]) -> Any:
            copy = object.__new__(kind)  # Its fields have been checked already.
            copy.__dict__.update(zip(names, filled, strict=True))
            return copy
    else:  # What has an identity of its own stays as it is.
        return None
    fillers = [(i, filler) for i, part in enumerate(parts) if (filler := filler_of(part))]

    def fill(lookup: Lookup) -> Any:
        filled = parts.copy()
        for i, filler in fillers:
            filled[i] = filler(lookup)
        return build(filled)

    return fill if fillers else None
