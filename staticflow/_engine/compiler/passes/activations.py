"""Computes large elementwise values again where they are next read, instead of keeping them.

A step is a series of passes over memory, with a product or a reduction between one and the next.
Arithmetic within a pass is nearly free, while a kept value costs a write, a read and memory.
No bit changes.
"""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

import staticflow._engine.graph as g
from staticflow._engine.compiler.dataflow import Dataflow
from staticflow._engine.compiler.request import Request
from staticflow._engine.graph import Phase, Provenance, Value
from staticflow._engine.graph.primitives.neural import Pointwise
from staticflow._engine.sizes import expected, for_all_shapes

MIN_BYTES = 1 << 18
CACHED_BYTES = 48 << 20
"""If all that is kept is less, no value is worth a pass of its own."""
MAX_OPERATIONS = 24
_FUNCTION_COST = 8
_SOON = 2
"""The most passes over memory that still count as a short wait."""

_ARITHMETIC = (
    g.Add | g.Sub | g.Mul | g.Div | g.Neg | g.Abs | g.Maximum | g.Minimum | g.Cast | g.Select
) | (g.Less | g.LessEqual | g.Equal | g.NotEqual | g.And | g.Or)
_FUNCTIONS = g.Exp | g.Tanh | g.Erf
_SIMPLE = _ARITHMETIC | _FUNCTIONS
_VIEWS = g.StopGradient | g.Transpose | g.Reshape


def repeat_activations(flow: Dataflow, _: Request) -> Dataflow:
    if not flow.gradients or not any(map(_is_large, flow.graph.nodes)):
        return flow
    flow = flow.rewritten(_expanded)
    with for_all_shapes():
        return _Repeater(flow).run()


def _expanded(node: Value) -> Value:
    if not (isinstance(node.primitive, Pointwise) and _is_large(node)):
        return node
    return node.primitive.expand(*node.operands)


def _is_view(value: Value) -> bool:
    return type(value.primitive) is g.Identity or isinstance(value.primitive, _VIEWS)


def _is_large(value: Value) -> bool:
    """Whether the value has many elements of its own, and is not just a broadcast."""
    is_made = bool(value.operands) or isinstance(value.primitive, g.Placeholder)
    is_spread = isinstance(value.primitive, g.Broadcast)
    return is_made and not is_spread and expected(value.type.size) * 4 >= MIN_BYTES


def _is_light(value: Value) -> bool:
    """Whether the value is large, and one cheap elementwise op makes it."""
    return isinstance(value.primitive, _SIMPLE) and _is_large(value) and not value.may_fail


class _Recipe(NamedTuple):
    """What it takes to compute a value from large ones that are in memory."""

    leaves: frozenset[Value] = frozenset()
    steps: frozenset[Value] = frozenset()

    @property
    def functions(self) -> int:
        return sum(isinstance(x.primitive, _FUNCTIONS) for x in self.steps)


