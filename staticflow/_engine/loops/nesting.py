"""Lowers bundles. A subgraph is a routine of its own, whose storages lie in the caller's memory."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Protocol

import numpy as np

import staticflow._engine.graph as g
from staticflow._engine.graph import Graph, TensorType, Value
from staticflow._engine.loops.instructions import (
    Address,
    Cursor,
    HostCall,
    Instruction,
    Jump,
    Nested,
    SetCursors,
)
from staticflow._engine.loops.loops import Loops, literal
from staticflow._engine.loops.row_writes import with_rows_written_in_place
from staticflow._engine.loops.views import Base, Buffer, Literal, Storage, View

if TYPE_CHECKING:
    from staticflow._engine.loops.routine import Routine


class Compiler(Protocol):
    def __call__(
        self,
        graph: Graph,
        inputs: Sequence[View],
        destinations: Sequence[View],
        *,
        weights: Collection[Base] = (),
    ) -> Routine: ...


def lower_bundle(
    loops: Loops, node: Value, operands: Sequence[View], compile_graph: Compiler
) -> list[View]:
    """Append `node` to `loops`, and return the views of its results."""
    primitive, nest = node.primitive, _Nest(loops, compile_graph)
    assert isinstance(primitive, g.Bundle)
    types = primitive.result_types(*[x.type for x in operands])
    match primitive:
        case g.HostFunction():
            results = nest.host_call(primitive, operands, types)
        case g.Cond():
            results = nest.cond(primitive, operands, types)
        case g.When():
            results = nest.when(primitive, operands)
        case g.While():
            results = nest.while_loop(primitive, operands)
        case g.Scan():
            results = nest.scan(primitive, operands, types)
        case _:
            raise NotImplementedError(f"{node.origin}: there is no kernel for {primitive}")
    loops.nested.append((len(loops.ops), nest.finish()))
    return results


class _Nest:
    """Gathers the instructions of one bundle, and the outer memory that they touch."""

    def __init__(self, loops: Loops, compile_graph: Compiler) -> None:
        self._loops, self._compile_graph = loops, compile_graph
        self._code: list[Instruction] = []
        self._cursors: list[Cursor] = []
        self._arguments: list[Address] = []
        self._writes: list[Buffer] = []

    def finish(self) -> Nested:
        fixed = tuple(cursor for cursor in self._cursors if not cursor.stride)
        code = ([SetCursors(fixed)] if fixed else []) + self._code
        return Nested(tuple(code), tuple(self._arguments), tuple(self._writes))

    def _address(self, view: View) -> Address:
        assert isinstance(view.base, Buffer)
        self._arguments.append((view.base, view.offset * view.dtype.itemsize))
        return self._arguments[-1]

    def _written(self, view: View) -> View:
        self._writes.append(self._address(view)[0])
        return view

    def _result(self, type: TensorType) -> View:
        return self._written(self._loops.allocate(type))

    def _copy(self, initial: View) -> View:
        return self._written(self._loops.row_major_copy(initial))

    def _inside(self, view: View, stride: int = 0) -> View:
        """Return `view` as a nested routine sees it, `stride` elements further on in each turn."""
        if not isinstance(view.base, Buffer):
            return view
        storage = Storage(0)
        self._cursors.append(Cursor(storage, self._address(view), stride * view.dtype.itemsize))
        return view._replace(base=Buffer(view.type, view.base.provenance, storage), offset=0)

    def _row(self, stack: View) -> View:
        stack = stack if isinstance(stack.base, Literal) else self._loops.in_memory(stack)
        return self._inside(stack.restrided(stack.shape[1:], stack.strides[1:]), stack.strides[0])

    def _compiled(
        self, graph: Graph, inputs: Sequence[View], destinations: Sequence[View]
    ) -> tuple[Instruction, ...]:
        routine = self._compile_graph(graph, inputs, destinations)
        self._house(routine.arena)
        return routine.code

    def _loop_body(
        self, graph: Graph, inputs: Sequence[View], destinations: Sequence[View], captures: int
    ) -> tuple[Sequence[Instruction], Sequence[Instruction]]:
        """Return what follows from the last inputs alone, such as packed weights, and the rest."""
        fixed = [x.base for x in inputs[len(inputs) - captures :]]
        graph = with_rows_written_in_place(graph)
        routine = self._compile_graph(graph, inputs, destinations, weights=fixed)
        self._house(routine.arena)
        if not routine.preparation:
            return (), routine.code
        self._house(routine.preparation.storage)
        return routine.preparation.calls, routine.code[1 + len(routine.preparation.calls) :]

    def _house(self, storage: Storage) -> None:
        if storage.nbytes:
            memory = self._result(TensorType((storage.nbytes,), np.dtype("uint8")))
            self._cursors.append(Cursor(storage, self._address(memory)))

    def _repeat(
        self, flag: View, before: Sequence[Instruction], body: Sequence[Instruction], turns: int = 1
    ) -> None:
        address = self._address(flag)
        skip, again = (
            Jump(address, False, len(before) + len(body) + 1),
            Jump(address, True, -len(body) - 1, turns),
        )
        self._code += [skip, *before, *body, again]

    def host_call(
        self, function: g.HostFunction, operands: Sequence[View], types: Sequence[TensorType]
    ) -> list[View]:
        dense = [
            x if x.is_row_major and isinstance(x.base, Buffer) else self._copy(x) for x in operands
        ]
        results = [self._result(type) for type in types]
        arguments = tuple(map(self._address, dense + results))
        provenance = self._loops.provenance
        self._code.append(HostCall(function, arguments, tuple(x.type for x in dense), provenance))
        return results

    def cond(
        self, cond: g.Cond, operands: Sequence[View], types: Sequence[TensorType]
    ) -> list[View]:
        flag = self._address(self._loops.in_memory(operands[0]))
        results = [self._result(type) for type in types]
        inputs, outputs = ([self._inside(x) for x in views] for views in (operands[1:], results))
        first, second = (self._compiled(branch, inputs, outputs) for branch in cond.subgraphs)
        self._code += [Jump(flag, False, len(first) + 1), *first]
        self._code += [Jump(flag, True, len(second)), *second]
        return results

    def when(self, when: g.When, operands: Sequence[View]) -> list[View]:
        loops, (flag, *operands), count = self._loops, operands, len(when.body.outputs)
        address = self._address(loops.in_memory(flag))
        results = [self._written(loops.writable(x, x.dtype)) for x in operands[:count]]
        inputs = [self._inside(x) for x in (*results, *operands[count:])]
        body = self._compiled(when.body, inputs, inputs[:count])
        self._code += [Jump(address, False, len(body), is_usual=True), *body]
        return results

    def while_loop(self, loop: g.While, operands: Sequence[View]) -> list[View]:
        carries = [self._copy(x) for x in operands[: loop.carries]]
        inputs = [self._inside(x) for x in (*carries, *operands[loop.carries :])]
        captures = len(inputs) - loop.carries
        self._repeat(
            carries[0], *self._loop_body(loop.body, inputs, inputs[: loop.carries], captures)
        )
        return carries

    def scan(
        self, scan: g.Scan, operands: Sequence[View], types: Sequence[TensorType]
    ) -> list[View]:
        loops, (count, *operands) = self._loops, operands
        first, end = scan.carries, scan.carries + scan.sequences
        zero, one = literal(0, count.type), literal(1, count.type)
        count = loops.map(g.Minimum(), count, literal(scan.length, count.type))
        index = self._copy(loops.map(g.Sub(), count, one) if scan.reverse else zero)
        flag = self._copy(loops.map(g.Less(), zero, count))
        carries = [self._copy(x) for x in operands[:first]]
        stacks = [self._result(type) for type in types[first:]]

        state = [self._inside(x) for x in (flag, index, *carries)]
        inputs = [self._inside(count), *state[1:], *map(self._row, operands[first:end])]
        inputs += map(self._inside, operands[end:])
        with g.originating(loops.provenance):
            outputs = [*state, *map(self._row, stacks)]
            before, body = self._loop_body(_counting(scan), inputs, outputs, len(operands) - end)
        moving = tuple(cursor for cursor in self._cursors if cursor.stride)
        self._repeat(flag, before, [SetCursors(moving, self._address(index)), *body], scan.length)
        return carries + stacks


def _counting(scan: g.Scan) -> Graph:
    """Return the body with (count, index) before its inputs, and (flag, index) before outputs."""
    count, index = (g.placeholder(TensorType((), g.INT64)) for _ in range(2))
    following = index - 1 if scan.reverse else index + 1
    goes_on = following >= 0 if scan.reverse else following < count
    return Graph((count, index, *scan.body.inputs), (goes_on, following, *scan.body.outputs))
