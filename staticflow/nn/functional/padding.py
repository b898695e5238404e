"""Padding."""

from __future__ import annotations

from staticflow._engine.program import Variable, builder
from staticflow._engine.program.variable import type_of
from staticflow.nn.functional.windows import Space, is_channels_last, size_entries
from staticflow.tensor import squeeze, unsqueeze
from staticflow.tensor.arguments import Sizes, as_choice, as_number, as_variable
from staticflow.tensor.building import emit

__all__ = ["pad", "zeropad2d"]

_MODES = ("constant", "reflect", "replicate", "circular")


@builder
def pad(
    x: Variable,
    pad: Sizes,
    mode: str = "constant",
    value: float = 0.0,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Variable:
    """Add (before, after) elements to the spatial axes, starting with the last.

    In "constant" mode, `pad` may instead hold a pair for every axis, starting with the first.
    """
    widths, value = size_entries("pad", pad), as_number("value", value)
    rank = as_variable(x).ndim - 2
    if as_choice("mode", mode, _MODES) == "constant" and len(widths) == 2 * x.ndim:
        return emit("pad", {"X": x}, {"paddings": widths, "pad_value": value}, name)
    if rank not in (1, 2, 3) or len(widths) != 2 * rank:
        raise ValueError(
            f"{type_of(x)} cannot be padded by {widths}: give two widths for each of one to three "
            "spatial axes, or in constant mode two for every axis"
        )
    layout = "NDHWC" if is_channels_last(data_format.upper()) else "NCDHW"
    added = list(range(layout.index("D"), layout.index("D") + 3 - rank))
    attrs = {
        "paddings": widths + [0, 0] * len(added),
        "mode": mode,
        "value": value,
        "data_format": layout,
    }
    padded = emit("pad3d", {"X": unsqueeze(x, added) if added else x}, attrs, name)
    return squeeze(padded, added) if added else padded


@builder
def zeropad2d(
    x: Variable, padding: Sizes, data_format: str = "NCHW", name: str | None = None
) -> Variable:
    """Add zeros on the left, right, top and bottom."""
    return pad(Space(2, data_format).checked(x), padding, data_format=data_format, name=name)
