"""The variables that a run is fed."""

from __future__ import annotations

from collections.abc import Sequence

from numpy.typing import DTypeLike

from staticflow._engine.graph import UNKNOWN, TensorType
from staticflow._engine.ops import as_dtype
from staticflow._engine.program import Variable, builder, default_main_program
from staticflow._engine.program.block import declare_variable
from staticflow.tensor.arguments import as_int, reject_unsupported


@builder
def data(
    name: str, shape: Sequence[int | None], dtype: DTypeLike | None = None, lod_level: int = 0
) -> Variable:
    """Declare an input, in float32 by default. A size of None or -1 is left to each feed."""
    reject_unsupported(lod_level=lod_level)
    if not isinstance(shape, list | tuple):
        raise TypeError(f"shape must be a list or a tuple, not {shape!r}")
    sizes = [-1 if size is None else as_int("a size", size) for size in shape]
    type = TensorType(tuple(UNKNOWN if size == -1 else size for size in sizes), as_dtype(dtype))
    block = default_main_program().global_block()
    return declare_variable(block, Variable(block, name, type, stop_gradient=True, is_data=True))
