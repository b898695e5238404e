"""The calls with which a Paddle script chooses its mode. Static mode is the only one."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import NoReturn

_is_grad_enabled = True


def no_dynamic_mode(feature: str) -> NotImplementedError:
    return NotImplementedError(
        f"{feature} needs dynamic mode, and staticflow has static mode only. Call your layers on "
        "inputs from static.data, and get values from Executor.run(program, feed, fetch_list)"
    )


class Tensor:
    """Dynamic mode's tensor, for annotations and `isinstance` only. Programs use `Variable`."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        raise no_dynamic_mode("paddle.Tensor")


def enable_static() -> None:
    """Do nothing: static mode is the only mode."""


def disable_static(place: object = None) -> NoReturn:
    """Raise NotImplementedError: there is no dynamic mode."""
    raise no_dynamic_mode("disable_static")


def in_dynamic_mode() -> bool:
    """Return False."""
    return False


def is_grad_enabled() -> bool:
    """Return False inside `no_grad`."""
    return _is_grad_enabled


@contextmanager
def set_grad_enabled(mode: bool) -> Iterator[None]:
    """Decide what `is_grad_enabled` returns inside the block, and nothing else."""
    global _is_grad_enabled
    previous, _is_grad_enabled = _is_grad_enabled, bool(mode)
    try:
        yield
    finally:
        _is_grad_enabled = previous


def no_grad() -> AbstractContextManager[None]:
    """A guard or decorator that, as in Paddle's static mode, stops no gradient: use `detach`."""
    return set_grad_enabled(False)


def enable_grad() -> AbstractContextManager[None]:
    """Undo `no_grad` inside the block."""
    return set_grad_enabled(True)
