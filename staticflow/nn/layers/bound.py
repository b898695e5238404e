"""Bases for layers without parameters: each is a function with its settings filled in."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from staticflow._engine.program import Variable
from staticflow._engine.program.transaction import warn_user
from staticflow.nn.layer import Layer

_ARGUMENTS = {"ksize": "kernel_size", "divisor": "divisor_override"}
"""The arguments that attributes stand for, where a leading underscore is not the difference."""


class Bound(Layer):
    def __init__(self, function: Callable[..., Any], **settings: Any) -> None:
        """`settings` become attributes, by Paddle's names, and each call passes them on."""
        super().__init__()
        self._function, self._settings = function, tuple(settings)
        for name, value in settings.items():
            setattr(self, name, value)

    def _call(self, *tensors: Variable, **more: Any) -> Any:
        settings = {_ARGUMENTS.get(x, x.lstrip("_")): getattr(self, x) for x in self._settings}
        return self._function(*tensors, **settings, **more)


class OfX(Bound):
    def forward(self, x: Variable) -> Any:
        return self._call(x)


class OfInput(Bound):
    def forward(self, input: Variable) -> Any:
        return self._call(input)


class Unread:
    """An attribute that looks like a setting, but that Paddle only reads in the constructor."""

    def __init__(self, instead: str) -> None:
        self.instead = instead

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, layer: Layer | None, owner: type | None = None) -> Any:
        return self if layer is None else vars(layer)[self.name]

    def __set__(self, layer: Layer, value: Any) -> None:
        if vars(layer).get(self.name, value) != value:
            kind = type(layer).__name__
            warn_user(f"as in Paddle, a {kind} does not read {self.name}, but {self.instead}")
        vars(layer)[self.name] = value
