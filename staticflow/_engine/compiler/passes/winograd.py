"""Chooses the 3x3 convolutions that are faster by Winograd's method, and their tiles."""

from __future__ import annotations

import math
from functools import partial

import staticflow._engine.graph as g
from staticflow._engine.compiler.dataflow import Dataflow
from staticflow._engine.compiler.request import Request
from staticflow._engine.graph import Shape, Value
from staticflow._engine.graph.primitives.convolution import (
    Conv,
    Convolving,
    FilterGradient,
    InputGradient,
)
from staticflow._engine.graph.primitives.winograd import TAPS, TILES
from staticflow._engine.plan.slots import SlotKind
from staticflow._engine.sizes import decided, size_class

# The choice changes bits, so one model serves all processors. Its unit is a multiply-add's time.
_TRANSFORMING = 8
"""For each element of a transformed tile of inputs or outputs."""
_READING_A_WEIGHT = 6
_MAKING_A_WEIGHT = 14
"""For each element of a transformed filter that changes from run to run."""
_STARTING = 200_000
_WORTH_IT = 0.85
"""Of the direct time. A smaller gain is not worth the accuracy."""


def choose_winograd(flow: Dataflow, request: Request) -> Dataflow:
    nodes = flow.graph.nodes
    convolves = any(isinstance(x.primitive, Convolving) or x.primitive.subgraphs for x in nodes)
    if not (request.settings.numerics.rewrites.enable_winograd and convolves):
        return flow
    trains = any(slot.kind is SlotKind.STATE for slot in flow.writes)
    return flow.rewritten(partial(_tiled, trains or request.settings.feeds_weights))


def _tiled(trains: bool, node: Value) -> Value:
    primitive, operands = node.primitive, node.operands
    if primitive.subgraphs:
        return g.with_subgraphs_rewritten(node, partial(_tiled, True))
    if isinstance(primitive, Conv):
        conv, outputs, filters = primitive, node.shape, operands[1].shape
    elif type(primitive) is InputGradient:
        conv, outputs, filters = primitive.conv, node.shape, operands[1].shape
    elif isinstance(primitive, FilterGradient):
        conv, outputs, filters = primitive.conv, operands[1].shape, node.shape
    else:
        return node
    is_plain = conv == Conv((1, 1), conv.padding, (1, 1), 1) and filters[2:] == TAPS
    is_padded_little = all(0 <= width <= 2 for widths in conv.padding for width in widths)
    if not (is_plain and is_padded_little and node.dtype == g.FLOAT32):
        return node
    if not (tile := _best_tile(tuple(map(size_class, outputs[:3])), filters[:2], trains)):
        return node
    if isinstance(primitive, FilterGradient):
        return g.WinogradFilterGradient(conv.padding, tile)(*operands)
    if isinstance(primitive, Conv):
        return g.WinogradConv(conv.padding, tile)(*operands)
    y, w = operands
    turned = g.slice_axes(g.transpose(w, (1, 0, 2, 3)), dict.fromkeys((2, 3), g.Span(2, 3, -1)))
    return g.WinogradConv(tuple((2 - a, 2 - b) for a, b in conv.padding), tile)(y, turned)


@decided
def _best_tile(pixels: Shape, channels: Shape, trains: bool) -> int | None:
    (batch, height, width), weights = pixels, math.prod(channels)

    def time(tile: int) -> float:
        tiles = batch * math.ceil(height / tile) * math.ceil(width / tile)
        padded = [math.ceil(n / 16) * 16 for n in channels]
        by_tile = math.prod(padded) + _TRANSFORMING * sum(padded)
        by_weight = _READING_A_WEIGHT + _MAKING_A_WEIGHT * trains
        return (tile + 2) ** 2 * (tiles * by_tile + weights * by_weight) + _STARTING

    direct = 9 * weights * (math.prod(pixels) + _READING_A_WEIGHT)
    best = min(TILES, key=time)
    return best if time(best) < _WORTH_IT * direct else None
