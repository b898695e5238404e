"""The primitives that a file may name: those whose attributes are all plain data."""

from __future__ import annotations

import functools
import inspect
import typing
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

import staticflow._engine.graph as g
import staticflow._engine.ops  # noqa: F401  Defines the host functions.


def _subclasses(base: type[g.Primitive]) -> Iterator[type[g.Primitive]]:
    for subclass in base.__subclasses__():
        yield subclass
        yield from _subclasses(subclass)


def attributes_of(kind: type) -> Mapping[str, Any]:
    """Return the type of each argument of a primitive's or a named tuple's constructor."""
    return _hints(kind if issubclass(kind, tuple) else kind.__init__)


@functools.cache
def _hints(constructor: Any) -> Mapping[str, Any]:
    hints = typing.get_type_hints(constructor)
    return {name: hint for name, hint in hints.items() if name != "return"}


def _is_storable(kind: type[g.Primitive]) -> bool:
    meaning = "compute" if issubclass(kind, g.HostFunction) else "reference"
    if not (kind.__module__.startswith("staticflow.") and hasattr(kind, meaning)):
        return False
    origins = [typing.get_origin(hint) or hint for hint in attributes_of(kind).values()]
    return not any(origin in (Callable, Any, object) for origin in origins)


@functools.cache
def primitives() -> Mapping[str, type[g.Primitive]]:
    return {kind.__name__: kind for kind in _subclasses(g.Primitive) if _is_storable(kind)}


def takes(kind: type[g.Primitive], operands: int) -> bool:
    """Whether it takes so many operands. The type rules of elementwise ones accept any number."""
    meaning = kind.reference
    if isinstance(meaning, np.ufunc):
        return meaning.nin == operands
    try:
        inspect.signature(meaning).bind(kind, *range(operands))
    except TypeError:
        return False
    return True
