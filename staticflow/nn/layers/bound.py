"""Bases for layers without parameters: each is a function with its settings filled in."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from staticflow._engine.program import Variable
from staticflow.nn.layer import Layer


class Bound(Layer):
    def __init__(self, function: Callable[..., Any], *settings: Any) -> None:
        """`settings` are the arguments that follow the tensors."""
        super().__init__()
        self._function, self._settings = function, settings

    def _call(self, *tensors: Variable) -> Any:
        return self._function(*tensors, *self._settings)


class OfX(Bound):
    def forward(self, x: Variable) -> Any:
        return self._call(x)


class OfInput(Bound):
    def forward(self, input: Variable) -> Any:
        return self._call(input)
