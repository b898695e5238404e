"""Annotations that a strategy acts on: placement for whole layers, and checkpoints."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any, TypeVar, cast

from staticflow.nn import Layer
from staticflow.program import Variable, builder, ipu_shard_guard
from staticflow.tensor.arguments import as_variable
from staticflow.tensor.building import emit

Target = TypeVar("Target", bound=Callable[..., Any])


def set_ipu_shard(call_func: Target, index: int = -1, stage: int = -1) -> Target:
    """Put every call under `ipu_shard_guard`. A Layer is changed in place, a function wrapped."""
    shard = operator.index(index), operator.index(stage)
    if isinstance(call_func, Layer):
        call_func._shard = shard
        return call_func
    if not callable(call_func):
        raise TypeError(f"set_ipu_shard takes a Layer or a function, not {call_func!r}")

    @functools.wraps(call_func)
    def guarded(*args: Any, **kwargs: Any) -> Any:
        with ipu_shard_guard(*shard):
            return call_func(*args, **kwargs)

    return cast(Target, guarded)


@builder
def recomputation_checkpoint(x: Variable) -> Variable:
    """Return `x` as a value that `auto_recomputation` keeps, and recomputes from."""
    return emit("checkpointoutput", {"X": as_variable(x)})
