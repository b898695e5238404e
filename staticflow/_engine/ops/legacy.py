"""Ops of Paddle 1 that no function of Paddle 2 appends."""

from __future__ import annotations

import functools
import math
from typing import Any

import staticflow._engine.graph as g
from staticflow._engine.graph import Value
from staticflow._engine.ops.axes import counting_along
from staticflow._engine.ops.dtypes import require_float
from staticflow._engine.ops.lod import table_for
from staticflow._engine.ops.registry import op
from staticflow._engine.ops.suppression import multiclass_nms

_LOG_OF_ZERO = -1e20


@op("cross_entropy", "X Label", "Y")
def cross_entropy(
    x: Value, label: Value, *, soft_label: bool = False, ignore_index: int = -100
) -> Value:
    """`x` holds probabilities. The result has the shape of a hard label."""
    if soft_label:
        if not g.shapes_agree(label.shape, x.shape):
            raise ValueError("soft labels must have the shape of the input")
        logs = g.maximum(g.log(require_float(x)), _LOG_OF_ZERO)
        return -g.reduce_sum(g.stop_gradient(label) * logs, -1, keepdim=True)
    if label.dtype.kind not in "iu":
        raise TypeError(f"labels must be integers, not {label.dtype}, unless soft_label is set")
    column = g.cast(label if label.ndim == x.ndim else g.reshape(label, (*label.shape, 1)), g.INT64)
    ignored = g.equal(column, ignore_index)
    chosen = g.where(ignored, 1, g.pick(require_float(x), g.where(ignored, 0, column), -1))
    return g.reshape(-g.maximum(g.log(chosen), _LOG_OF_ZERO), label.shape)


@op("cos_sim", "X Y")
def cosine(x: Value, y: Value) -> Value:
    """`y` has a row for each row of `x`, or one for all."""
    x, y = (g.reshape(require_float(v), (v.shape[0], math.prod(v.shape[1:]))) for v in (x, y))
    xy, xx, yy = (g.reduce_sum(a * b, 1, keepdim=True) for a, b in ((x, y), (x, x), (y, y)))
    return xy / (g.sqrt(xx) * g.sqrt(yy))


@op("lrn")
def local_response_norm(
    x: Value, *, n: int, k: float, alpha: float, beta: float, data_format: str = "NCHW"
) -> Value:
    if require_float(x).ndim != 4:
        raise ValueError("the input must have 4 axes")
    axis = 3 if data_format == "NHWC" else 1
    widths = [((n - 1) // 2, n // 2) if i == axis else (0, 0) for i in range(4)]
    energy = g.reduce_sum(g.unfold(g.pad(x * x, widths), [g.Window(axis, n)]), -1)
    return x * g.power(energy * alpha + k, -beta)


@op("add_position_encoding")
def add_positions(x: Value, *, alpha: float = 1, beta: float = 1) -> Value:
    if require_float(x).ndim != 3 or x.shape[2] % 2:
        raise ValueError("the input must be [batch, steps, an even number of features]")
    half = x.shape[2] // 2
    exponents = g.cast(g.iota([half]), g.FLOAT64) / (half - 1) if half > 1 else 1
    steps = g.cast(counting_along((x.shape[1], 1), 0), g.FLOAT64)
    angles = steps / g.power(g.full([half], 1e4, g.FLOAT64), exponents)
    return x * alpha + g.cast(g.concat([g.sin(angles), g.cos(angles)], 1), x.dtype) * beta


@op("multiclass_nms", "BBoxes Scores", "Out OutLod")
@functools.wraps(multiclass_nms)
def detections_by_image(boxes: Value, scores: Value, **attrs: Any) -> tuple[Value, Value]:
    rows, _, counts = multiclass_nms(boxes, scores, **attrs)
    return rows, table_for(g.cast(counts, g.INT64), rows.shape[0] + 1)
