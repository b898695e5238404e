"""Small moves along one axis, which many ops share."""

from __future__ import annotations

import staticflow._engine.graph as g
from staticflow._engine.graph import Shape, Value


def resized(shape: Shape, axis: int, *sizes: int) -> Shape:
    """Return `shape` with these sizes, or with none, in place of one axis."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def moved(x: Value, source: int, destination: int) -> Value:
    order = list(range(x.ndim))
    order.insert(g.normalize_axis(destination, x.ndim), order.pop(source))
    return g.transpose(x, order)


def part(x: Value, axis: int, start: int, length: int, step: int = 1) -> Value:
    return g.slice_axes(x, {axis: g.Span(start, length, step)})


def counting_along(shape: Shape, axis: int) -> Value:
    """Return the positions along an axis, shaped to broadcast against `shape`."""
    return g.iota(resized((1,) * len(shape), axis, shape[axis]))


def flattened(x: Value) -> Value:
    return g.reshape(x, (x.type.size,))


def with_an_axis(x: Value, axis: int) -> tuple[Value, int]:
    """Normalise an axis. As in Paddle, a scalar may name one, and is then a vector."""
    return g.reshape(x, x.shape or (1,)), g.normalize_axis(axis, max(x.ndim, 1))


def require_sizes(shape: list[int]) -> list[int]:
    if any(g.known(size) and size < 0 for size in shape):
        raise ValueError(f"shape {shape} has a negative size")
    return shape
