"""Attention and its gradient, each one primitive, so that no kernel need hold all the scores."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from staticflow._engine.graph.autodiff import gradients
from staticflow._engine.graph.bundle import Bundle, Gradients, Restriction, results_of
from staticflow._engine.graph.core import Array, Value
from staticflow._engine.graph.primitives.bundles import require_types
from staticflow._engine.graph.primitives.contraction import contract
from staticflow._engine.graph.primitives.elementwise import (
    cast,
    exp,
    identity,
    maximum,
    stop_gradient,
    where,
)
from staticflow._engine.graph.primitives.movement import concat, reshape
from staticflow._engine.graph.primitives.random import KEY, Survivors
from staticflow._engine.graph.primitives.reduction import reduce_max, reduce_sum
from staticflow._engine.graph.primitives.sources import iota
from staticflow._engine.graph.reference import evaluate_function
from staticflow._engine.graph.types import BOOL, FLOAT32, TensorType, wide

HIDING = -1e4
"""An added mask of this or less hides a key: no score is taken to be large enough to offset it."""
LOWEST = -3.4028234663852886e38


@dataclass(frozen=True)
class Attention(Bundle):
    """softmax(scale * query @ key.T, masked) @ value, in float32 whatever floats it is given.

    The operands are the query, the key and the value, the masks, and with dropout a random key.
    Each tensor has batch axes of its own, of one total size, and the results have the query's.
    They are the mixed values, and for each query its largest score and the reciprocal of its sum.
    """

    scale: float
    band: tuple[int, int]
    """A query sees a key if key - query lies within these bounds."""
    fills: tuple[float | None, ...] = ()
    """For each mask in turn, the score where it is False, or None if it is added."""
    dropout: float = 0
    """The share of the weights that become 0. The others are not scaled up."""
    zeroes_blind_rows: bool = False
    """Whether a query that sees nothing gives 0, and not NaN."""

    def result_types(self, *operands: TensorType) -> Sequence[TensorType]:
        if len(operands) != 3 + len(self.fills) + bool(self.dropout):
            raise ValueError(f"{self} cannot take {len(operands)} operands")
        query, key, value, *masks = tensors = operands[: 3 + len(self.fills)]
        if any(len(x.shape) < 2 or x.size <= 0 for x in tensors):
            raise ValueError("attention takes matrices that are not empty")
        *batch, queries, features = query.shape
        keys, size = key.shape[-2], math.prod(batch)
        wanted = [(size, queries, features), (size, keys, features), (size, keys, value.shape[-1])]
        wanted += [(size, queries, keys)] * len(masks)
        dtypes = [FLOAT32] * 3 + [FLOAT32 if x is None else BOOL for x in self.fills]
        given = [TensorType(_flat_shape(x), wide(x.dtype)) for x in tensors]
        require_types(given, [*map(TensorType, wanted, dtypes)], "the operands of attention")
        require_types(operands[len(tensors) :], [KEY] * bool(self.dropout), "the key of dropout")
        if not -queries <= self.band[0] <= self.band[1] <= keys or not 0 <= self.dropout <= 1:
            raise ValueError(f"{self} does not suit {queries} queries and {keys} keys")
        return [TensorType((*batch, queries, n), FLOAT32) for n in (value.shape[-1], 2)]

    def reference(self, *operands: Array) -> Sequence[Array]:
        return evaluate_function(lambda *x: self.spelled_out(*x)[:2], *operands)

    def spelled_out(self, *operands: Value) -> list[Value]:
        """Return the results from simpler primitives, and then the masked scores."""
        tensors = [reshape(x, _flat_shape(x.type)) for x in operands[: 3 + len(self.fills)]]
        query, key, value, *masks = (cast(x, wide(x.dtype)) for x in tensors)
        scores = contract("bqd,bkd->bqk", query * self.scale, key)
        for mask, fill in zip(masks, self.fills, strict=True):
            scores = scores + mask if fill is None else where(mask, scores, fill)
        distance = iota((1, scores.shape[2])) - iota((scores.shape[1], 1))
        scores = where((distance >= self.band[0]) & (distance <= self.band[1]), scores, -math.inf)
        largest = stop_gradient(maximum(reduce_max(scores, -1, keepdim=True), LOWEST))
        powers = exp(scores - largest)
        total = reduce_sum(powers, -1, keepdim=True)
        inverse = 1 / (where(total > 0, total, math.inf) if self.zeroes_blind_rows else total)
        if self.dropout:
            powers = where(Survivors(scores.shape, self.dropout)(operands[-1]), powers, 0)
        mixed = contract("bqk,bkd->bqd", powers, value) * inverse
        results = where(total > 0, mixed, 0) if self.zeroes_blind_rows else mixed
        rows = operands[0].shape[:-1]
        statistics = reshape(concat([largest, inverse], -1), (*rows, 2))
        return [reshape(results, (*rows, value.shape[-1])), statistics, scores]

    def pull_back(self, grads: Mapping[int, Value], bundle: Value) -> Gradients:
        operands = bundle.operands
        backward = AttentionGradient(self, gives_scores=None in self.fills)
        found = results_of(backward(grads[0], *results_of(bundle), *operands))
        by_mask: list[Value | None] = []
        for mask, fill in reversed(list(zip(operands[3:], self.fills, strict=False))):
            by_mask.insert(0, None)
            if backward.gives_scores and fill is None:
                by_mask[0] = cast(reshape(found[3], mask.shape), mask.dtype)
            elif backward.gives_scores:
                found[3] = where(mask, reshape(found[3], mask.shape), 0)
        by_tensor = [cast(grad, x.dtype) for grad, x in zip(found[:3], operands, strict=False)]
        return [*by_tensor, *by_mask, *[None] * bool(self.dropout)]


@dataclass(frozen=True)
class AttentionGradient(Bundle):
    """The gradients of the query, the key and the value, and if asked of the masked scores.

    The operands are the gradient of the mixed values, both results of `forward`, and the operands
    of `forward`.
    """

    forward: Attention
    gives_scores: bool

    def result_types(self, *operands: TensorType) -> Sequence[TensorType]:
        mixed, statistics = self.forward.result_types(*operands[3:])
        require_types(operands[:3], [mixed, mixed, statistics], "the results of attention")
        query, key, value = operands[3:6]
        shapes = [query.shape, key.shape, value.shape, (*query.shape[:-1], key.shape[-2])]
        return [TensorType(shape, FLOAT32) for shape in shapes[: 3 + self.gives_scores]]

    def reference(self, *operands: Array) -> Sequence[Array]:
        return evaluate_function(self._spelled_out, *operands)

    def _spelled_out(self, *given: Value) -> list[Value]:
        grad, operands = given[0], given[3:]
        tensors = [identity(cast(x, FLOAT32)) for x in operands[:3]]
        mixed, _, scores = self.forward.spelled_out(*tensors, *operands[3:])
        sources = [*tensors, scores][: 3 + self.gives_scores]
        found = gradients([mixed], [grad], sources)
        types = self.result_types(*[x.type for x in given])
        return [reshape(x, type.shape) for x, type in zip(filter(None, found), types, strict=True)]

    def pull_back(self, grads: Mapping[int, Value], bundle: Value) -> Gradients:
        """Differentiate the unfused formula, so higher derivatives hold all the scores."""
        operands = list(map(identity, bundle.operands))
        results = self._spelled_out(*operands)
        found = gradients([results[i] for i in grads], list(grads.values()), operands)
        return [grad if x.type.is_float else None for grad, x in zip(found, operands, strict=True)]

    def restricted(self, wanted: Collection[int]) -> Restriction | None:
        if 3 in wanted or not self.gives_scores:
            return None
        operands = 6 + len(self.forward.fills) + bool(self.forward.dropout)
        return Restriction(replace(self, gives_scores=False), range(operands), range(3))


def _flat_shape(type: TensorType) -> tuple[int, ...]:
    return math.prod(type.shape[:-2]), *type.shape[-2:]
