"""Works out a constant mask that depends only on key - query, as causal masks and windows do.

Such a matrix follows from its border: the first column from the bottom up, and then the first row.
So the work is linear in the length, and the mask itself is never made.
"""

from __future__ import annotations

import enum
import math
from typing import NamedTuple

import numpy as np

import staticflow._engine.graph as g
from staticflow._engine.compiler import open_constants
from staticflow._engine.compiler.open_constants import is_any_open
from staticflow._engine.graph import Array, Value
from staticflow._engine.graph.primitives.bundles import CustomGradient
from staticflow._engine.graph.reference import evaluate_function

_PASSING = g.Rounded | CustomGradient
_MAX_DEPTH = 64
_SMALL_ROWS = 64
"""A constant with at most so many times the border's elements is simply computed."""


class _Along(enum.Enum):
    """What the elements vary with."""

    NOTHING = enum.auto()
    QUERIES = enum.auto()
    KEYS = enum.auto()
    DIAGONALS = enum.auto()


class _Matrix(NamedTuple):
    along: _Along
    border: Array


def diagonals_of(mask: Value) -> Array | None:
    """Return the element on each diagonal from 1 - queries to keys - 1, if it is constant."""
    found = _Analysis(*mask.shape[-2:]).matrix(mask, 0)
    return found.border if found and found.along in (_Along.NOTHING, _Along.DIAGONALS) else None


def small_constant(value: Value, limit: int) -> Array | None:
    """Compute `value` if it needs no data, and no tensor of more than `limit` elements."""
    pending, seen = [value], {value}
    while pending:
        x = pending.pop()
        if isinstance(x.primitive, g.Placeholder | g.Bundle) and not isinstance(
            x.primitive, g.Rounded
        ):
            return None
        if x.type.size > limit:
            return None
        pending += [y for y in x.operands if y not in seen]
        seen.update(x.operands)
    try:
        if is_any_open(list(seen)):
            return open_constants.evaluate(value, {})[value]
        return g.evaluate(g.Graph((), (value,)), ())[0]
    except (IndexError, ZeroDivisionError):  # The run will report it.
        return None


class _Analysis:
    def __init__(self, queries: int, keys: int) -> None:
        self._queries, self._keys = queries, keys
        self._found: dict[Value, _Matrix | None] = {}

    def matrix(self, value: Value, depth: int) -> _Matrix | None:
        """Describe `value` as it broadcasts over the scores."""
        if value not in self._found:
            found = self._described(value, depth + 1) if depth < _MAX_DEPTH else None
            is_uniform = found and (found.border == found.border[0]).all()
            self._found[value] = (
                found._replace(along=_Along.NOTHING) if found and is_uniform else found
            )
        return self._found[value]

    def _described(self, value: Value, depth: int) -> _Matrix | None:
        primitive, operands, length = value.primitive, value.operands, self._queries + self._keys
        if isinstance(primitive, g.Full | g.Constant):
            return self._of_array(primitive.reference())
        if isinstance(primitive, g.Broadcast):
            return self.matrix(operands[0], depth)
        if isinstance(primitive, g.Result) and isinstance(operands[0].primitive, _PASSING):
            return self.matrix(operands[0].operands[primitive.index], depth)
        if (array := small_constant(value, _SMALL_ROWS * length)) is not None:
            return self._of_array(array)
        if isinstance(primitive, g.Elementwise) and not value.may_fail:
            parts = [part for x in operands if (part := self.matrix(x, depth))]
            return self._combined(primitive, parts) if len(parts) == len(operands) else None
        if not operands or value.ndim < 2 or operands[0].ndim < 2:
            return None
        if isinstance(primitive, g.Reshape) and operands[0].shape[-2:] == value.shape[-2:]:
            return self.matrix(operands[0], depth)
        if isinstance(primitive, g.Slice) and operands[0].shape == value.shape:
            is_whole = all(span.step > 0 for span in primitive.region)
            return self.matrix(operands[0], depth) if is_whole else None
        if isinstance(primitive, g.Reduce) and primitive.axes == (value.ndim - 1,):
            is_whole = operands[0].shape[-2:] == (self._queries, self._keys)
            return self._by_row(primitive, self.matrix(operands[0], depth)) if is_whole else None
        return None

    def _of_array(self, array: Array) -> _Matrix | None:
        array = array.reshape((1,) * (2 - array.ndim) + array.shape)
        array = array[tuple(slice(None if stride else 1) for stride in array.strides)]
        first = array[(0,) * (array.ndim - 2)]
        if math.prod(array.shape[:-2]) > 1 and not (array == first).all():
            return None
        whole = np.broadcast_to(first, (self._queries, self._keys))
        border = np.concatenate([whole[:0:-1, 0], whole[0]])
        if (first == first[:1]).all():
            return _Matrix(_Along.KEYS, border)
        if (first == first[:, :1]).all():
            return _Matrix(_Along.QUERIES, border)
        return (
            _Matrix(_Along.DIAGONALS, border) if (first[1:, 1:] == first[:-1, :-1]).all() else None
        )

    def _combined(self, primitive: g.Elementwise, parts: list[_Matrix]) -> _Matrix | None:
        kinds = {part.along for part in parts} - {_Along.NOTHING}
        if kinds == {_Along.QUERIES, _Along.KEYS}:
            compares = isinstance(primitive, g.Sub | g.Less | g.LessEqual | g.Equal | g.NotEqual)
            kinds = {_Along.DIAGONALS} if compares and all(map(self._counts, parts)) else kinds
        if len(kinds) > 1:
            return None
        (border,) = evaluate_function(lambda *x: [primitive(*x)], *[x.border for x in parts])
        return _Matrix(next(iter(kinds), _Along.NOTHING), border)

    def _counts(self, part: _Matrix) -> bool:
        """Whether the matrix goes up by one from query to query, or from key to key."""
        corner = self._queries - 1
        line = part.border[corner::-1] if part.along is _Along.QUERIES else part.border[corner:]
        return line.dtype.kind in "if" and bool((np.diff(line) == 1).all() and line[0] % 1 == 0)

    def _by_row(self, reduce: g.Reduce, part: _Matrix | None) -> _Matrix | None:
        if not part or part.along not in (_Along.NOTHING, _Along.DIAGONALS):
            return None
        rows = np.lib.stride_tricks.sliding_window_view(part.border, self._keys)[::-1]
        return self._of_array(np.asarray(type(reduce)((1,)).reference(rows), rows.dtype))
