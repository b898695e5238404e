"""The entry points of Paddle's translator, each of which says what to do instead."""

from __future__ import annotations

from typing import NoReturn

from staticflow.static.mode import no_dynamic_mode

__all__ = ["ProgramCache"]


def to_static(
    function: object = None,
    input_spec: object = None,
    build_strategy: object = None,
    backend: object = None,
    **kwargs: object,
) -> NoReturn:
    """Raise NotImplementedError: call the function or layer on `static.data` instead."""
    raise no_dynamic_mode("jit.to_static")


class ProgramCache:
    """Raises NotImplementedError: an Executor keeps compiled Programs by itself."""

    def __init__(self) -> None:
        raise no_dynamic_mode("ProgramCache")
