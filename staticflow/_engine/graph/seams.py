"""The ways in which a node's work falls into equal parts that do not depend on each other."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from staticflow._engine.graph.core import Primitive, Value
from staticflow._engine.graph.primitives.contraction import Contract
from staticflow._engine.graph.primitives.elementwise import Elementwise
from staticflow._engine.graph.primitives.indexing import Take
from staticflow._engine.graph.primitives.movement import (
    Assemble,
    Broadcast,
    Fold,
    Region,
    Reshape,
    Slice,
    Span,
    Transpose,
    Unfold,
)
from staticflow._engine.graph.primitives.reduction import Reduce, Sum


class Seam(NamedTuple):
    result: int | None
    """The axis along which the parts' results are joined, or None if they are added."""
    operands: tuple[int | None, ...]
    """The axis along which each operand is cut, or None if every part reads all of it."""


def seams_of(node: Value, parts: int) -> Iterator[Seam]:
    for seam in _seams(node) if node.type.size else ():
        cut = zip((node, *node.operands), (seam.result, *seam.operands), strict=True)
        if all(axis is None or x.shape[axis] % parts == 0 for x, axis in cut):
            yield seam


def seam_along(contraction: Contract, letter: str) -> Seam:
    terms = contraction.result, contraction.left, contraction.right
    result, *operands = (term.index(letter) if letter in term else None for term in terms)
    return Seam(result, tuple(operands))


def _seams(node: Value) -> Iterator[Seam]:
    operands = node.operands
    match node.primitive:
        case Contract(left, right, _) as contraction:
            yield from (seam_along(contraction, letter) for letter in dict.fromkeys(left + right))
        case Broadcast():
            added = node.ndim - operands[0].ndim
            for axis, size in enumerate(node.shape):
                is_own = axis >= added and operands[0].shape[axis - added] == size
                yield Seam(axis, (axis - added if is_own else None,))
        case Transpose(order):
            yield from (Seam(axis, (source,)) for axis, source in enumerate(order))
        case Reshape():
            before = {math.prod(operands[0].shape[:i]): i for i in range(operands[0].ndim)}
            for axis in range(node.ndim):
                if (source := before.get(math.prod(node.shape[:axis]))) is not None:
                    yield Seam(axis, (source,))
        case Take():
            yield from (Seam(axis, (None, axis)) for axis in range(operands[1].ndim))
        case primitive:
            yield from (Seam(axis, (axis,) * len(operands)) for axis in _untouched_axes(node))
            if isinstance(primitive, Sum):
                yield from (Seam(None, (axis,)) for axis in primitive.axes)


def _untouched_axes(node: Value) -> list[int]:
    def spanned(regions: Sequence[Region], shape: Sequence[int]) -> list[int]:
        return [i for i, size in enumerate(shape) if all(x[i] == Span(0, size) for x in regions)]

    match node.primitive:
        case Elementwise():
            return list(range(node.ndim))
        case Reduce(axes):
            return [axis for axis in range(node.ndim) if axis not in axes]
        case Slice(region):
            return spanned([region], node.operands[0].shape)
        case Assemble(shape, regions):
            return spanned(regions, shape)
        case Unfold(windows) | Fold(windows):
            rank = min(node.ndim, node.operands[0].ndim)
            return sorted(set(range(rank)) - {window.axis % rank for window in windows})
    return []


def primitive_of_a_part(node: Value, seam: Seam, parts: int) -> Primitive:
    shape = tuple(n // parts if i == seam.result else n for i, n in enumerate(node.shape))

    def narrowed(region: Region) -> Region:
        return tuple(Span(0, shape[i]) if i == seam.result else x for i, x in enumerate(region))

    match node.primitive:
        case Broadcast() | Reshape() | Fold() as primitive:
            return replace(primitive, shape=shape)
        case Slice(region):
            return Slice(narrowed(region))
        case Assemble(_, regions, fill):
            return Assemble(shape, tuple(map(narrowed, regions)), fill)
    return node.primitive
