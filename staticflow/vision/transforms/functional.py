"""Functions of a picture: a Pillow image, an array in HW or HWC, or a tensor in CHW or NCHW."""

from __future__ import annotations

import numbers
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from staticflow._engine.eager.tensor import Tensor, tensor_of
from staticflow._engine.program import Variable, builder
from staticflow.tensor import creation
from staticflow.tensor.arguments import Ints, as_choice, as_float, as_int, as_ints
from staticflow.vision.transforms import _arrays, _geometry, _pillow, _tensors

Picture = Any
Fill = float | str | Sequence[float] | None


def _kind(img: Picture) -> Any:
    """Return the module that transforms this kind of picture."""
    if isinstance(img, np.ndarray) and img.ndim in (2, 3):
        return _arrays
    if isinstance(img, Variable) and img.ndim in (3, 4):
        return _tensors
    if (loaded := sys.modules.get("PIL.Image")) and isinstance(img, loaded.Image):
        return _pillow
    shape = f" of shape {list(img.shape)}" if isinstance(img, np.ndarray | Variable) else ""
    raise TypeError(
        "a picture is a Pillow image, an array in HW or HWC, or a tensor in CHW or NCHW, "
        f"not {type(img).__name__}{shape}"
    )


def size_of(img: Picture) -> tuple[int, int]:
    """Return the height and the width."""
    height, width = _kind(img).size_of(img)
    return height, width


def as_extent(name: str, size: Ints) -> tuple[int, int]:
    sizes = as_ints(name, size, at_least=1)
    if len(sizes) not in (1, 2):
        raise ValueError(f"{name} must be one size, or a height and a width, not {size!r}")
    return sizes[0], sizes[-1]


def _point(name: str, given: Any) -> tuple[float, float]:
    if np.shape(given) != (2,):
        raise ValueError(f"{name} must be two numbers, not {given!r}")
    return as_float(name, given[0]), as_float(name, given[1])


def _is_channels_first(data_format: str) -> bool:
    return as_choice("data_format", data_format.upper(), ("CHW", "HWC")) == "CHW"


@builder
def to_tensor(pic: Picture, data_format: str = "CHW") -> Picture:
    """Return a picture as a tensor. Bytes become float32 between 0 and 1."""
    kind, is_first = _kind(pic), _is_channels_first(data_format)
    if kind is _tensors:
        return pic if is_first else pic.moveaxis(-3, -1)
    if kind is _pillow and pic.mode in ("1", "I;16"):
        pic = pic.convert("L" if pic.mode == "1" else "I")
    pixels = np.atleast_3d(np.asarray(pic))
    pixels = pixels.transpose(2, 0, 1) if is_first else pixels
    if pixels.dtype == np.uint8:
        pixels = pixels / np.float32(255)
    return tensor_of(np.array(pixels, order="C"))


@builder
def normalize(
    img: Picture, mean: Any, std: Any, data_format: str = "CHW", to_rgb: bool = False
) -> Picture:
    """Return (img - mean) / std, with a number for each channel. An image becomes an array.

    `to_rgb` first reverses the last axis.
    """
    shape = (-1, 1, 1) if _is_channels_first(data_format) else (1, 1, -1)
    mean, std = (np.asarray(x, np.float32).reshape(shape) for x in (mean, std))
    if isinstance(img, Variable) and not (isinstance(img, Tensor) and img.stop_gradient):
        mean, std = (creation.to_tensor(x, img.dtype) for x in (mean, std))
        return ((img.flip(-1) if to_rgb else img) - mean) / std
    # Nearly every sample of a loader comes here, and NumPy costs less than recording two ops.
    pixels = np.asarray(img, None if isinstance(img, np.ndarray | Tensor) else np.float32)
    result = ((pixels[..., ::-1] if to_rgb else pixels) - mean) / std
    return tensor_of(np.ascontiguousarray(result)) if isinstance(img, Tensor) else result


@builder
def resize(img: Picture, size: Ints, interpolation: str = "bilinear") -> Picture:
    """Resize to a height and a width, or so that the shorter side has one size."""
    extent, (height, width) = as_extent("size", size), size_of(img)
    if (shorter := min(height, width)) < 1:
        raise ValueError(f"cannot resize a picture of {height} by {width}")
    if isinstance(size, numbers.Integral):
        extent = extent[0] * height // shorter, extent[0] * width // shorter
    return _kind(img).resize(img, extent, interpolation)


