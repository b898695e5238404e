"""Applies the optional kinds of rounding: stochastic, and of a product's running sums."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import staticflow._engine.graph as g
from staticflow._engine.compiler.dataflow import Dataflow
from staticflow._engine.compiler.request import Request
from staticflow._engine.graph import DType, Graph, Phase, Site, Trait, Value
from staticflow._engine.graph.primitives.convolution import Convolving
from staticflow._engine.graph.primitives.random import bits
from staticflow._engine.plan.slots import SHARED_KEY, Slot, SlotKind
from staticflow._engine.program.marks import marked_traits
from staticflow._engine.program.operator import with_nested
from staticflow._engine.strategy.numerics import Numerics


def choose_rounding(flow: Dataflow, request: Request) -> Dataflow:
    numerics = request.settings.numerics
    marks = (marked_traits(op) for owner in request.ops for op in with_nested(owner))
    is_marked = any(Trait.HALF_PARTIALS in traits for traits in marks)
    if is_marked or numerics.half_matmuls or numerics.half_convolutions:
        flow = flow.rewritten(lambda node: _with_half_partials(node, numerics))
    if numerics.rounds_stochastically:
        key = g.placeholder(g.KEY, SHARED_KEY)
        reads = {**flow.reads, key: Slot(SlotKind.KEY, SHARED_KEY, g.KEY)}
        flow = replace(flow, reads=reads).rewritten(_Dice(key).rounded)
    return flow


def _with_half_partials(node: Value, numerics: Numerics, is_chosen: bool = False) -> Value:
    primitive, operands = node.primitive, node.operands
    if primitive.subgraphs:
        return g.with_subgraphs_rewritten(node, lambda x: _with_half_partials(x, numerics))
    is_product = isinstance(primitive, g.Contract | Convolving)
    if not (is_product and all(g.narrow_source(x) == g.FLOAT16 for x in operands)):
        return node
    if not (is_chosen or _has_half_partials(node, numerics)):
        return node
    if isinstance(primitive, g.Contract):
        return replace(primitive, half_partials=True)(*operands)
    assert isinstance(primitive, g.Composite)
    expanded = Graph(operands, (primitive.expand(*operands),))
    return g.rewrite(expanded, lambda x: _with_half_partials(x, numerics, True)).outputs[0]


def _has_half_partials(product: Value, numerics: Numerics) -> bool:
    if product.traits & (Trait.HALF_PARTIALS | Trait.FLOAT_PARTIALS):
        return Trait.HALF_PARTIALS in product.traits
    is_matmul = (
        isinstance(product.primitive, g.Contract) and Trait.CONVOLUTION not in product.traits
    )
    return numerics.half_matmuls if is_matmul else numerics.half_convolutions


class _Dice:
    """Gives each rounding random bits of its own, which no placement of its op changes."""

    def __init__(self, key: Value) -> None:
        self._key = key
        self._thrown: Counter[tuple[int, Phase]] = Counter()

    def rounded(self, node: Value) -> Value:
        primitive, operands = node.primitive, node.operands
        if primitive.subgraphs:
            return self._within(node)
        if not (g.is_half(node.dtype) and operands) or g.only_moves(node):
            return node
        if isinstance(primitive, g.Result) or not operands[0].type.is_float:
            return node
        if isinstance(primitive, g.Cast):
            exact = g.cast(operands[0], g.FLOAT32)
        else:
            exact = primitive(*map(g.widened, operands))
        return stochastic_cast(exact, node.dtype, self._next_key(node.site))

    def _next_key(self, site: Site) -> Value:
        self._thrown[site.position, site.phase] += 1
        return key_for(self._key, site, self._thrown[site.position, site.phase])

    def _within(self, node: Value) -> Value:
        """Hand a key to a branch, or one to each turn of a loop."""
        primitive, operands, inner = node.primitive, node.operands, g.placeholder(g.KEY)
        dice = _Dice(inner)

        def keyed(body: Graph, at: int) -> Graph:
            return g.rewrite(Graph(_inserted(body.inputs, at, inner), body.outputs), dice.rounded)

        key = self._next_key(node.site)
        match primitive:
            case g.Cond():
                new = g.Cond(*[keyed(x, 0) for x in primitive.subgraphs])(
                    *_inserted(operands, 1, key)
                )
            case g.While(body):
                at = primitive.carries
                body = keyed(body, at)
                body = Graph(body.inputs, (*body.outputs, g.fold_in(inner, 0)))
                new = g.While(body)(*_inserted(operands, at, key))
            case g.Scan(body, length, at, sequences):
                keys = g.fold_in(key + g.iota((length,), key.dtype), 0)
                scan = replace(primitive, body=keyed(body, at), sequences=sequences + 1)
                new = scan(*_inserted(operands, at + 1, keys))
        return new if dice._thrown else node


def _inserted(values: Sequence[Value], at: int, value: Value) -> tuple[Value, ...]:
    return *values[:at], value, *values[at:]


def key_for(key: Value, site: Site, number: int) -> Value:
    return g.fold_in(key, (site.position + 1 << 34) + (site.phase << 32) + number)


def stochastic_cast(x: Value, dtype: DType, key: Value) -> Value:
    return g.StochasticCast(dtype)(x, bits(key, x.shape))
