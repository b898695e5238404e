"""The Python state that a piece of code can change, so that it can be compared and put back."""

from __future__ import annotations

import dis
import functools
import operator
from collections.abc import Iterable
from dataclasses import dataclass, field
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from staticflow._engine.program import Variable
from staticflow.jit._conversion.functions import is_ignored
from staticflow.nn.layer import Layer

UNBOUND: Any = type("Unbound", (), {"__repr__": lambda _: "nothing"})()
"""The value of a name, a key or an attribute that does not exist."""


@dataclass(frozen=True)
class Place:
    """A cell and its name, a dict and a key, or the whole contents of a list."""

    holder: Any = field(compare=False)
    identity: int
    key: Any = None

    def get(self) -> Any:
        found = self.holder if isinstance(self.holder, dict) else _contents(self.holder, self.key)
        return found.get(self.key, UNBOUND)

    def set(self, value: Any) -> None:
        if isinstance(self.holder, list):
            self.holder[:] = value
        elif isinstance(self.holder, CellType):
            self.holder.cell_contents = value
            if value is UNBOUND:
                del self.holder.cell_contents
        elif value is UNBOUND:
            self.holder.pop(self.key, None)
        else:
            self.holder[self.key] = value

    def __str__(self) -> str:
        if isinstance(self.holder, list):
            return "a list"
        return "the result" if self.key == "_sf_result" else repr(self.key)


def _contents(holder: Any, name: Any) -> dict[Any, Any]:
    """The `name` is that of a cell, or the set of the keys that matter in a module's globals."""
    if isinstance(holder, CellType):
        try:
            return {name: holder.cell_contents}
        except ValueError:
            return {}
    if isinstance(name, frozenset):
        return {key: holder[key] for key in name if key in holder}
    return {None: list(holder)} if isinstance(holder, list) else dict(holder)


class Snapshot:
    """Of the cells, containers and objects that can be reached from some roots."""

    def __init__(self, roots: Iterable[object]) -> None:
        self._holders: list[tuple[Any, Any, dict[Any, Any]]] = []
        seen: set[int] = set()
        ahead: list[tuple[Any, Any]] = [(None, x) for x in roots]
        while ahead:
            name, x = ahead.pop()
            if isinstance(x, int | float | str | Variable | type | ModuleType) or id(x) in seen:
                continue
            seen.add(id(x))
            if isinstance(x, CellType | list | dict):
                self._holders.append((x, name, contents := _contents(x, name)))
                ahead += [(None, y) for y in (x if isinstance(x, list) else contents.values())]
            elif isinstance(x, FunctionType):
                ahead += zip(x.__code__.co_freevars, x.__closure__ or (), strict=True)
                if not is_ignored(x.__globals__.get("__name__", "")):
                    names = _global_names(x.__code__)
                    contents = _contents(x.__globals__, names)
                    self._holders.append((x.__globals__, names, contents))
                    ahead += [(None, y) for y in contents.values()]
            elif isinstance(x, tuple | MethodType):
                ahead += [(None, y) for y in (x if isinstance(x, tuple) else [x.__self__])]
            elif hasattr(x, "__dict__") and _is_the_users(x):
                ahead.append((None, vars(x)))

    def take_changes(self) -> dict[Place, Any]:
        """Return the new value of each place that has changed, and give it its old one back."""
        changes = {}
        for holder, name, old in self._holders:
            new = _contents(holder, name)
            for key in old | new:
                before, after = old.get(key, UNBOUND), new.get(key, UNBOUND)
                if not (
                    _same_items(before, after) if isinstance(holder, list) else before is after
                ):
                    place = Place(holder, id(holder), key)
                    changes[place] = after
                    place.set(before)
        return changes

    def replace(self, old: object, new: object) -> None:
        """Put `new` into every cell and dict that holds `old`."""
        for holder, name, contents in self._holders:
            for key in [key for key, x in contents.items() if x is old]:
                Place(holder, id(holder), key).set(new)
                contents.update(_contents(holder, name))


@functools.lru_cache(maxsize=4096)
def _global_names(code: CodeType) -> frozenset[str]:
    own = [x.argval for x in dis.get_instructions(code) if x.opname.endswith("_GLOBAL")]
    inner = [_global_names(x) for x in code.co_consts if isinstance(x, CodeType)]
    return frozenset(own).union(*inner)


def _is_the_users(x: object) -> bool:
    module = type(x).__module__
    return isinstance(x, Layer) or module == "types" or not is_ignored(module)


def _same_items(first: list[Any], second: list[Any]) -> bool:
    return len(first) == len(second) and all(map(operator.is_, first, second))
