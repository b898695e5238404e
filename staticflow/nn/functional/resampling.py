"""Resizing, warping and reshuffling images."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from staticflow._engine.program import Variable, builder
from staticflow._engine.program.variable import type_of
from staticflow.nn.functional.pooling import adaptive_average
from staticflow.nn.functional.windows import FORMATS, Space, is_channels_last, per_axis
from staticflow.tensor.arguments import (
    Sizes,
    as_choice,
    as_float,
    as_int,
    as_sizes,
    as_variable,
)
from staticflow.tensor.building import emit, emit_integer

__all__ = [
    "affine_grid",
    "channel_shuffle",
    "grid_sample",
    "interpolate",
    "pixel_shuffle",
    "pixel_unshuffle",
    "upsample",
]

Scale = float | Sequence[float] | Variable

_RANKS = {
    "nearest": (1, 2, 3),
    "area": (1, 2, 3),
    "linear": (1,),
    "bilinear": (2,),
    "bicubic": (2,),
    "trilinear": (3,),
}


@builder
def interpolate(
    x: Variable,
    size: Sizes | None = None,
    scale_factor: Scale | None = None,
    mode: str = "nearest",
    align_corners: bool = False,
    align_mode: int = 0,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Variable:
    """Resize the spatial axes to `size`, or by `scale_factor`.

    The outer edges of input and result coincide; with `align_corners`, the centres of their corner
    pixels; and in linear modes with `align_mode=1`, the centres of their first pixels.
    """
    mode, rank = as_choice("mode", mode.lower(), _RANKS), as_variable(x).ndim - 2
    if rank not in _RANKS[mode]:
        raise ValueError(f"mode {mode!r} is for {_RANKS[mode]} spatial axes, not for {type_of(x)}")
    if (size is None) == (scale_factor is None):
        raise ValueError("give either size or scale_factor")
    if align_mode not in (0, 1):
        raise ValueError(f"align_mode must be 0 or 1, not {align_mode!r}")
    if align_corners and mode in ("nearest", "area"):
        raise ValueError(f"align_corners is for the modes that blend pixels, not for {mode!r}")
    layout = data_format.upper()
    channels_last = is_channels_last({"NCW": "NCL", "NWC": "NLC"}.get(layout, layout))
    if mode == "area":
        if size is None:
            raise ValueError("mode 'area' needs a size")
        return adaptive_average(Space(rank, FORMATS[rank][channels_last]), x, size, name)
    attrs: dict[str, Any] = {
        "interp_method": mode,
        "align_corners": bool(align_corners),
        "align_mode": int(align_mode),
        "data_layout": "NHWC" if channels_last else "NCHW",
    }
    inputs: dict[str, Any] = {"X": x}
    if size is not None:
        counts = per_axis("size", size, rank, may_vary=True)
        for key, count in zip(("out_d", "out_h", "out_w")[-rank:], counts, strict=True):
            attrs[key] = -1 if isinstance(count, Variable) else count
        if any(isinstance(n, Variable) for n in counts):
            inputs["SizeTensor"] = [
                n if isinstance(n, Variable) else emit_integer(n, "int32") for n in counts
            ]
    elif isinstance(scale_factor, Variable):
        inputs["Scale"] = scale_factor
    else:
        factors = scale_factor if isinstance(scale_factor, list | tuple) else [scale_factor] * rank
        attrs["scale"] = [as_float("scale_factor", factor, low=0) for factor in factors]
        if len(factors) != rank:
            raise ValueError(f"scale_factor must be one number or {rank}, not {scale_factor}")
    return emit(f"{mode}_interp_v2", inputs, attrs, name)


@builder
def upsample(
    x: Variable,
    size: Sizes | None = None,
    scale_factor: Scale | None = None,
    mode: str = "nearest",
    align_corners: bool = False,
    align_mode: int = 0,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Variable:
    """Another name for `interpolate`."""
    return interpolate(x, size, scale_factor, mode, align_corners, align_mode, data_format, name)


@builder
def affine_grid(
    theta: Variable, out_shape: Sizes, align_corners: bool = True, name: str | None = None
) -> Variable:
    """Return the grid with which `grid_sample` applies the affine maps `theta`."""
    attrs = {"output_shape": as_sizes("out_shape", out_shape), "align_corners": bool(align_corners)}
    return emit("affine_grid", {"Theta": theta}, attrs, name)


@builder
def grid_sample(
    x: Variable,
    grid: Variable,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool = True,
    name: str | None = None,
) -> Variable:
    """Read x at the points (x, y) or (x, y, z) of `grid`, where -1 and 1 are its edges."""
    attrs = {
        "mode": as_choice("mode", mode, ("bilinear", "nearest")),
        "padding_mode": as_choice("padding_mode", padding_mode, ("zeros", "border", "reflection")),
        "align_corners": bool(align_corners),
    }
    return emit("grid_sampler", {"X": x, "Grid": grid}, attrs, name)


def _shuffle(
    op_type: str, x: Variable, data_format: str, name: str | None, **counts: int
) -> Variable:
    attrs = {key: as_int(key, count, at_least=1) for key, count in counts.items()}
    return emit(op_type, {"X": x}, {**attrs, "data_format": Space(2, data_format).op_format}, name)


@builder
def pixel_shuffle(
    x: Variable, upscale_factor: int, data_format: str = "NCHW", name: str | None = None
) -> Variable:
    """Turn each run of `upscale_factor` squared channels into a block of pixels."""
    return _shuffle("pixel_shuffle", x, data_format, name, upscale_factor=upscale_factor)


@builder
def pixel_unshuffle(
    x: Variable, downscale_factor: int, data_format: str = "NCHW", name: str | None = None
) -> Variable:
    """Undo `pixel_shuffle`."""
    return _shuffle("pixel_unshuffle", x, data_format, name, downscale_factor=downscale_factor)


@builder
def channel_shuffle(
    x: Variable, groups: int, data_format: str = "NCHW", name: str | None = None
) -> Variable:
    """Interleave the channels of `groups` equal runs."""
    return _shuffle("channel_shuffle", x, data_format, name, groups=groups)
