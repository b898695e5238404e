"""Fourier transforms, as products with their matrix. A last axis of 2 holds complex numbers."""

from __future__ import annotations

import math

from staticflow import tensor
from staticflow._engine.graph import FLOAT64, normalize_axis
from staticflow._engine.program import Variable
from staticflow.frontends.onnx.registry import Node, rule
from staticflow.frontends.onnx.rules.indexing import gather
from staticflow.frontends.onnx.sizes import (
    Size,
    along,
    counting,
    fixed_size,
    integers,
    moved,
    only,
    size,
    sliced,
)
from staticflow.tensor.creation import converted


def _transformed(x: Variable, length: Size, onesided: int) -> Variable:
    """Transform [..., samples, 1 or 2], as if zeros filled it up to `length` samples."""
    count = length // 2 + 1 if onesided else length
    turns = (counting(size(x, -2), 0, 2) * counting(count)) % length
    angles = converted(turns, FLOAT64) * (-2 * math.pi) / tensor.full([], length, FLOAT64)
    cos, sin = tensor.cos(angles), tensor.sin(angles)
    real, *imaginary = tensor.unstack(converted(x, FLOAT64), -1, fixed_size(x, -1))
    parts = [real @ cos, real @ sin]
    for each in imaginary:
        parts = [parts[0] - each @ sin, parts[1] + each @ cos]
    return tensor.stack(parts, -1)


@rule("DFT")
def transform(
    x: Variable,
    dft_length: Variable | None = None,
    axis: Variable | int | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
    node: Node,
) -> Variable:
    if isinstance(axis, Variable):
        (axis,) = integers("the axis", axis)
    axis = normalize_axis((1 if node.version < 20 else -2) if axis is None else axis, x.ndim)
    if inverse:
        raise NotImplementedError("the inverse transform is not supported")
    length = size(x, axis) if dft_length is None else only(dft_length)
    rows = sliced(moved(x, axis, -2), {x.ndim - 2: (0, length)})
    y = _transformed(rows, length, onesided)
    return converted(moved(y, -2, axis), x.dtype)


@rule("STFT")
def short_time_transform(
    signal: Variable,
    frame_step: Variable,
    window: Variable | None = None,
    frame_length: Variable | None = None,
    *,
    onesided: int = 1,
) -> Variable:
    signal = tensor.unsqueeze(signal, 2) if signal.ndim == 2 else signal
    step, samples = only(frame_step), size(signal, 1)
    length = samples if window is None else size(window, 0)
    length = length if frame_length is None else only(frame_length)
    starts = counting((samples - length) // step + 1, 0, 2) * step
    frames = gather(signal, starts + counting(length), axis=1)
    frames = frames if window is None else frames * along(window, 2, 4)
    return converted(_transformed(frames, length, onesided), signal.dtype)
