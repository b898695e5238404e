"""Reading images between their pixels, where the engine's ops agree with PyTorch's."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

import staticflow.nn.functional as F
from staticflow import tensor as sf
from staticflow._engine.graph import TensorType
from staticflow._engine.program import Variable
from staticflow.frontends.aten.rules.shapes import swap
from staticflow.frontends.aten.table import rule
from staticflow.frontends.aten.tensors import as_constant


def _sizes_tell_the_scales(x: Variable, out: TensorType, given: Sequence[Any]) -> bool:
    """The scales come as a list, or one by one. A size may have been rounded down from one."""
    scales = given[0] if isinstance(given[0], list) else given
    return all(
        not s or s * n == m for s, n, m in zip(scales, x.shape[2:], out.shape[2:], strict=False)
    )


@rule("upsample_nearest1d upsample_nearest2d upsample_nearest3d")
def repeat_pixels(x: Variable, _: object, *scales: Any, out: TensorType) -> Any:
    is_whole = not any(map(int.__mod__, out.shape[2:], x.shape[2:]))
    if not is_whole or not _sizes_tell_the_scales(x, out, scales):
        return NotImplemented
    for axis in range(2, x.ndim):
        x = sf.repeat_interleave(x, out.shape[axis] // x.shape[axis], axis)
    return x


def _blending(mode: str, rank: int) -> None:
    @rule(f"upsample_{mode}{rank}d")
    def blend(x: Variable, _: object, aligns: bool, *scales: Any, out: TensorType) -> Any:
        if 1 in out.shape[2:] or not _sizes_tell_the_scales(x, out, scales):
            return NotImplemented
        layout = ("NCW", "NCHW", "NCDHW")[rank - 1]
        return F.interpolate(x, out.shape[2:], None, mode, aligns, data_format=layout)


for _mode, _rank in ("linear", 1), ("bilinear", 2), ("bicubic", 2), ("trilinear", 3):
    _blending(_mode, _rank)


def _antialiased(name: str) -> None:
    @rule(f"{name}.default")
    def resize(x: Variable, sizes: Sequence[int], aligns: bool, *scales: float | None) -> Variable:
        """Each axis in turn is multiplied by a constant: an identity matrix, resized."""
        for size, scale in zip(sizes, scales, strict=True):
            x, count = swap(x, -2), x.shape[-2]
            identity = torch.eye(count, dtype=torch.float64)[None, None]
            weights = getattr(torch.ops.aten, name)(identity, [count, size], aligns, None, scale)
            x = sf.matmul(x, sf.cast(as_constant(weights[0, 0]), x.dtype))
        return x


_antialiased("_upsample_bilinear2d_aa")
_antialiased("_upsample_bicubic2d_aa")


@rule("grid_sampler")
def grid_sample(x: Variable, grid: Variable, mode: int, padding: int, aligns: bool) -> Any:
    if mode:  # Nearest rounds ties to even here, and the engine has no bicubic.
        return NotImplemented
    return F.grid_sample(x, grid, "bilinear", ("zeros", "border", "reflection")[padding], aligns)
