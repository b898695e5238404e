"""Exports the pools of ONNX and PyTorch: as Paddle's where those agree, or as pads and slices."""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from staticflow._engine import ops
from staticflow._engine.formats.dialect.rewriting import Rewriter
from staticflow._engine.graph import INT32, known, value_range
from staticflow._engine.program import Operator
from staticflow._engine.program.operator import desc_of

_NO_POSITION = _END = int(np.iinfo(np.int32).max)


class _Axis(NamedTuple):
    number: int
    taps: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def reach(self) -> int:
        return (self.taps - 1) * self.dilation

    @property
    def overhang(self) -> int:
        """More padding, with which rounding down gives the windows of `ceil_mode` at any size."""
        return max(min(self.stride - 1, self.reach - self.after), -1)


def export_foreign_pool(out: Rewriter, op: Operator) -> None:
    attrs, (x,) = desc_of(op).attrs, op.input("X")
    sizes, paddings = attrs["ksize"], list(attrs["paddings"])
    widths = (paddings,) * 2 if len(paddings) == len(sizes) else (paddings[::2], paddings[1::2])
    dilations = attrs.pop("dilations") or [1] * len(sizes)
    axes = list(map(_Axis, range(2, len(sizes) + 2), sizes, attrs["strides"], dilations, *widths))
    attrs["ceil_mode"] = attrs["ceil_mode"] and any(_may_round_up(out, op, a) for a in axes)
    if not _paddle_agrees(out, op, axes):
        _Slices(out, op, axes).emit()
        return
    if _is_even(axes):
        attrs["paddings"] = widths[0]
    if attrs.get("pooling_type") == "sum":
        attrs |= {"pooling_type": "avg", "exclusive": False}
        means = out.emit(op.type, {"X": x}, **attrs)
        out.emit("scale", {"X": means}, op.output("Out"), scale=float(math.prod(sizes)))
    else:
        out.keep(op)


def _is_even(axes: list[_Axis]) -> bool:
    return all(axis.before == axis.after for axis in axes)


def _may_round_up(out: Rewriter, op: Operator, axis: _Axis) -> bool:
    """Whether `ceil_mode` may change the number of windows."""
    size, count = (out.type_of(x).shape[axis.number] for x in (*op.input("X"), *op.output("Out")))
    if not known(size):
        return axis.overhang != 0
    return count != (size + axis.before + axis.after - axis.reach - 1) // axis.stride + 1


def _paddle_agrees(out: Rewriter, op: Operator, axes: list[_Axis]) -> bool:
    attrs, kind = desc_of(op).attrs, desc_of(op).attrs.get("pooling_type")
    is_solid = len(axes) <= 3 and all(axis.dilation == 1 for axis in axes)
    if not (is_solid and out.type_of(*op.input("X")).is_float):
        return False
    if kind == "max" or (kind == "avg" and attrs["exclusive"]):
        keeps_last = not attrs["ceil_mode"] or all(a.overhang == a.stride - 1 for a in axes)
        return keeps_last and attrs["padding_algorithm"] != "SAME_LOWER"
    # Of the padding after the input, Paddle's mean counts only as much as there is before it.
    return _is_even(axes) and not attrs["ceil_mode"] and attrs["padding_algorithm"] == "EXPLICIT"


