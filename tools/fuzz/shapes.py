"""Opens some sizes of a drawn program's inputs, and draws feeds of other shapes."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from staticflow import static
from staticflow._engine.graph import UNKNOWN
from staticflow._engine.program.variable import set_type, type_of
from tools.fuzz.programs import MAX_ELEMENTS, SIZES, Draw

SHAPES = 4


def other_feeds(draw: Draw, program: static.Program) -> Iterator[dict[str, np.ndarray]]:
    """Axes that were equally long stay so. Their slices are drawn from those of the first feed."""
    first = draw.feed
    sizes = sorted({n for array in first.values() for n in array.shape if n > 1})
    varying = draw.sample(sizes, min(len(sizes), draw.choice([1, 1, 2])))
    for variable in map(program.global_block().var, first):
        shape = [UNKNOWN if n in varying else n for n in variable.shape]
        set_type(variable, type_of(variable).with_shape(shape))
    for _ in range(SHAPES if varying else 0):
        new = {
            n: draw.choice([*SIZES, *range(max(n - 9, 2), 2 * n + 9, 1 + n // 16)]) for n in varying
        }
        shapes = [[new.get(n, n) for n in array.shape] for array in first.values()]
        if max(map(math.prod, shapes)) <= 4 * MAX_ELEMENTS:
            picks = {n: np.array(draw.choices(range(n), k=count), int) for n, count in new.items()}
            yield {name: _picked(array, picks) for name, array in first.items()}


def _picked(array: np.ndarray, picks: dict[int, np.ndarray]) -> np.ndarray:
    for axis, size in enumerate(array.shape):
        array = array.take(picks[size], axis) if size in picks else array
    return array
