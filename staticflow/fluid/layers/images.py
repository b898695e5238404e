"""Pooling, resizing and reshuffling images."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from staticflow import tensor as T
from staticflow._engine.program import Variable
from staticflow.fluid._conventions import layer, named_layer
from staticflow.nn import functional as F
from staticflow.nn.functional.common import size_of
from staticflow.nn.functional.windows import Padding, Space, per_axis
from staticflow.tensor.arguments import (
    Ints,
    Number,
    Size,
    Sizes,
    as_choice,
    as_float,
    as_int,
    as_variable,
)
from staticflow.tensor.building import emit, emit_integer

__all__ = [
    "adaptive_pool2d",
    "adaptive_pool3d",
    "affine_grid",
    "fsp_matrix",
    "grid_sampler",
    "image_resize",
    "image_resize_short",
    "pixel_shuffle",
    "pool2d",
    "pool3d",
    "resize_bilinear",
    "resize_nearest",
    "resize_trilinear",
    "shuffle_channel",
    "temporal_shift",
    "unfold",
]

unfold, pixel_shuffle = layer(F.unfold), layer(F.pixel_shuffle)

_POOLS = ("max", "avg")


def _pool(rank: int, layout: str) -> Callable[..., Variable]:
    def pool(
        input: Variable,
        pool_size: Ints = -1,
        pool_type: str = "max",
        pool_stride: Ints = 1,
        pool_padding: Padding = 0,
        global_pooling: bool = False,
        use_cudnn: bool = True,
        ceil_mode: bool = False,
        name: str | None = None,
        exclusive: bool = True,
        data_format: str = layout,
    ) -> Variable:
        space = Space(rank, data_format)
        attrs = {
            "pooling_type": as_choice("pool_type", pool_type, _POOLS),
            "ksize": space.sizes("pool_size", 1 if global_pooling else pool_size),
            "strides": space.sizes("pool_stride", 1 if global_pooling else pool_stride),
            "global_pooling": bool(global_pooling),
            "ceil_mode": bool(ceil_mode),
            "exclusive": bool(exclusive),
            **space.attrs(0 if global_pooling else pool_padding),
        }
        return emit(f"pool{rank}d", {"X": space.checked(input)}, attrs, name)

    return named_layer(f"pool{rank}d", "Take the maximum or mean of each window, or of all.", pool)


def _adaptive_pool(rank: int) -> Callable[..., Any]:
    def pool(
        input: Variable,
        pool_size: Ints,
        pool_type: str = "max",
        require_index: bool = False,
        name: str | None = None,
    ) -> Any:
        if as_choice("pool_type", pool_type, _POOLS) == "avg" and require_index:
            raise ValueError("a mean has no index; require_index is for pool_type='max'")
        function = getattr(F, f"adaptive_{pool_type}_pool{rank}d")
        return function(input, pool_size, *[True] * bool(require_index), name=name)

    return named_layer(f"adaptive_pool{rank}d", "Pool down to `pool_size` on each axis.", pool)


pool2d, pool3d = _pool(2, "NCHW"), _pool(3, "NCDHW")
adaptive_pool2d, adaptive_pool3d = _adaptive_pool(2), _adaptive_pool(3)


@layer
def image_resize(
    input: Variable,
    out_shape: Sizes | None = None,
    scale: Number | None = None,
    name: str | None = None,
    resample: str = "BILINEAR",
    actual_shape: Variable | None = None,
    align_corners: bool = True,
    align_mode: int = 1,
    data_format: str = "NCHW",
) -> Variable:
    """Resize to `out_shape`, or by `scale`. By default the corner pixels of both sizes coincide."""
    methods = "BILINEAR", "NEAREST", "TRILINEAR", "BICUBIC", "LINEAR"
    method = as_choice("resample", resample.upper(), methods).lower()
    space = Space(as_variable(input).ndim - 2, data_format.replace("NCW", "NCL"))
    attrs: dict[str, Any] = {
        "interp_method": method,
        "align_corners": bool(align_corners),
        "align_mode": as_int("align_mode", align_mode),
        "data_layout": "NCHW" if space.channel == 1 else "NHWC",
    }
    out_shape = out_shape if actual_shape is None else actual_shape
    if out_shape is None:
        if scale is None:
            raise ValueError("give out_shape or scale")
        if not isinstance(scale, Variable) and as_float("scale", scale, 0).is_integer():
            attrs["scale"] = [float(scale)] * space.rank
            return emit(f"{method}_interp_v2", {"X": input}, attrs, name)
        out_shape = [_scaled(size_of(input, axis), scale) for axis in space.axes]
    counts = per_axis("out_shape", out_shape, space.rank, may_vary=True)
    for key, count in zip(("out_d", "out_h", "out_w")[-space.rank :], counts, strict=True):
        attrs[key] = -1 if isinstance(count, Variable) else count
    fed = None
    if any(isinstance(n, Variable) for n in counts):
        fed = [n if isinstance(n, Variable) else emit_integer(n, "int32") for n in counts]
    return emit(f"{method}_interp_v2", {"X": input, "SizeTensor": fed}, attrs, name)


def _scaled(size: Any, scale: Number) -> Any:
    """The sizes are rounded first, and the step between pixels follows from those."""
    if not (isinstance(size, Variable) or isinstance(scale, Variable)):
        return int(size * scale)
    size = T.cast(size, "float32") if isinstance(size, Variable) else size
    return T.cast(size * scale, "int32")


def _blending(method: str, layout: str) -> Callable[..., Variable]:
    def resize(
        input: Variable,
        out_shape: Sizes | None = None,
        scale: Number | None = None,
        name: str | None = None,
        actual_shape: Variable | None = None,
        align_corners: bool = True,
        align_mode: int = 1,
        data_format: str = layout,
    ) -> Variable:
        how = method, actual_shape, align_corners, align_mode, data_format
        return image_resize(input, out_shape, scale, name, *how)

    return named_layer(f"resize_{method}", f"Do a {method} `image_resize`.", resize)


resize_bilinear, resize_trilinear = _blending("bilinear", "NCHW"), _blending("trilinear", "NCDHW")


@layer
def resize_nearest(
    input: Variable,
    out_shape: Sizes | None = None,
    scale: Number | None = None,
    name: str | None = None,
    actual_shape: Variable | None = None,
    align_corners: bool = True,
    data_format: str = "NCHW",
) -> Variable:
    """Do an `image_resize` that takes the nearest pixel."""
    how = "NEAREST", actual_shape, align_corners, 1, data_format
    return image_resize(input, out_shape, scale, name, *how)


@layer
def image_resize_short(input: Variable, out_short_len: int, resample: str = "BILINEAR") -> Variable:
    """Resize, in proportion, until the shorter side has this length."""
    sides = Space(2).checked(input).shape[2:]
    sizes = [int(side * out_short_len / min(sides) + 0.5) for side in sides]
    return image_resize(input, sizes, resample=resample)


@layer
def affine_grid(theta: Variable, out_shape: Sizes, name: str | None = None) -> Variable:
    """Return the points to which affine maps take the pixels of an image."""
    return F.affine_grid(theta, out_shape, name=name)


@layer
def grid_sampler(x: Variable, grid: Variable, name: str | None = None) -> Variable:
    """Read images at the points of a grid, between their pixels."""
    return F.grid_sample(x, grid, name=name)


@layer
def shuffle_channel(x: Variable, group: int, name: str | None = None) -> Variable:
    """Interleave the channels of `group` groups."""
    return F.channel_shuffle(x, group, name=name)


@layer
def temporal_shift(
    x: Variable, seg_num: int, shift_ratio: float = 0.25, name: str | None = None
) -> Variable:
    """Take one share of the channels from a clip's previous frame, and one from its next."""
    _, channels, *sides = Space(2).checked(x).shape
    cuts = [0, int(channels * shift_ratio), int(channels * 2 * shift_ratio), channels]
    clips = T.reshape(x, [-1, seg_num, channels, *sides])
    clips = F.pad(clips, [0, 0, 1, 1, *[0] * 6])
    pieces = [
        clips[:, start : start + seg_num, low:high]
        for start, low, high in zip((0, 2, 1), cuts, cuts[1:], strict=False)
    ]
    return T.reshape(T.concat(pieces, 2), [-1, channels, *sides], name)


@layer
def fsp_matrix(x: Variable, y: Variable) -> Variable:
    """Return the mean over the pixels of the products of each channel of `x` with each of `y`."""
    x, y = (T.reshape(Space(2).checked(each), [0, 0, -1]) for each in (x, y))
    pixels: Size = size_of(x, 2)
    return T.matmul(x, y, transpose_y=True) / pixels