class _Repeater:
    def __init__(self, flow: Dataflow) -> None:
        self._flow, self._nodes = flow, flow.graph.nodes
        self._views = set(filter(_is_view, self._nodes))
        self._large = set(filter(_is_large, (*flow.reads, *self._nodes)))
        self._light = set(filter(_is_light, self._large))
        self._passes: dict[Value, set[int]] = defaultdict(set)
        """The numbers of the passes that read each value."""
        self._readers: dict[Value, set[Value]] = defaultdict(set)
        self._home: dict[Value, int] = {}
        self._pinned = {*flow.writes.values(), *flow.used_gradients}
        self._repeated: set[Value] = set()
        self._new = {value: value for value in flow.reads}
        self._copies: dict[tuple[Value, int], Value] = {}

    def run(self) -> Dataflow:
        self._find_passes()
        self._choose()
        for node in self._nodes:
            home = self._home[node]
            self._new[node] = node.rebuilt(
                [self._in_pass(x, home, node.provenance) for x in node.operands]
            )
        return self._flow.renamed(self._new)

    def _find_passes(self) -> None:
        """Give each node its pass: the earliest for products and reductions, else the latest."""
        earliest: dict[Value, int] = defaultdict(int)
        for node in self._nodes:
            is_loop = not (
                node in self._light or node in self._views or isinstance(node.primitive, g.Result)
            )
            is_pass = is_loop and not self._large.isdisjoint(node.operands)
            earliest[node] = max([0, *[earliest[x] for x in node.operands]]) + is_pass
        for node in reversed(self._nodes):
            if node in self._pinned:
                self._passes[node].add(earliest[node] + 1)
            is_lazy = node in self._light or node in self._views
            home = self._home[node] = min(self._passes[node]) if is_lazy else earliest[node]
            for x in node.operands:
                self._passes[x] |= self._passes[node] if node in self._views else {home}
                self._readers[x] |= self._readers[node] if node in self._views else {node}
                if node in self._pinned and node in self._views:
                    self._pinned.add(x)

    def _choose(self) -> None:
        kept_until = {
            x: max(passes) for x, passes in self._passes.items() if passes and self._lasts(x)
        }
        own = [x for x in kept_until if x.operands and x in self._large and x not in self._views]
        saves_memory = sum(x.type.nbytes for x in own) > CACHED_BYTES
        recipes: dict[Value, _Recipe] = defaultdict(_Recipe)
        recipes.update({x: _Recipe(frozenset([x])) for x in self._flow.reads if x in self._large})
        for node in self._nodes:
            parts = [recipes[x] for x in node.operands]
            if node in self._views:
                recipes[node] = parts[0]
                continue
            if node in self._light:
                leaves = frozenset[Value]().union(*[x.leaves for x in parts])
                recipe = _Recipe(leaves, frozenset([node]).union(*[x.steps for x in parts]))
                is_cheap = len(recipe.steps) + _FUNCTION_COST * recipe.functions <= MAX_OPERATIONS
                if is_cheap and (
                    node not in kept_until or self._pays(node, recipe, kept_until, saves_memory)
                ):
                    self._repeated.add(node)
                    recipes[node] = recipe
                    continue
            recipes[node] = _Recipe(frozenset([node] * (node in self._large)))

    def _lasts(self, value: Value) -> bool:
        """Whether the value is read after the first pass that could read it."""
        return value in self._flow.reads or len(self._passes[value]) > 1 or value in self._pinned

    def _pays(
        self, node: Value, recipe: _Recipe, kept_until: dict[Value, int], saves_memory: bool
    ) -> bool:
        readers, last = self._readers[node], kept_until[node]
        is_local = all(
            x.site.stage == node.site.stage and x.site.phase is not Phase.UPDATE for x in readers
        )
        is_written = not all(x in self._light or isinstance(x.primitive, g.Reduce) for x in readers)
        if node in self._pinned or not is_local or (is_written and not saves_memory):
            return False
        waits = [kept_until[x] - last for x in recipe.leaves if kept_until.get(x, -1) >= last]
        spent = [x for x in recipe.leaves if kept_until.get(x, -1) < last]
        if len(recipe.leaves) > 2 or (
            len(recipe.leaves) == 2 and max(waits, default=_SOON + 1) > _SOON
        ):
            return False
        if not spent:
            return True
        # For a short while, what it is made from may as well be kept in its place.
        is_brief = last <= self._home[node] + _SOON and spent[0].type.nbytes <= node.type.nbytes
        if is_brief and not (is_written or recipe.functions):
            kept_until[spent[0]] = last
            return True
        return False

    def _in_pass(self, value: Value, number: int, reader: Provenance) -> Value:
        is_late = value in self._repeated and number > self._home[value]
        if not (is_late or value in self._views):
            return self._new[value]
        if (value, number) not in self._copies:
            operands = tuple(self._in_pass(x, number, reader) for x in value.operands)
            copy = self._new[value]
            if is_late or operands != copy.operands:
                copy = value.rebuilt(
                    operands, value.provenance.at(reader.site.phase, reader.site.stage)
                )
            self._copies[value, number] = copy
        return self._copies[value, number]
