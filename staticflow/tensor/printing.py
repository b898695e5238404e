"""Shows a dynamic tensor as Paddle does."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from staticflow._engine.graph import Array, kind_of, wide
from staticflow._engine.program import builder
from staticflow.tensor.arguments import as_int

_INDENT = len("Tensor(")


@dataclass
class _Options:
    precision: int = 8
    threshold: int = 1000
    edgeitems: int = 3
    linewidth: int = 80
    sci_mode: bool = False


_options = _Options()


@builder
def set_printoptions(
    precision: int | None = None,
    threshold: int | None = None,
    edgeitems: int | None = None,
    sci_mode: bool | None = None,
    linewidth: int | None = None,
) -> None:
    """Choose how tensors print. One of more than `threshold` elements shows only its edges."""
    given = {
        "precision": precision,
        "threshold": threshold,
        "edgeitems": edgeitems,
        "linewidth": linewidth,
    }
    counts = {name: as_int(name, x, at_least=0) for name, x in given.items() if x is not None}
    vars(_options).update(counts, **({} if sci_mode is None else {"sci_mode": bool(sci_mode)}))


def described(array: Array, stop_gradient: bool) -> str:
    header = f"shape={list(array.shape)}, dtype={array.dtype}, place=Place(cpu)"
    body = _Table(array.astype(wide(array.dtype), copy=False)).text() if array.size else "[]"
    return f"Tensor({header}, stop_gradient={stop_gradient},\n{' ' * _INDENT}{body})"


class _Table:
    def __init__(self, array: Array) -> None:
        self._array, self._is_cut = array, array.size > _options.threshold
        shown = array[np.ix_(*map(self._positions, array.shape))] if array.ndim else array
        self._width = max(len(self._number(x)) for x in shown.flat)
        self._has_signs = bool((shown < 0).any())

    def _positions(self, size: int) -> list[int]:
        edge = _options.edgeitems
        is_long = self._is_cut and size > 2 * edge
        return [*range(edge), *range(size - edge, size)] if is_long else list(range(size))

    def _number(self, x: Any) -> str:
        if kind_of(self._array.dtype) != "f":
            return str(x)
        if _options.sci_mode:
            return f"{x:.{_options.precision}e}"
        is_whole = math.isinf(x) or float(x).is_integer()
        return f"{x:.0f}." if is_whole else f"{x:.{_options.precision}f}"

    def _cell(self, x: Any) -> str:
        text = self._number(x)
        has_room = self._has_signs and not x < 0 and len(text) < self._width
        return (" " * has_room + text).ljust(self._width)

    def text(self) -> str:
        return self._part(self._array, _INDENT) if self._array.ndim else self._cell(self._array[()])

    def _part(self, part: Array, indent: int) -> str:
        positions, margin = self._positions(len(part)), " " * (indent + 1)
        if part.ndim > 1:
            items = [self._part(part[i], indent + 1) for i in positions]
        else:
            items = [self._cell(part[i]) for i in positions]
        if len(positions) < len(part):
            items.insert(len(items) // 2, "...")
        if part.ndim > 1:
            return "[" + ("," + "\n" * (part.ndim - 1) + margin).join(items) + "]"
        count = max((_options.linewidth - indent) // (self._width + 2), 1)
        lines = [", ".join(items[i : i + count]) for i in range(0, len(items), count)]
        return "[" + f",\n{margin}".join(lines) + "]"
