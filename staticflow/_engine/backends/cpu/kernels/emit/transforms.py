"""Winograd's transforms, on vectors of channels.

A tile's correlation is the transpose of multiplying two polynomials by their values at some points.
Those are 0, pairs of opposite numbers, which share their arithmetic, and infinity.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from staticflow._engine.llvm.builder import Reg

Coefficients = Sequence[Sequence[float]]
Square = list[list[Reg]]

_PAIRS = {2: [1.0], 4: [0.625, 1.5]}
"""The positive points, by a tile's side. Points around 1 round several times less than 1 and 2."""


class Transforms:
    def __init__(self, tile: int) -> None:
        points = [0.0, *[sign * x for x in _PAIRS[tile] for sign in (1, -1)]]
        others = [[q for q in points if q != p] for p in points]
        self._inputs = [[*np.poly(roots)[::-1], 0] for roots in others] + [[*np.poly(points)[::-1]]]
        self._outputs = [[p**i for i in range(tile)] for p in points] + [np.eye(tile)[-1].tolist()]
        self._filters = [
            [p**i / np.prod(np.subtract(p, roots)) for i in range(3)]
            for p, roots in zip(points, others, strict=True)
        ] + [[0, 0, 1]]

    def of_inputs(self, square: Square) -> Square:
        return _both_ways(_to_points, self._inputs, square)

    def of_filters(self, square: Square) -> Square:
        return _both_ways(_to_points, self._filters, square)

    def of_outputs(self, square: Square) -> Square:
        return _both_ways(_to_points, self._outputs, square)

    def to_outputs(self, square: Square) -> Square:
        return _both_ways(_from_points, self._outputs, square)

    def to_filters(self, square: Square) -> Square:
        return _both_ways(_from_points, self._filters, square)


def _both_ways(
    apply: Callable[[Coefficients, Sequence[Reg]], list[Reg]], matrix: Coefficients, square: Square
) -> Square:
    rows = [apply(matrix, row) for row in square]
    columns = [apply(matrix, column) for column in zip(*rows, strict=True)]
    return [list(row) for row in zip(*columns, strict=True)]


def _to_points(matrix: Coefficients, values: Sequence[Reg]) -> list[Reg]:
    """Multiply by the matrix. The rows of a pair differ in the sign of their odd columns."""
    results = [_weighted(matrix[0], values)]
    for row in matrix[1:-1:2]:
        factor = next(x for x in reversed(row[1::2]) if x)
        even = _weighted(row[::2], values[::2])
        odd = _weighted([x / factor for x in row[1::2]], values[1::2])
        results += [_weighted([1, sign * factor], [even, odd]) for sign in (1, -1)]
    return [*results, _weighted(matrix[-1], values)]


def _from_points(matrix: Coefficients, values: Sequence[Reg]) -> list[Reg]:
    """Multiply by the transposed matrix."""
    pairs = [(a + b, a - b) for a, b in zip(values[1:-1:2], values[2:-1:2], strict=True)]
    rows = matrix[0], *matrix[1:-1:2], matrix[-1]
    return [
        _weighted([row[i] for row in rows], [values[0], *[x[i % 2] for x in pairs], values[-1]])
        for i in range(len(matrix[0]))
    ]


def _weighted(weights: Sequence[float], values: Sequence[Reg]) -> Reg:
    terms = [(float(w), x) for w, x in zip(weights, values, strict=True) if w]
    (weight, total), *rest = sorted(terms, key=lambda term: term[0] != 1)
    total = total if weight == 1 else total * weight
    for weight, x in rest:
        total = total + x if weight == 1 else total - x if weight == -1 else x.fma(weight, total)
    return total
