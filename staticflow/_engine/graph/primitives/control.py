"""Branches, and loops whose number of turns depends on data."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

from staticflow._engine.graph.autodiff import gradients
from staticflow._engine.graph.bundle import Bundle, Gradients, Restriction, results_of
from staticflow._engine.graph.core import Array, Earlier, Graph, Value, ancestors, placeholder
from staticflow._engine.graph.primitives.bundles import prune, require_types
from staticflow._engine.graph.primitives.elementwise import identity
from staticflow._engine.graph.primitives.indexing import Take
from staticflow._engine.graph.primitives.scans import Scan, scan
from staticflow._engine.graph.primitives.sources import full, full_like, iota
from staticflow._engine.graph.primitives.subgraphs import (
    ControlFlow,
    captures_of,
    carries_with_gradients,
    closed,
    inline,
    inputs_read,
    restricted_body,
    with_inputs,
    with_outputs,
)
from staticflow._engine.graph.reference import evaluate
from staticflow._engine.graph.types import BOOL, INT64, TensorType

FLAG = TensorType((), BOOL)
HISTORY_BYTES = 64 << 20
"""What the gradient of a while loop may spend on remembering turns, and again on checkpoints."""
MIN_HISTORY, MAX_HISTORY, MAX_CHECKPOINTS = 8, 1 << 14, 1 << 10

Branch = Callable[[], Sequence[Value]]


@dataclass(frozen=True)
class Cond(ControlFlow):
    """Operands (flag, *captures). Only the branch that the flag chooses is run."""

    if_true: Graph = field(repr=False)
    if_false: Graph = field(repr=False)

    @property
    def subgraphs(self) -> tuple[Graph, ...]:
        return self.if_true, self.if_false

    def result_types(self, *operands: TensorType) -> list[TensorType]:
        for branch in self.subgraphs:
            require_types(operands, [FLAG, *[x.type for x in branch.inputs]], "cond's operands")
        first, second = ([x.type for x in branch.outputs] for branch in self.subgraphs)
        require_types(second, first, "the results of the second branch")
        return first

    def reference(self, flag: Array, *captures: Array) -> list[Array]:
        return evaluate(self.if_true if flag else self.if_false, captures)

    def restricted(self, wanted: Collection[int]) -> Restriction:
        results = sorted(wanted)
        branches = [with_outputs(branch, results) for branch in self.subgraphs]
        inputs = sorted(set().union(*map(inputs_read, branches)))
        smaller = Cond(*[with_inputs(branch, inputs) for branch in branches])
        return Restriction(smaller, [0, *[i + 1 for i in inputs]], results)

    def pull_back(self, grads: Mapping[int, Value], bundle: Value) -> Gradients:
        """Return the gradients from a second Cond, whose branches recompute what they need."""
        flag, *captures = bundle.operands
        seeds = [placeholder(grad.type) for grad in grads.values()]
        inner = [
            gradients([branch.outputs[i] for i in grads], seeds, branch.inputs)
            for branch in self.subgraphs
        ]
        reached = [i for i, pair in enumerate(zip(*inner, strict=True)) if any(pair)]
        branches = [
            closed([*x.inputs, *seeds], [own[i] or full_like(x.inputs[i], 0) for i in reached])
            for x, own in zip(self.subgraphs, inner, strict=True)
        ]
        results = results_of(Cond(*branches)(flag, *captures, *grads.values()))
        return [None, *map(dict(zip(reached, results, strict=True)).get, range(len(captures)))]


def cond(flag: Value, if_true: Branch, if_false: Branch) -> list[Value]:
    """Return the results of one of two functions, which are both traced and may use any value."""
    earlier = Earlier()
    return choice(flag, if_true(), if_false(), earlier)


def choice(
    flag: Value, if_true: Sequence[Value], if_false: Sequence[Value], earlier: Earlier
) -> list[Value]:
    """As `cond`, for results that are traced already. What is not `earlier` goes inside."""
    captures = captures_of([*if_true, *if_false], (), earlier)
    return results_of(Cond(closed(captures, if_true), closed(captures, if_false))(flag, *captures))


@dataclass(frozen=True)
class When(Bundle):
    """Operands (flag, *tensors, *captures). If the flag is set, `body` replaces the tensors.

    If not, it costs nothing. It cannot fail, so unlike a Cond it may follow an update's commit.
    """

    body: Graph = field(repr=False)

    @property
    def subgraphs(self) -> tuple[Graph, ...]:
        return (self.body,)

    def result_types(self, *operands: TensorType) -> list[TensorType]:
        require_types(operands, [FLAG, *[x.type for x in self.body.inputs]], "when's operands")
        types = [x.type for x in self.body.outputs]
        require_types(types, operands[1 : 1 + len(types)], "the results of the body")
        if any(node.may_fail for node in self.body.nodes):
            raise ValueError("the body of a when must not be able to fail")
        return types

    def reference(self, flag: Array, *operands: Array) -> Sequence[Array]:
        return evaluate(self.body, operands) if flag else operands[: len(self.body.outputs)]


def replaced_when(flag: Value, tensors: Sequence[Value], body: Branch) -> list[Value]:
    """Return the results of `body`, which may use any value, or else `tensors`."""
    earlier = Earlier()
    results = body()
    operands = [*tensors, *captures_of(results, tensors, earlier)]
    return results_of(When(closed(operands, results))(flag, *operands))


@dataclass(frozen=True)
class While(ControlFlow):
    """Operands (*carries, *captures). The body turns while its first carry, a flag, is true.

    Until the loop is pruned, its second carry counts the turns.
    """

    body: Graph = field(repr=False)

    @property
    def subgraphs(self) -> tuple[Graph, ...]:
        return (self.body,)

    @property
    def carries(self) -> int:
        return len(self.body.outputs)

    def result_types(self, *operands: TensorType) -> list[TensorType]:
        expected = [x.type for x in self.body.inputs]
        require_types(operands, expected, "a loop's operands")
        require_types(expected[: self.carries][:1], [FLAG], "a loop's first carry")
        require_types([x.type for x in self.body.outputs], expected[: self.carries], "the carries")
        return expected[: self.carries]

    def reference(self, *operands: Array) -> list[Array]:
        carries = list(operands[: self.carries])
        while carries[0]:
            carries = evaluate(self.body, [*carries, *operands[self.carries :]])
        return carries

    def restricted(self, wanted: Collection[int]) -> Restriction:
        body, inputs, outputs = restricted_body(self.body, self.carries, {0, *wanted})
        return Restriction(While(body), inputs, outputs)

    def pull_back(self, grads: Mapping[int, Value], bundle: Value) -> Gradients:
        """Return the gradients by undoing the loop, a stretch of turns at a time.

        Memory is planned before the turns are known, so they cannot all be kept. Each stretch is
        replayed from the checkpoint before it, and differentiated as a scan.
        """
        operands, count, turns = bundle.operands, self.carries, results_of(bundle)[1]
        captures = operands[count:]
        carried = carries_with_gradients(self.body, count, grads)
        sources = carried + [i for i, x in enumerate(operands) if i >= count and x.type.is_float]
        stretch, slots = self._history(operands, carried, sources)
        spacing = ((turns - 1) / (stretch * slots) + 1) * stretch
        _, checkpoints = scan(
            lambda carries, rows: (self._replayed(carries, captures, rows[0] * spacing),) * 2,
            operands[:count],
            [iota((slots,))],
            count=(turns + spacing - 1) / spacing,
        )

        def undo_stretch(state: list[Value]) -> tuple[Value, list[Value]]:
            end, *so_far = state
            start = (end - 1) / stretch * stretch
            nearest = start / spacing
            carries = self._replayed([Take()(x, nearest) for x in checkpoints], captures, start)
            seeds = dict(zip(carried, so_far, strict=False))
            new = self._undone([*carries, *captures], seeds, sources, stretch, end - start)
            sums = [a + b for a, b in list(zip(so_far, new, strict=True))[len(carried) :]]
            return start > 0, [start, *new[: len(carried)], *sums]

        seeds = [grads.get(i) or full_like(operands[i], 0) for i in sources]
        _, *totals = while_loop(turns > 0, undo_stretch, [turns, *seeds])
        by_operand = dict(zip(sources, totals, strict=True))
        return [by_operand.get(i) for i in range(len(operands))]

    def _replayed(
        self, carries: Sequence[Value], captures: Sequence[Value], end: Value
    ) -> list[Value]:
        """Return the carries once they have counted `end` turns."""

        def turn(before: list[Value]) -> tuple[Value, list[Value]]:
            after = inline(self.body, [*before, *captures])
            return after[1] < end, after

        return while_loop(carries[1] < end, turn, carries)

    def _undone(
        self,
        operands: Sequence[Value],
        seeds: Mapping[int, Value],
        sources: Sequence[int],
        length: int,
        turns: Value,
    ) -> list[Value]:
        """Return the gradients of some operands over `turns`, which are at most `length`."""
        inputs = list(map(identity, operands))
        finals, _ = scan(
            lambda carries, _: (inline(self.body, [*carries, *inputs[self.carries :]]), []),
            inputs[: self.carries],
            [],
            length=length,
            count=turns,
        )
        wanted = [inputs[i] for i in sources]
        found = gradients([finals[i] for i in seeds], list(seeds.values()), wanted)
        return [grad or full_like(x, 0) for grad, x in zip(found, wanted, strict=True)]

    def _history(
        self, operands: Sequence[Value], carried: Sequence[int], sources: Sequence[int]
    ) -> tuple[int, int]:
        """Return the turns of a stretch, and the number of checkpoints.

        A stretch starts and ends with a pass over the operands, so it may remember as much as they
        hold. Otherwise a loop over the rows of a long table would take quadratic time.
        """
        inputs = tuple(placeholder(x.type) for x in operands)
        grads = self._undone(inputs, {i: inputs[i] for i in carried}, sources, 1, inputs[1])
        scans = [x.primitive for x in prune(Graph(inputs, tuple(grads))).nodes]
        rows = [x for s in scans if isinstance(s, Scan) for x in s.body.outputs[s.carries :]]
        turn, carries, everything = (
            max(sum(x.type.nbytes for x in values), 1)
            for values in (rows, operands[: self.carries], operands)
        )
        stretch = min(max(HISTORY_BYTES // turn, MIN_HISTORY), MAX_HISTORY)
        slots = min(max(HISTORY_BYTES // carries, MIN_HISTORY), MAX_CHECKPOINTS)
        return max(stretch, everything // turn if rows else everything), slots


def while_loop(
    flag: Value,
    body: Callable[[list[Value]], tuple[Value, Sequence[Value]]],
    carries: Sequence[Value],
) -> list[Value]:
    """Return the last carries of `while flag: flag, carries = body(carries)`."""
    initial = [flag, full((), 0, INT64), *carries]
    earlier = Earlier()
    before = [placeholder(x.type) for x in initial]
    goes_on, after = body(before[2:])
    outputs = [goes_on, before[1] + 1, *after]
    tables = _fixed_tables(outputs, before, earlier)
    captures = [*tables, *captures_of(outputs, {*before, *tables}, earlier)]
    return results_of(While(closed([*before, *captures], outputs))(*initial, *captures))[2:]


def _fixed_tables(
    outputs: Sequence[Value], carries: Sequence[Value], earlier: Earlier
) -> list[Value]:
    """Return the tables that a body makes anew in each turn, only to look up some rows."""
    nodes, inside = ancestors(outputs, stop=earlier), set(carries)
    for node in nodes:
        if node.may_fail or not inside.isdisjoint(node.operands):
            inside.add(node)
    tables = {x.operands[0] for x in nodes if isinstance(x.primitive, Take)} - inside
    return [x for x in nodes if x in tables]
