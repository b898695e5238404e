"""The variables that a run is fed."""

from __future__ import annotations

from collections.abc import Sequence

from numpy.typing import DTypeLike

from staticflow._engine.graph import UNKNOWN, TensorType
from staticflow._engine.ops import as_dtype
from staticflow._engine.program import Variable, builder, default_main_program
from staticflow._engine.program.block import declare_sequences, declare_variable
from staticflow.tensor.arguments import as_int


@builder
def data(
    name: str, shape: Sequence[int | None], dtype: DTypeLike | None = None, lod_level: int = 0
) -> Variable:
    """Declare an input, in float32 by default. A size of None or -1 is left to each feed.

    With `lod_level=1`, its rows form sequences, whose lengths a feed brings along.
    """
    if as_int("lod_level", lod_level, at_least=0) > 1:
        raise NotImplementedError(
            f"lod_level={lod_level} asks for nested LoD, and one level is supported; "
            "feed the inner sequences, and pad the outer ones"
        )
    if not isinstance(shape, list | tuple):
        raise TypeError(f"shape must be a list or a tuple, not {shape!r}")
    sizes = [-1 if size is None else as_int("a size", size) for size in shape]
    type = TensorType(tuple(UNKNOWN if size == -1 else size for size in sizes), as_dtype(dtype))
    block = default_main_program().global_block()
    fed = declare_variable(block, Variable(block, name, type, stop_gradient=True, is_data=True))
    if lod_level:
        declare_sequences(fed)
    return fed
