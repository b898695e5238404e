"""Paddle's `fleet.utils`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from staticflow._engine.program import default_main_program
from staticflow._engine.program.marks import RECOMPUTE
from staticflow._engine.program.mode import MODE

__all__ = ["recompute"]


def recompute(
    function: Callable[..., Any],
    *args: Any,
    preserve_rng_state: bool = True,
    use_reentrant: bool = True,
    **kwargs: Any,
) -> Any:
    """Call `function`, and have the backward pass compute its values again, with equal draws.

    In dynamic mode it only calls the function.
    """
    if not MODE.is_static:  # A recorded step keeps what its plan keeps.
        return function(*args, **kwargs)
    block = default_main_program().current_block()
    start, result = len(block.ops), function(*args, **kwargs)
    for op in block.ops[start:]:
        op._set_attr(RECOMPUTE, True)
    return result
