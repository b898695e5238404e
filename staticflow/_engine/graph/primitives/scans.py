"""A loop over the first axis of some tensors. Its gradient is the same loop, backwards."""

from __future__ import annotations

import functools
import operator
import string
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from staticflow._engine.graph.autodiff import gradients
from staticflow._engine.graph.bundle import Gradients, Restriction, results_of
from staticflow._engine.graph.core import (
    Array,
    Earlier,
    Graph,
    Rearrangement,
    Value,
    ancestors,
    placeholder,
)
from staticflow._engine.graph.primitives.bundles import require_types
from staticflow._engine.graph.primitives.contraction import Contract
from staticflow._engine.graph.primitives.elementwise import (
    Add,
    Cast,
    Div,
    Identity,
    Mul,
    Neg,
    Sub,
    absolute,
    cast,
    stop_gradient,
    where,
)
from staticflow._engine.graph.primitives.indexing import ScatterAdd
from staticflow._engine.graph.primitives.movement import Assemble
from staticflow._engine.graph.primitives.sources import full, full_like
from staticflow._engine.graph.primitives.subgraphs import (
    ControlFlow,
    captures_of,
    carries_with_gradients,
    closed,
    inputs_read,
    restricted_body,
)
from staticflow._engine.graph.reference import evaluate
from staticflow._engine.graph.types import BUNDLE, INT64, TensorType, is_half, sizes_agree, wide

Body = Callable[[list[Value], list[Value]], tuple[Sequence[Value], Sequence[Value]]]


@dataclass(frozen=True)
class Scan(ControlFlow):
    """Operands (count, *carries, *sequences, *captures); results (*carries, *stacks).

    The body takes a row of each sequence, and gives a row of each stack, for the first `count` of
    `length` rows. Only in a partial scan are those fewer; its other rows then hold anything.
    """

    body: Graph = field(repr=False)
    length: int
    carries: int
    sequences: int
    reverse: bool = False
    is_partial: bool = False

    @property
    def subgraphs(self) -> tuple[Graph, ...]:
        return (self.body,)

    def _stacked(self, row: Value) -> TensorType:
        return row.type.with_shape((self.length, *row.shape))

    def result_types(self, *operands: TensorType) -> list[TensorType]:
        body, carries = self.body, self.carries
        expected = [x.type for x in body.inputs]
        if not 0 <= carries <= carries + self.sequences <= len(expected):
            raise ValueError(f"the body lacks {carries} carries and {self.sequences} sequences")
        rows = slice(carries, carries + self.sequences)
        expected[rows] = map(self._stacked, body.inputs[rows])
        require_types(operands, [TensorType((), INT64), *expected], "a scan's operands")
        require_types([x.type for x in body.outputs[:carries]], expected[:carries], "the carries")
        return [*expected[:carries], *map(self._stacked, body.outputs[carries:])]

    def reference(self, count: Array, *operands: Array) -> list[Array]:
        end = self.carries + self.sequences
        carries, sequences = list(operands[: self.carries]), operands[self.carries : end]
        stacks = [np.zeros(*self._stacked(row)) for row in self.body.outputs[self.carries :]]
        for i in range(min(int(count), self.length))[:: -1 if self.reverse else 1]:
            inputs = [*carries, *[x[i, ...] for x in sequences], *operands[end:]]
            outputs = evaluate(self.body, inputs)
            carries = outputs[: self.carries]
            for stack, row in zip(stacks, outputs[self.carries :], strict=True):
                stack[i] = row
        return [*carries, *stacks]

    def restricted(self, wanted: Collection[int]) -> Restriction:
        body, inputs, outputs = restricted_body(self.body, self.carries, wanted)
        carries = sum(i < self.carries for i in inputs)
        sequences = sum(i < self.carries + self.sequences for i in inputs) - carries
        smaller = replace(self, body=body, carries=carries, sequences=sequences)
        return Restriction(smaller, [0, *[i + 1 for i in inputs]], outputs)

    def pull_back(self, grads: Mapping[int, Value], bundle: Value) -> Gradients:
        body, (count, *operands), results = self.body, bundle.operands, results_of(bundle)
        first, end = self.carries, self.carries + self.sequences
        carried = carries_with_gradients(body, first, grads)
        seeds = {i: placeholder(body.outputs[i].type) for i in sorted({*carried, *grads})}
        inner = gradients([body.outputs[i] for i in seeds], list(seeds.values()), body.inputs)

        captures = dict(zip(body.inputs[end:], operands[end:], strict=True))
        sequences = dict(zip(body.outputs[first:], results[first:], strict=True))
        sequences.update(zip(body.inputs[first:end], operands[first:end], strict=True))
        sequences.update((seeds[i], grad) for i, grad in grads.items() if i >= first)
        sequences = {row: stack for row, stack in sequences.items() if row not in captures}
        carries = {}
        for i in carried:
            zero = full_like(seeds[i], 0)
            after = inner[i] or zero
            after = _without_subnormals(after, seeds[i]) if self.is_partial else after
            carries[i] = _Carry(seeds[i], grads.get(i, zero), after)

        rows = [grad for grad in inner[first:end] if grad]
        products: list[tuple[int, Value]] = []
        for i, grad in enumerate(inner[end:], end):
            terms = list(_terms(grad)) if grad else []
            late = [x for x in terms if _sums_over_rows(x) and not self.is_partial]
            products += [(i, term) for term in late]
            rows += [x for term in late for x in term.operands if x not in sequences]
            if early := [x for x in terms if x not in late]:
                # In 16 bits, a sum would stop growing after some hundred turns.
                early = [cast(x, wide(x.dtype)) for x in early]
                total = placeholder(early[0].type)
                carries[i] = _Carry(total, full_like(total, 0), sum(early, total))

        backwards = replace(self, reverse=not self.reverse)
        finals, stacks = _build(backwards, count, [*carries.values()], sequences, captures, rows)
        stack_of = sequences | dict(zip(rows, stacks, strict=True))
        parts: list[list[Value]] = [[] for _ in operands]
        for i, final in zip(carries, finals, strict=True):
            parts[i].append(cast(final, operands[i].dtype))
        for i, grad in enumerate(inner[first:end], first):
            parts[i] += [stack_of[grad]] if grad else []
        for i, term in products:
            parts[i].append(_summed_over_rows(term, [stack_of[x] for x in term.operands]))
        return [None, *[functools.reduce(operator.add, x) if x else None for x in parts]]


