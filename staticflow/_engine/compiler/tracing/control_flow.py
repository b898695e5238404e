"""Lowers the ops that own sub-blocks, and tensor arrays.

A branch or a loop becomes a subgraph if its sizes are the same however it runs. Otherwise it is
unrolled: lowering asks for the condition's value, and writes out what that chooses.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

import staticflow._engine.graph as g
from staticflow._engine.compiler.tracing.tracer import NeedsUnrolling, Tracer, rule
from staticflow._engine.graph import Phase, Value
from staticflow._engine.program import Operator
from staticflow._engine.program.nesting import BRANCH_OP, CUSTOM_OP, LOOP_OP, SCAN_OP, SELECT_OP
from staticflow._engine.program.operator import desc_of, sub_blocks_of


def _flag(x: Value) -> Value:
    if x.type.size != 1:
        raise ValueError(f"a condition must have one element, not shape {list(x.shape)}")
    return g.cast(g.reshape(x, ()), g.BOOL)


def _block_results(tracer: Tracer, op: Operator) -> list[Value]:
    tracer.run_block(sub_blocks_of(op)[0])
    return [tracer.read(name) for name in desc_of(op).outputs["Out"]]


def _write_results(tracer: Tracer, op: Operator, results: Sequence[Value]) -> None:
    for name, value in zip(desc_of(op).outputs["Out"], results, strict=True):
        tracer.write(name, value)


@contextmanager
def _exporting(tracer: Tracer, op: Operator) -> Iterator[None]:
    """Of the writes made inside, keep only the last to each output of `op`."""
    with tracer.scope():
        yield
        written = {
            x: tracer.read(x) for x in desc_of(op).outputs["Out"] if x in tracer.versions.maps[0]
        }
    for name, value in written.items():
        tracer.write(name, value)


def _inline(tracer: Tracer, op: Operator) -> None:
    with _exporting(tracer, op):
        tracer.run_block(sub_blocks_of(op)[0])


@contextmanager
def _subgraph(tracer: Tracer, key: Value, is_branch: bool) -> Iterator[list[Value]]:
    """Yield the list that collects the effects inside."""
    saved = tracer.effects, tracer.key, tracer.in_branch
    tracer.effects, tracer.key, tracer.in_branch = [], key, tracer.in_branch or is_branch
    try:
        with tracer.scope():
            yield tracer.effects
    finally:
        tracer.effects, tracer.key, tracer.in_branch = saved


def _all_of(effects: Sequence[Value]) -> Value:
    return functools.reduce(operator.and_, effects, g.full((), True, g.BOOL))


def _require_fixed_types(before: Sequence[Value | None], after: Sequence[Value]) -> None:
    for old, new in zip(before, after, strict=True):
        if new.type is g.BUNDLE or (old and old.type != new.type):
            raise NeedsUnrolling


def _tried(build: Callable[[Tracer, Operator], None], tracer: Tracer, op: Operator) -> bool:
    provenance = tracer.provenance
    try:
        build(tracer, op)
    except NeedsUnrolling:
        tracer.provenance = provenance
        return False
    return True


@rule(BRANCH_OP)
def _conditional_block(tracer: Tracer, op: Operator) -> None:
    tracer.inputs(op, "Input")  # State must have a version before it may get another.
    (condition,) = tracer.inputs(op, "Cond")
    _flag(condition)
    is_decided = tracer.folder.constant(condition) is not None
    if (is_decided or not _tried(_as_cond, tracer, op)) and tracer.value_of(condition):
        _inline(tracer, op)


def _as_cond(tracer: Tracer, op: Operator) -> None:
    flag = _flag(*tracer.inputs(op, "Cond"))
    before = [tracer.read(x) if x in tracer.versions else None for x in desc_of(op).outputs["Out"]]
    after: list[Value] = []
    effects: list[Value] = []

    def taken() -> list[Value]:
        with _subgraph(tracer, tracer.key, is_branch=True) as inner:
            after.extend(_block_results(tracer, op))
        _require_fixed_types(before, after)
        effects.extend(inner)
        return [_all_of(inner), *after]

    def skipped() -> list[Value]:
        pairs = zip(before, after, strict=True)
        return [_all_of([]), *[old or g.full_like(new, 0) for old, new in pairs]]

    effect, *results = g.cond(flag, taken, skipped)
    tracer.effects += [effect] if effects else []
    _write_results(tracer, op, results)


@rule(SELECT_OP)
def _select_input(tracer: Tracer, op: Operator) -> None:
    (mask,), names = tracer.inputs(op, "Mask"), desc_of(op).inputs["X"]
    choices = [tracer.read(name) for name in names if name in tracer.versions]
    is_uniform = len(choices) == 2 and choices[0].type == choices[1].type != g.BUNDLE
    if is_uniform and tracer.folder.constant(mask) is None:
        chosen = g.where(_flag(mask), choices[1], choices[0])
    else:
        chosen = tracer.read(names[tracer.value_of(mask).item()])
    _write_results(tracer, op, [chosen])


@rule(LOOP_OP)
def _while(tracer: Tracer, op: Operator) -> None:
    """A loop whose types settle after some turns has only those written out."""
    tracer.inputs(op, "X")
    # As in Paddle, stop_gradient on a loop variable does not act between turns.
    with _exporting(tracer, op), tracer.letting_through(desc_of(op).outputs["Out"]):
        while not _tried(_as_while_loop, tracer, op):
            if not tracer.value_of(*tracer.inputs(op, "Condition")):
                break
            _inline(tracer, op)


def _as_while_loop(tracer: Tracer, op: Operator) -> None:
    names, flag = desc_of(op).outputs["Out"], _flag(*tracer.inputs(op, "Condition"))
    if not all(name in tracer.versions for name in names):
        raise NeedsUnrolling
    initial = [tracer.read(name) for name in names]
    _require_fixed_types(initial, initial)
    effects: list[Value] = []

    def turn(carries: list[Value]) -> tuple[Value, list[Value]]:
        key, effect, *before = carries
        with _subgraph(tracer, key, is_branch=False) as inner:
            _write_results(tracer, op, before)
            after = _block_results(tracer, op)
            goes_on, key = _flag(*tracer.inputs(op, "Condition")), tracer.next_key()
        _require_fixed_types(before, after)
        effects.extend(inner)
        return goes_on, [key, _all_of([effect, *inner]), *after]

    _, effect, *results = g.while_loop(flag, turn, [tracer.next_key(), _all_of([]), *initial])
    tracer.effects += [effect] if effects else []
    _write_results(tracer, op, results)


@rule(SCAN_OP)
def _scan(tracer: Tracer, op: Operator) -> None:
    """Outer variables that the block writes, such as running statistics, are carried too."""
    tracer.inputs(op, "X")
    attrs, written = desc_of(op).attrs, desc_of(op).outputs["Out"]
    effects: list[Value] = []

    def step(carries: list[Value], rows: list[Value]) -> tuple[list[Value], list[Value]]:
        key, effect, *before = carries
        with _subgraph(tracer, key, is_branch=False) as inner:
            names = attrs["rows"] + attrs["states"] + written
            for name, value in zip(names, rows + before, strict=True):
                tracer.write(name, value)
            tracer.run_block(sub_blocks_of(op)[0])
            after = [tracer.read(name) for name in attrs["new_states"] + written]
            outputs, key = [tracer.read(name) for name in attrs["outputs"]], tracer.next_key()
        _require_fixed_types(before, after)
        effects.extend(inner)
        return [key, _all_of([effect, *inner]), *after], outputs

    initial = [tracer.next_key(), _all_of([]), *tracer.inputs(op, "States")]
    initial += map(tracer.read, written)
    try:
        last, stacks = g.scan(step, initial, tracer.inputs(op, "Sequences"), attrs["reverse"])
    except NeedsUnrolling:
        raise NotImplementedError(
            "the sizes in an RNN's cell must be the same at every step"
        ) from None
    tracer.effects += last[1:2] if effects else []
    names = desc_of(op).outputs["Stacks"] + desc_of(op).outputs["LastStates"] + written
    for name, value in zip(names, stacks + last[2:], strict=True):
        tracer.write(name, value)


@rule(CUSTOM_OP)
def _custom_op(tracer: Tracer, op: Operator) -> None:
    operands = tracer.inputs(op, "X")
    with tracer.scope():
        results = _block_results(tracer, op)
        count = len(desc_of(op).attrs["results"])
        if op.has_attr("backward_block"):
            results[-count:] = _with_own_gradient(tracer, op, operands, results[-count:])
    _write_results(tracer, op, results)


def _with_own_gradient(
    tracer: Tracer, op: Operator, operands: Sequence[Value], results: Sequence[Value]
) -> list[Value]:
    """Trace the backward block now, since by the time it is needed the variables have changed."""
    attrs, provenance, earlier = desc_of(op).attrs, tracer.provenance, g.Earlier()
    parameters = [g.placeholder(x.type) for x in (*results, *results)]
    with _subgraph(tracer, tracer.key, is_branch=False):
        for name, value in zip(attrs["result_grads"] + attrs["results"], parameters, strict=True):
            tracer.versions[name] = (value,)
        tracer.provenance = provenance.at(Phase.BACKWARD)
        try:
            tracer.run_block(sub_blocks_of(op)[1])
        except NeedsUnrolling:
            raise NotImplementedError(
                f"{provenance.origin}: a size in its gradient function depends on a result or "
                "its gradient"
            ) from None
        tracer.provenance = provenance
        grads = {i: tracer.read(name) for i, name in enumerate(attrs["operand_grads"]) if name}
    captures = g.captures_of(list(grads.values()), parameters, earlier)
    graph = g.closed([*parameters, *captures], list(grads.values()))

    def gradient(seeds: list[Value], outs: list[Value], *given: Value) -> list[Value | None]:
        found = g.inline(graph, [*seeds, *outs, *given[len(operands) :]])
        return list(map(dict(zip(grads, found, strict=True)).get, range(len(given))))

    return g.custom_gradient(results, [*operands, *captures], gradient)


@rule("write_to_array")
def _write_to_array(tracer: Tracer, op: Operator) -> None:
    """As in Paddle, writing past the end fills the gap with empty tensors."""
    (x,), (name,), index = tracer.inputs(op, "X"), desc_of(op).outputs["Out"], _index(tracer, op)
    if index < 0:
        raise IndexError(f"{tracer.origin}: an array has no position {index}")
    items = list(tracer.read(name).operands)
    items += [g.full([0], 0, x.dtype)] * (index + 1 - len(items))
    items[index] = x
    tracer.write(name, g.pack(*items))


@rule("read_from_array")
def _read_from_array(tracer: Tracer, op: Operator) -> None:
    items, index = tracer.inputs(op, "X")[0].operands, _index(tracer, op)
    if not 0 <= index < len(items):
        raise IndexError(f"{tracer.origin}: index {index} is outside the range [0, {len(items)})")
    _write_results(tracer, op, [items[index]])


@rule("lod_array_length")
def _array_length(tracer: Tracer, op: Operator) -> None:
    _write_results(tracer, op, [g.full([1], len(tracer.inputs(op, "X")[0].operands), g.INT64)])


@rule("tensor_array_to_tensor")
def _join_array(tracer: Tracer, op: Operator) -> None:
    items, axis = list(tracer.inputs(op, "X")[0].operands), desc_of(op).attrs["axis"]
    if not items:
        raise ValueError("the array is empty, so there is nothing to join")
    if desc_of(op).attrs["use_stack"]:
        axis = g.normalize_axis(axis, items[0].ndim + 1)
        items = [g.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:])) for x in items]
    tracer.write(desc_of(op).outputs["Out"][0], g.concat(items, axis))
    sizes = np.array([x.shape[axis] for x in items], g.INT32)
    tracer.write(desc_of(op).outputs["OutIndex"][0], g.constant(sizes))


def _index(tracer: Tracer, op: Operator) -> int:
    return int(tracer.value_of(*tracer.inputs(op, "I")).item())
