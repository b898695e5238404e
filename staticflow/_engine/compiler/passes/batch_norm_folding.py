"""Folds a frozen batch norm into the weights of the convolution or product before it.

What is left of it are sums of weights, which a native run computes only when they have changed.
"""

from __future__ import annotations

from collections import Counter

import staticflow._engine.graph as g
from staticflow._engine.compiler.dataflow import Dataflow
from staticflow._engine.compiler.request import Request
from staticflow._engine.graph import Value
from staticflow._engine.graph.primitives.convolution import Conv
from staticflow._engine.plan.slots import SlotKind


def fold_batch_norms(flow: Dataflow, request: Request) -> Dataflow:
    """Fold the batch norms of a program that does not train.

    Folding changes rounding, and costs a pass over the weights whenever they change.
    """
    nodes = flow.graph.nodes
    if (
        not request.settings.numerics.rewrites.enable_batch_norm_folding
        or flow.gradients
        or any(slot.kind is SlotKind.STATE for slot in flow.writes)
        or not any(g.Trait.BATCH_STATISTICS in node.traits for node in nodes)
    ):
        return flow
    folder = _Folder(flow)
    new = {value: value for value in flow.reads}
    for node in nodes:
        with g.originating(node.provenance):
            new[node] = folder.rebuilt(node, [new[x] for x in node.operands])
    return Dataflow(flow.reads, {slot: new[x] for slot, x in flow.writes.items()}, {})


class _Folder:
    def __init__(self, flow: Dataflow) -> None:
        graph = flow.graph
        self._readers = Counter([*graph.outputs, *(x for y in graph.nodes for x in y.operands)])
        self._varying = {x for x, slot in flow.reads.items() if slot.kind is not SlotKind.STATE}

    def rebuilt(self, old: Value, operands: list[Value]) -> Value:
        node = old.rebuilt(operands)
        if (
            g.Trait.BATCH_STATISTICS in node.traits
            and len(operands) == 2
            and self._is_by_weights(node)
        ):
            x, factor = operands
            if isinstance(node.primitive, g.Mul) and isinstance(factor.primitive, g.Broadcast):
                (small,) = factor.operands
                small = g.reshape(small, (1,) * (x.ndim - small.ndim) + small.shape)
                node = self._scaled(x, small, node.site.stage) or node
            elif isinstance(node.primitive, g.Add) and self._is_shifted(x):
                node = x.operands[0] + (factor + self._shift_of(x))
        if not self._varying.isdisjoint(operands):
            self._varying.add(node)
        self._readers[node] = self._readers[old]
        return node

    def _is_by_weights(self, node: Value) -> bool:
        return node.operands[0] in self._varying and node.operands[1] not in self._varying

    def _is_shifted(self, x: Value) -> bool:
        is_sum = isinstance(x.primitive, g.Add | g.Sub)
        return is_sum and self._readers[x] <= 1 and self._is_by_weights(x)

    def _shift_of(self, x: Value) -> Value:
        return x.operands[1] if isinstance(x.primitive, g.Add) else -x.operands[1]

    def _scaled(self, x: Value, factor: Value, stage: int) -> Value | None:
        """Return `x * factor` with the factor taken into weights, if those can take it."""
        if self._readers[x] > 1 or x.site.stage != stage:
            return None
        with g.originating(x.provenance):
            result = self._rescaled(x, factor, stage)
        if result is not None:
            self._varying.add(result)
        return result

    def _rescaled(self, x: Value, factor: Value, stage: int) -> Value | None:
        match x.primitive, x.operands:
            case g.Transpose(order), [inner]:
                factor = g.transpose(factor, map(order.index, range(x.ndim)))
                scaled = self._scaled(inner, factor, stage)
                return scaled and x.rebuilt([scaled])
            case g.Add() | g.Sub(), [inner, _] if self._is_by_weights(x):
                scaled, shift = self._scaled(inner, factor, stage), self._shift_of(x) * factor
                if scaled is not None and self._is_shifted(scaled):
                    scaled, shift = scaled.operands[0], scaled.operands[1] + shift
                return scaled and scaled + shift
            case Conv(), [images, w] if self._is_by_weights(x):
                if factor.type.size == factor.shape[-1]:
                    by_filter = g.reshape(factor, (factor.type.size,) + (1,) * (w.ndim - 1))
                    return x.rebuilt([images, w * by_filter])
            case g.Contract(left, right, result), [rows, w] if self._is_by_weights(x):
                sizes = {letter: n for letter, n in zip(result, factor.shape, strict=True) if n > 1}
                if len(sizes) <= 1 and sizes.keys().isdisjoint(left):
                    return x.rebuilt(
                        [rows, w * g.reshape(factor, [sizes.get(y, 1) for y in right])]
                    )
        return None
