"""The base of Options and of its sections."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, TypeVar

from staticflow.poptorch._errors import instance, whole

Self = TypeVar("Self", bound="Section")


class Section:
    """Setters chain, and each value is an attribute too. A copy is never frozen."""

    _DEFAULTS: ClassVar[Mapping[str, Any]] = {}
    _is_frozen = False

    def __init__(self) -> None:
        self._values = copy.deepcopy(dict(self._DEFAULTS))

    def __getattr__(self, name: str) -> Any:
        if name in vars(self).get("_values", ()):
            return self._values[name]
        raise AttributeError(f"{type(self).__name__.lstrip('_')} has no option '{name}'")

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("_"):
            return super().__setattr__(name, value)
        old, (first, *rest) = getattr(self, name), name.split("_")
        if name not in self._values or isinstance(old, Section):
            raise AttributeError(f"'{name}' cannot be assigned; call the option's setter")
        camel = first + "".join(map(str.title, rest))
        setters = [
            getattr(type(self), x, None) for x in (camel, f"set{camel[0].upper()}{camel[1:]}")
        ]
        if setter := next(filter(callable, setters), None):
            setter(self, value)
        elif type(old) is int:
            self._set(**{name: whole(name, value, at_least=min(old, 1))})
        else:
            self._set(**{name: value if old is None else instance(name, value, type(old))})

    def __getstate__(self) -> dict[str, Any]:
        return {"_values": dict(self._values)}

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        """A saved file may be older than some of the options."""
        newer = {name: x for name, x in self._DEFAULTS.items() if name not in state["_values"]}
        self._values = state["_values"] | copy.deepcopy(newer)

    def __repr__(self) -> str:
        values = ", ".join(f"{name}={value!r}" for name, value in self._values.items())
        return f"{type(self).__name__.lstrip('_')}({values})"

    def exists(self, option: str) -> bool:
        """Return whether the option has a value."""
        return self._values.get(option) is not None

    def _set(self: Self, **values: object) -> Self:
        if self._is_frozen:
            raise AttributeError(
                "Can't modify frozen Options: a model or a DataLoader uses them. Edit their clone()"
            )
        self._values.update(values)
        return self

    def _freeze(self: Self) -> Self:
        self._is_frozen = True
        for value in self._values.values():
            if isinstance(value, Section):
                value._freeze()
        return self


def hint(name: str, default: object = None) -> Callable[..., Any]:
    """Make the setter of an option that tunes a chip or its compiler."""

    def setter(self: Self, value: object = default, **named: object) -> Self:
        """A hardware hint: stored, and of no effect."""
        return self._set(**{name: next(iter(named.values()), value)})

    return setter
