"""Finds attention where ops spell it out: a product, scales and masks, a softmax, and a product.

It does so while the ops are traced, so that autodiff meets the one primitive.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

import staticflow._engine.graph as g
from staticflow._engine.compiler.open_constants import Step, constant_steps, value_from
from staticflow._engine.compiler.tracing.diagonals import diagonals_of, small_constant
from staticflow._engine.graph import Value
from staticflow._engine.graph.primitives.attention import HIDING
from staticflow._engine.graph.primitives.neural import Softmax
from staticflow._engine.sizes import decided, per_shape, pinned

MIN_LENGTH = 16
"""The shortest length to fuse. Fewer queries would leave lanes empty, and have few scores."""
_MAX_STEPS = 6
"""The most scales and masks before the softmax. The search may try both operands of each."""
_NO_BAND = False, 0, 0


class _Mask(NamedTuple):
    value: Value
    fill: float | None


@dataclass(frozen=True)
class _Scores:
    """What lies between the first product and the softmax."""

    product: Value
    scale: float = 1
    masks: tuple[_Mask, ...] = ()
    factors: tuple[tuple[g.Elementwise, Value], ...] = ()
    """Tensors that scale whole rows of the scores, and so can scale the query instead."""


def with_attention_fused(result: Value, may_bypass: Callable[[Value], bool]) -> Value:
    """If `result` ends an attention whose steps we all `may_bypass`, return it fused."""
    finder, moves = _Finder(may_bypass), []
    inner = _passed_on(result) or result
    while isinstance(inner.primitive, g.Cast | g.Reshape | g.Transpose):
        if inner.operands[0].site != result.site:
            return result
        moves.append(inner.primitive)
        inner = inner.operands[0]
    if not (fused := finder.mixing(inner)):
        return result
    for move in reversed(moves):
        fused = move(fused)
    return fused


def _passed_on(value: Value) -> Value | None:
    """Return the value that `value` only renames or rounds, if there is one."""
    primitive, operands = value.primitive, value.operands
    if isinstance(primitive, g.Result) and isinstance(operands[0].primitive, g.Rounded):
        return operands[0].operands[primitive.index]
    is_cast = isinstance(primitive, g.Cast) and _is_single(value) and _is_single(operands[0])
    return operands[0] if is_cast or type(primitive) is g.Identity else None


def _is_single(value: Value) -> bool:
    return g.wide(value.dtype) == g.FLOAT32


def _keeps_matrices(value: Value) -> bool:
    is_reshape = isinstance(value.primitive, g.Reshape)
    return is_reshape and value.operands[0].shape[-2:] == value.shape[-2:]


def _number(value: Value) -> float | None:
    """Return the constant that fills `value`, if one does."""
    while not isinstance(value.primitive, g.Full) and value.type.size > 1:
        is_spread = isinstance(value.primitive, g.Broadcast | g.Reshape) or g.is_widening(value)
        if not is_spread:
            return None
        value = value.operands[0]
    if isinstance(value.primitive, g.Full):
        return value.primitive.number
    array = small_constant(value, limit=16)
    return None if array is None else array.item() * 1.0


def _scaling(value: Value) -> tuple[Value, float] | None:
    """If `value` is x times a positive constant, return x and the constant."""
    if isinstance(value.primitive, g.Mul | g.Div):
        is_product, (a, b) = isinstance(value.primitive, g.Mul), value.operands
        for x, number in [(a, _number(b)), (b, _number(a) if is_product else None)]:
            if number is not None and 0 < number < math.inf:
                return x, number if is_product else 1 / number
    return None


def _is_plain_product(value: Value) -> bool:
    product = value.primitive
    return isinstance(product, g.Contract) and _is_single(value) and not product.half_partials


class _Finder:
    def __init__(self, may_bypass: Callable[[Value], bool]) -> None:
        self._may_bypass = may_bypass

    def _bare(self, value: Value) -> Value | None:
        """Skip the reshapes and casts that change no matrix. None if a step must be kept."""
        while self._may_bypass(value):
            inner = value.operands[0] if _keeps_matrices(value) else _passed_on(value)
            if inner is None:
                return value
            value = inner
        return None

    def mixing(self, product: Value) -> Value | None:
        """If `product` multiplies attention weights by values, return its fused equal."""
        if not (_is_plain_product(product) and self._may_bypass(product) and product.type.size):
            return None
        assert isinstance(product.primitive, g.Contract)
        left, right, result = (getattr(product.primitive, x) for x in ("left", "right", "result"))
        a, b = product.operands
        for weights, own, value, other in (a, left, b, right), (b, right, a, left):
            extra = [x for x in other if x not in own]
            if len(own) < 2 or len(extra) != 1 or own[-2] in other:
                continue
            if own[-1] in result or not set(own[:-1]) <= set(result):
                continue
            value = _arranged(value, other, own[:-2], weights.shape[:-2], own[-1] + extra[0])
            if mixed := self._attention(weights, value):
                term = own[:-1] + extra[0]
                mixed = g.reshape(mixed, (*weights.shape[:-1], value.shape[-1]))
                return g.cast(g.transpose(mixed, map(term.index, result)), product.dtype)
        return None

    def _attention(self, weights: Value, value: Value) -> Value | None:
        node, gain, zeroes_blind_rows = self._bare(weights), 1.0, False
        dropout: Value | None = None
        cleared: Value | None = None
        while node and not isinstance(node.primitive, Softmax):
            if scaling := _scaling(node):
                node, gain = self._bare(scaling[0]), gain * scaling[1]
            elif not isinstance(node.primitive, g.Select):
                return None
            elif _is_dropout(node) and not (dropout or zeroes_blind_rows):
                dropout, node = node.operands[0], self._bare(node.operands[1])
            elif _clears_rows(node) and not cleared:
                cleared, node = node.operands[0], self._bare(node.operands[2])
            elif self._clears_nan(node):
                node, zeroes_blind_rows = self._bare(node.operands[2]), True
            else:
                return None
        if not node or node.primitive != Softmax(node.ndim - 1) or _is_short(*node.shape[-2:]):
            return None
        scores = self._scores(node.operands[0], _MAX_STEPS)
        if not scores or not (tensors := _query_and_key(scores)):
            return None
        # Even scores keep NaN out of the rows that are cleared, and so out of the gradients.
        evening = [_Mask(g.logical_not(cleared), 0)] if cleared and _may_hold(cleared) else []
        band, masks = _with_band([*scores.masks, *evening], *node.shape[-2:])
        (query, by_query), (key, by_key), (value, by_value) = map(self._source, (*tensors, value))
        probability = (
            dropout.primitive.probability
            if dropout and isinstance(dropout.primitive, g.Survivors)
            else 0
        )
        scale, fills = pinned((scores.scale * by_query * by_key, tuple(x.fill for x in masks)))
        attention = g.Attention(scale, band, fills, probability, zeroes_blind_rows)
        keys = dropout.operands if dropout else ()
        mixed, _ = g.results_of(attention(query, key, value, *[x.value for x in masks], *keys))
        if cleared and evening:
            rows = g.broadcast_to(cleared.operands[0], (*cleared.shape[:-1], 1))
            mixed = g.where(g.reshape(rows, (*mixed.shape[:-1], 1)), 0, mixed)
        return mixed * (gain * by_value)

    def _source(self, x: Value) -> tuple[Value, float]:
        """Undo a scale, a widening, and the copy that repeats the heads of a group."""
        order, factor = tuple(range(x.ndim)), 1.0
        while self._may_bypass(x):
            if isinstance(x.primitive, g.Transpose):
                order, x = tuple(map(x.primitive.order.__getitem__, order)), x.operands[0]
            elif scaling := _scaling(x):
                x, factor = scaling[0], factor * scaling[1]
            elif g.is_widening(x) or type(x.primitive) is g.Identity:
                x = x.operands[0]
            elif _keeps_matrices(x) and order[:-2] == tuple(range(x.ndim - 2)):
                x, is_swapped = x.operands[0], order[-1] < order[-2]
                order = (*range(x.ndim - 2), x.ndim - 2 + is_swapped, x.ndim - 1 - is_swapped)
            else:
                break
        return g.transpose(x, order), factor

    def _clears_nan(self, select: Value) -> bool:
        test, zero, weights = select.operands
        compared = [self._bare(x) for x in test.operands]
        is_nan_test = (
            isinstance(test.primitive, g.NotEqual) and compared == [self._bare(weights)] * 2
        )
        return is_nan_test and _number(zero) == 0

    def _scores(self, value: Value, steps: int) -> _Scores | None:
        node = self._bare(value)
        if not node or _is_plain_product(node):
            return _Scores(node) if node else None
        if not steps:
            return None
        if scaling := _scaling(node):
            inner, factor = self._scores(scaling[0], steps - 1), scaling[1]
            masks = tuple(_scaled(mask, factor) for mask in inner.masks) if inner else ()
            return inner and replace(inner, scale=inner.scale * factor, masks=masks)
        for x, other, mask in _readings(node):
            inner = self._scores(x, steps - 1)
            if not inner or inner.product in g.ancestors([other], g.Earlier(inner.product.serial)):
                continue
            if mask:
                return replace(inner, masks=(*inner.masks, mask()))
            assert isinstance(node.primitive, g.Elementwise)
            if not inner.masks:
                return replace(inner, factors=(*inner.factors, (node.primitive, other)))
        return None


def _is_short(queries: int, keys: int) -> bool:
    """Whether an attention is too short to fuse.

    Self-attention is fused at any length, so that one compilation serves them all.
    """
    return queries < 2 if queries == keys else queries < MIN_LENGTH or keys < MIN_LENGTH


def _is_dropout(select: Value) -> bool:
    return (
        isinstance(select.operands[0].primitive, g.Survivors) and _number(select.operands[2]) == 0
    )


def _clears_rows(select: Value) -> bool:
    test, zero, _ = select.operands
    is_by_row = isinstance(test.primitive, g.Broadcast) and test.operands[0].shape[-1:] == (1,)
    return is_by_row and _number(zero) == 0


def _may_hold(test: Value) -> bool:
    steps = constant_steps(test)
    return steps is None or _holds_somewhere(steps)


@decided
def _holds_somewhere(test: tuple[Step, ...]) -> bool:
    diagonals = diagonals_of(value_from(test))
    return diagonals is None or bool(diagonals.any())


def _readings(node: Value) -> list[tuple[Value, Value, Callable[[], _Mask] | None]]:
    """List the operands that could be the scores, each with the other one and the mask it is."""
    match node.primitive, node.operands:
        case g.Add(), [a, b]:
            return [(a, b, lambda: _Mask(b, None)), (b, a, lambda: _Mask(a, None))]
        case g.Sub(), [a, b]:
            return [(a, b, lambda: _Mask(-b, None))]
        case g.Select(), [test, a, b] if (fill := _number(b)) is not None:
            return [(a, test, lambda: _Mask(test, fill))]
        case g.Select(), [test, a, b] if (fill := _number(a)) is not None:
            return [(b, test, lambda: _Mask(g.logical_not(test), fill))]
        case g.Mul() | g.Div(), [a, b] if isinstance(b.primitive, g.Broadcast):
            return [(a, b, None)] if b.operands[0].shape[-1:] in ((), (1,)) else []
    return []


def _scaled(mask: _Mask, factor: float) -> _Mask:
    value, fill = mask
    return _Mask(g.widened(value) * factor, None) if fill is None else _Mask(value, fill * factor)


def _arranged(x: Value, term: str, batch: str, sizes: Sequence[int], matrix: str) -> Value:
    """Give an operand of a product all the batch axes, and then those of its matrix."""
    x = g.transpose(x, [term.index(letter) for letter in batch + matrix if letter in term])
    own = [size if letter in term else 1 for letter, size in zip(batch, sizes, strict=True)]
    return g.broadcast_to(g.reshape(x, (*own, *x.shape[-2:])), (*sizes, *x.shape[-2:]))


def _query_and_key(scores: _Scores) -> tuple[Value, Value] | None:
    product = scores.product
    assert isinstance(product.primitive, g.Contract)
    result = product.primitive.result
    sides = list(
        zip(product.operands, (product.primitive.left, product.primitive.right), strict=True)
    )
    (query, own), (key, other) = sides if result[-2] in sides[0][1] else sides[::-1]
    summed = [x for x in own if x not in result]
    if len(summed) != 1 or result[-1] in own or result[-2] in other or not query.type.size:
        return None
    batch = result[:-2], product.shape[:-2]
    query = _arranged(query, own, *batch, result[-2] + summed[0])
    for operation, factor in scores.factors:
        query = g.reshape(g.widened(query), (*factor.shape[:-1], query.shape[-1]))
        query = operation.of(query, g.widened(factor.operands[0]))
    return query, _arranged(key, other, *batch, result[-1] + summed[0])


def _with_band(
    masks: Sequence[_Mask], queries: int, keys: int
) -> tuple[tuple[int, int], list[_Mask]]:
    """Turn the constant masks that leave a band of diagonals into its bounds."""
    low, high, kept = -queries, keys, list[_Mask]()
    for i, mask in enumerate(masks):
        steps = constant_steps(mask.value)
        is_band, *bounds = _bounds(steps, mask.fill, len(masks) == 1) if steps else _NO_BAND
        is_overruled = any(x.fill not in (None, -math.inf) for x in masks[i + 1 :])
        if is_band and not is_overruled and max(low, bounds[0]) <= min(high, bounds[1]):
            low, high = max(low, bounds[0]), min(high, bounds[1])
        else:
            kept.append(mask)
    return (low, high), kept


@per_shape
def _bounds(mask: tuple[Step, ...], fill: float | None, is_alone: bool) -> tuple[bool, int, int]:
    """Return whether the mask leaves just a band, and the band."""
    diagonals, (queries, keys) = diagonals_of(value_from(mask)), mask[-1].type.shape[-2:]
    if diagonals is None:
        return _NO_BAND
    added = diagonals.astype(float) if fill is None else np.where(diagonals, 0, fill)
    seen = diagonals == 0 if fill is None else diagonals
    places = np.flatnonzero(seen) + 1 - queries
    if not len(places) or places[-1] - places[0] + 1 != len(places):
        return _NO_BAND
    low, high = int(places[0]), int(places[-1])
    # A finite mask hides nothing from a query that has no better key to look at.
    all_see_a_key = is_alone and high >= 0 and low <= keys - queries
    is_hidden = added[~seen] <= (HIDING if all_see_a_key else -math.inf)
    return bool(is_hidden.all()), low, high
