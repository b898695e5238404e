"""Annotations that a strategy acts on: placement, checkpoints and serialized matmuls."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any, TypeVar, cast

from staticflow._engine.compiler.passes.slicing.choose import MODES
from staticflow._engine.program import Variable, builder, ipu_shard_guard
from staticflow.nn.layer import Layer, place_layer
from staticflow.tensor.arguments import as_choice, as_int, as_variable
from staticflow.tensor.building import emit

Target = TypeVar("Target", bound=Callable[..., Any])


def set_ipu_shard(call_func: Target, index: int = -1, stage: int = -1) -> Target:
    """Put every call under `ipu_shard_guard`. A Layer is changed in place, a function wrapped."""
    shard = operator.index(index), operator.index(stage)
    if isinstance(call_func, Layer):
        place_layer(call_func, *shard)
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


@builder
def serialized_matmul(
    x: Variable, y: Variable, mode: str, factor: int, keep_precision: bool = True
) -> Variable:
    """Multiply in `factor` slices of "input_channels", "reducing_dim" or "output_channels".

    Without `keep_precision`, the slices of 16-bit products are added in 16 bits.
    """
    attrs = {
        "serialize_mode": as_choice("mode", mode, MODES),
        "serialize_factor": as_int("factor", factor, at_least=0 if mode == "none" else 1),
        "serialize_keep_precision": bool(keep_precision),
    }
    return emit("matmul_v2", {"X": x, "Y": y}, attrs)