class _Slices:
    """Pools one axis after another, with a slice for each tap."""

    def __init__(self, out: Rewriter, op: Operator, axes: list[_Axis]) -> None:
        self._out, self._op, self._axes, self._attrs = out, op, axes, desc_of(op).attrs

    def emit(self) -> None:
        out, op, kind = self._out, self._op, self._attrs.get("pooling_type", "max")
        (x,) = op.input("X")
        if kind == "max":
            result = self._maxima(x)
        elif kind == "sum":
            result = self._sums(x, 0)
        else:
            ones = out.emit("fill_any_like", {"X": x}, value=1)
            counts = self._sums(ones, int(not self._attrs["exclusive"]))
            result = out.binary("elementwise_div", self._sums(x, 0), counts)
        out.emit("assign", {"X": result}, op.output("Out"))

    def _sums(self, x: str, padding: float) -> str:
        x = self._framed(x, padding, 0)
        for axis in self._axes:
            x = self._combined("elementwise_add", self._taps(x, axis))
        return x

    def _maxima(self, x: str) -> str:
        out, mask = self._out, desc_of(self._op).outputs.get("Mask")
        least = value_range(out.type_of(x).dtype)[0]
        places = self._framed(self._places(x), 0, 0) if mask else None
        x = self._framed(x, least, least)
        for axis in self._axes:
            taps = self._taps(x, axis)
            x = self._combined("elementwise_max", taps)
            if places:
                pairs = zip(taps, self._taps(places, axis), strict=True)
                places = self._combined("elementwise_min", [self._if_at(x, *p) for p in pairs])
        if mask and places:
            out.binary("elementwise_add", places, self._integer(_NO_POSITION), mask)
        return x

    def _places(self, x: str) -> str:
        """Return the positions within a channel, lowered so that a padding of 0 means none."""
        out = self._out
        ones = out.emit("fill_any_like", {"X": x}, value=1, dtype=ops.dtype_code(INT32))
        counts = out.emit("cumsum", {"X": out.emit("reshape2", {"X": ones}, shape=[0, 0, -1])})
        places = out.binary("elementwise_add", counts, self._integer(-_NO_POSITION - 1))
        inputs = {"X": places, "Shape": out.emit("shape", {"Input": x})}
        return out.emit("reshape2", inputs, out.variable("places", out.type_of(ones)))

    def _if_at(self, maxima: str, tap: str, places: str) -> str:
        out = self._out
        is_largest, is_nan = out.binary("equal", tap, maxima), out.binary("not_equal", tap, tap)
        found = out.cast(out.binary("logical_or", is_largest, is_nan), INT32)
        return out.binary("elementwise_mul", places, found)

    def _framed(self, x: str, padding: float, overhang: float) -> str:
        """Fill the padding and then the overhang with these numbers."""
        if self._attrs["padding_algorithm"].startswith("SAME"):
            for axis in self._axes:
                x = self._padded_to_same(x, axis, padding)
            return x
        x = self._padded(x, [(axis.before, axis.after) for axis in self._axes], padding)
        return self._padded(x, [(0, max(self._overhang(a), 0)) for a in self._axes], overhang)

    def _overhang(self, axis: _Axis) -> int:
        return axis.overhang if self._attrs["ceil_mode"] else 0

    def _taps(self, x: str, axis: _Axis) -> list[str]:
        steps: dict[str, Any] = {"axes": [axis.number], "strides": [axis.stride]}
        starts = range(0, axis.reach + 1, axis.dilation)
        ends = [start - axis.reach + min(self._overhang(axis), 0) or _END for start in starts]
        return [
            self._out.emit("strided_slice", {"Input": x}, starts=[start], ends=[end], **steps)
            for start, end in zip(starts, ends, strict=True)
        ]

    def _padded(self, x: str, widths: list[tuple[int, int]], fill: float) -> str:
        paddings = [n for pair in [(0, 0), (0, 0), *widths] for n in pair]
        if not any(paddings):
            return x
        return self._out.emit("pad", {"X": x}, paddings=paddings, pad_value=float(fill))

    def _padded_to_same(self, x: str, axis: _Axis, fill: float) -> str:
        """Only a run can tell the widths, so pad by the most that they can be, and crop."""
        out, integer = self._out, self._integer
        shape = out.emit("shape", {"Input": x})
        size = out.emit(
            "slice", {"Input": shape}, axes=[0], starts=[axis.number], ends=[axis.number + 1]
        )
        last = out.binary("elementwise_sub", size, integer(1))
        spare = out.binary("elementwise_mod", last, integer(axis.stride))
        is_lower = self._attrs["padding_algorithm"] == "SAME_LOWER"
        total = out.binary("elementwise_sub", integer(axis.reach + is_lower), spare)
        total = out.binary("elementwise_max", total, integer(0))
        before = out.binary("elementwise_floordiv", total, integer(2))
        start = out.binary("elementwise_sub", integer(axis.reach), before)
        end = self._combined("elementwise_add", [start, size, integer(axis.reach)])
        wide = self._padded(x, [(a.reach * (a is axis),) * 2 for a in self._axes], fill)
        inputs = {"Input": wide, "StartsTensor": start, "EndsTensor": end}
        return out.emit("slice", inputs, axes=[axis.number])

    def _integer(self, number: int) -> str:
        return self._out.constant(np.array([number], INT32))

    def _combined(self, op_type: str, parts: list[str]) -> str:
        return functools.reduce(functools.partial(self._out.binary, op_type), parts)
