"""Turns the recording of gradients off and on, for one thread."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Generator
from typing import Any

from staticflow._engine.eager.recording import CONTEXT


class _Switch:
    """A guard, and a decorator for functions and generators."""

    def __init__(self, is_on: bool) -> None:
        self._is_on, self._outer = is_on, list[bool]()

    def __enter__(self) -> None:
        self._outer.append(CONTEXT.is_grad_enabled)
        CONTEXT.is_grad_enabled = self._is_on

    def __exit__(self, *error: object) -> None:
        CONTEXT.is_grad_enabled = self._outer.pop()

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            with _Switch(self._is_on):
                return function(*args, **kwargs)

        def generate(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            generator, sent = function(*args, **kwargs), None
            while True:
                try:
                    with _Switch(self._is_on):
                        item = generator.send(sent)
                except StopIteration as end:
                    return end.value
                sent = yield item

        return functools.wraps(function)(
            generate if inspect.isgeneratorfunction(function) else call
        )


class _Setting(_Switch):
    """It holds from its making, so that a plain call is enough."""

    def __init__(self, is_on: bool) -> None:
        super().__init__(is_on)
        super().__enter__()

    def __enter__(self) -> None:
        if not self._outer:
            super().__enter__()

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        self.__exit__()
        return super().__call__(function)


def is_grad_enabled() -> bool:
    """Return False inside `no_grad`."""
    return CONTEXT.is_grad_enabled


def set_grad_enabled(mode: bool) -> _Switch:
    """Turn gradients on or off: from now on, or as a guard or decorator only inside."""
    return _Setting(bool(mode))


def no_grad(func: Callable[..., Any] | None = None) -> Any:
    """A guard or decorator inside which dynamic ops pass no gradients. Programs need `detach`."""
    return _Switch(False) if func is None else _Switch(False)(func)


def enable_grad() -> _Switch:
    """Undo `no_grad` inside the block."""
    return _Switch(True)