@builder
def pad(img: Picture, padding: Ints, fill: Fill = 0, padding_mode: str = "constant") -> Picture:
    """Add margins: one for all sides, one for x and one for y, or left, top, right and bottom."""
    margins = as_ints("padding", padding, at_least=0)
    if len(margins) not in (1, 2, 4):
        raise ValueError(f"padding must be 1, 2 or 4 numbers, not {padding!r}")
    mode = as_choice("padding_mode", padding_mode, ("constant", "edge", "reflect", "symmetric"))
    return _kind(img).pad(img, margins * (4 // len(margins)), fill, mode)


@builder
def crop(img: Picture, top: int, left: int, height: int, width: int) -> Picture:
    """Return a rectangle of the picture."""
    return _kind(img).crop(img, top, left, height, width)


@builder
def center_crop(img: Picture, output_size: Ints) -> Picture:
    """Return the middle of the picture. Where that is too small, the rest is zeros."""
    extent = as_extent("output_size", output_size)
    top, left = (round((old - new) / 2) for old, new in zip(size_of(img), extent, strict=True))
    below, beside = (max(new - old, 0) for old, new in zip(size_of(img), extent, strict=True))
    if below or beside:
        img, top, left = pad(img, (beside, below)), top + below, left + beside
    return crop(img, top, left, *extent)


@builder
def hflip(img: Picture) -> Picture:
    """Swap left and right."""
    return _kind(img).flip(img, 1)


@builder
def vflip(img: Picture) -> Picture:
    """Swap top and bottom."""
    return _kind(img).flip(img, 0)


@builder
def rotate(
    img: Picture,
    angle: float,
    interpolation: str = "nearest",
    expand: bool = False,
    center: Sequence[float] | None = None,
    fill: Fill = 0,
) -> Picture:
    """Turn anticlockwise by degrees. With `expand`, the result grows to hold the corners."""
    center = None if center is None else _point("center", center)
    return _kind(img).rotate(img, as_float("angle", angle), interpolation, expand, center, fill)


@builder
def affine(
    img: Picture,
    angle: float,
    translate: Sequence[float],
    scale: float,
    shear: float | Sequence[float],
    interpolation: str = "nearest",
    fill: Fill = 0,
    center: Sequence[float] | None = None,
) -> Picture:
    """Shear and turn by degrees, scale, and shift by pixels."""
    if as_float("scale", scale) <= 0:
        raise ValueError(f"scale must be positive, not {scale}")
    slants: Any = (shear, 0) if isinstance(shear, numbers.Real) else shear
    slants = _point("shear", [*slants, *slants] if len(slants) == 1 else slants)
    motion = as_float("angle", angle), _point("translate", translate), scale, slants
    center = None if center is None else _point("center", center)
    return _kind(img).affine(img, motion, center, interpolation, fill)


@builder
def perspective(
    img: Picture,
    startpoints: Sequence[Sequence[float]],
    endpoints: Sequence[Sequence[float]],
    interpolation: str = "nearest",
    fill: Fill = 0,
) -> Picture:
    """Warp so that four points (x, y) move to four others."""
    sources, targets = np.asarray(startpoints, float), np.asarray(endpoints, float)
    if not sources.shape == targets.shape == (4, 2):
        raise ValueError("startpoints and endpoints must each be four points (x, y)")
    return _kind(img).perspective(img, _geometry.homography(sources, targets), interpolation, fill)


@builder
def to_grayscale(img: Picture, num_output_channels: int = 1) -> Picture:
    """Return the brightness of an RGB picture, in one channel or in three equal ones."""
    if as_int("num_output_channels", num_output_channels) not in (1, 3):
        raise ValueError(f"num_output_channels must be 1 or 3, not {num_output_channels}")
    return _kind(img).to_grayscale(img, num_output_channels)


@builder
def adjust_brightness(img: Picture, brightness_factor: float) -> Picture:
    """Blend with black: a factor of 0 gives that, and 1 the picture."""
    return _kind(img).adjust_brightness(img, as_float("the factor", brightness_factor, low=0))


@builder
def adjust_contrast(img: Picture, contrast_factor: float) -> Picture:
    """Blend with a plain grey: a factor of 0 gives that, and 1 the picture."""
    return _kind(img).adjust_contrast(img, as_float("the factor", contrast_factor, low=0))


@builder
def adjust_saturation(img: Picture, saturation_factor: float) -> Picture:
    """Blend with the picture in grey: a factor of 0 gives that, and 1 the picture."""
    return _kind(img).adjust_saturation(img, as_float("the factor", saturation_factor, low=0))


@builder
def adjust_hue(img: Picture, hue_factor: float) -> Picture:
    """Move the colours round their circle, by up to half a turn either way."""
    return _kind(img).adjust_hue(img, as_float("hue_factor", hue_factor, -0.5, 0.5))


@builder
def erase(img: Picture, i: int, j: int, h: int, w: int, v: Any, inplace: bool = False) -> Picture:
    """Fill with `v` the `h` rows from row `i`, in the `w` columns from column `j`."""
    return _kind(img).erase(img, slice(i, i + h), slice(j, j + w), v, inplace)