def _without_subnormals(grad: Value, before: Value) -> Value:
    """Set the subnormal elements of a carried gradient to 0.

    A fading gradient would stick at the smallest subnormal, where arithmetic is many times slower.
    A table's gradient, of which a turn multiplies only some rows, is not worth the pass.
    """
    steps = ancestors([grad], stop=Earlier(before.serial))
    sizes = [x.type.size for x in steps if isinstance(x.primitive, Mul | Div | Contract)]
    if is_half(grad.dtype) or not any(size >= grad.type.size for size in sizes):
        return grad
    is_subnormal = absolute(grad) < float(np.finfo(grad.dtype).tiny)
    return grad - stop_gradient(where(is_subnormal, grad, 0))


def _terms(total: Value) -> Iterator[Value]:
    """Yield the products that are added up last, and whatever they are added to."""
    while isinstance(total.primitive, Add) and _sums_over_rows(total.operands[1]):
        total, term = total.operands
        yield term
    yield total


def _sums_over_rows(term: Value) -> bool:
    """Whether one large operation after the loop can add up this term of every step."""
    return isinstance(term.primitive, Contract | ScatterAdd)


def _summed_over_rows(term: Value, stacks: Sequence[Value]) -> Value:
    primitive = term.primitive
    if isinstance(primitive, Contract):
        row = next(x for x in string.ascii_letters if x not in primitive.left + primitive.right)
        primitive = replace(primitive, left=row + primitive.left, right=row + primitive.right)
    return primitive(*stacks)


class _Carry(NamedTuple):
    before: Value
    initial: Value
    after: Value


def _build(
    form: Scan,
    count: Value,
    carries: Sequence[_Carry],
    sequences: Mapping[Value, Value],
    captures: Mapping[Value, Value],
    rows: Sequence[Value],
) -> tuple[list[Value], list[Value]]:
    """Return the last carries and the stacks of `rows`. The mappings go from inside to outside.

    The scan also offers a stack of everything that its gradient might read. `prune` drops the rest.
    """
    outer = {**{x.before: x.initial for x in carries}, **sequences, **captures}
    whole = Graph(tuple(outer), (*[x.after for x in carries], *rows))
    kept = [whole.inputs[i] for i in sorted(inputs_read(whole).union(range(len(carries))))]
    saved = [*kept[: len(carries)], *filter(_is_worth_saving, whole.nodes)]
    body = closed(kept, [*whole.outputs, *[x for x in saved if x not in rows]])
    scan = replace(
        form, body=body, carries=len(carries), sequences=sum(x in sequences for x in kept)
    )
    results = results_of(scan(count, *[outer[x] for x in kept]))
    return results[: len(carries)], results[len(carries) : len(whole.outputs)]


def _is_worth_saving(node: Value) -> bool:
    cheap = Rearrangement | Identity | Add | Sub | Mul | Neg | Cast | Assemble
    return bool(node.operands) and node.type is not BUNDLE and not isinstance(node.primitive, cheap)


def scan(
    body: Body,
    carries: Sequence[Value],
    sequences: Sequence[Value],
    reverse: bool = False,
    length: int | None = None,
    count: Value | None = None,
) -> tuple[list[Value], list[Value]]:
    """Return the last carries, and the stacks of the rows that `body` gives.

    `body(carries, rows)` gets a row of each sequence and returns `(carries, rows)`. It is traced
    once, and may use any other value. What depends on neither argument is computed before the loop.
    With `reverse` the last row comes first, and each result stays in the place of its row.
    `length` is needed if there is no sequence. With `count`, only so many rows are visited.
    """
    lengths = [x.shape[0] for x in sequences] + ([] if length is None else [length])
    length = max(lengths)
    if not all(sizes_agree(length, other) for other in lengths):
        raise ValueError(f"sequences of lengths {lengths} cannot be scanned together")
    earlier = Earlier()
    before = [placeholder(x.type) for x in carries]
    taken = [placeholder(x.type.with_shape(x.shape[1:])) for x in sequences]
    after, rows = body(list(before), list(taken))

    outputs, varying = [*after, *rows], {*before, *taken}
    for node in ancestors(outputs, stop=earlier):
        if not varying.isdisjoint(node.operands):
            varying.add(node)
    captures = captures_of(outputs, {*before, *taken}, _AllBut(varying))
    return _build(
        Scan(Graph((), ()), length, 0, 0, reverse, is_partial=count is not None),
        count or full((), length, INT64),
        [_Carry(*parts) for parts in zip(before, carries, after, strict=True)],
        dict(zip(taken, sequences, strict=True)),
        {x: x for x in captures},
        rows,
    )


@dataclass(frozen=True)
class _AllBut:
    excluded: Collection[Value]

    def __contains__(self, value: object) -> bool:
        return value not in self.excluded
