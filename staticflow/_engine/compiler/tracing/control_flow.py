"""Lowers the ops that own sub-blocks.

A branch or a loop becomes a subgraph if its sizes are the same however it runs. Otherwise it is
unrolled: lowering asks for the condition's value, and writes out what that chooses.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import staticflow._engine.graph as g
from staticflow._engine.compiler.tracing import arrays
from staticflow._engine.compiler.tracing.assumptions import assume
from staticflow._engine.compiler.tracing.patches import Patch, either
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
def _subgraph(
    tracer: Tracer, key: Value, is_branch: bool, assumptions: list[Value] | None = None
) -> Iterator[list[Value]]:
    """Trace the block's ops as a subgraph. Yields the list that collects their effects."""
    saved = tracer.effects, tracer.key, tracer.in_branch, tracer.assumptions
    tracer.assumptions = assumptions
    tracer.effects, tracer.key, tracer.in_branch = [], key, tracer.in_branch or is_branch
    try:
        with tracer.scope():
            yield tracer.effects
    finally:
        tracer.effects, tracer.key, tracer.in_branch, tracer.assumptions = saved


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
    provenance = tracer.provenance
    try:
        is_done = not is_decided and _tried(_as_cond, tracer, op)
    except ValueError:  # A branch need fit the sizes only in the runs that take it.
        if not tracer.may_probe:
            raise
        tracer.provenance, is_done = provenance, False
    if not is_done and tracer.value_of(condition):
        _inline(tracer, op)


@rule("require")
def _require(tracer: Tracer, op: Operator) -> None:
    """Check a condition, at once if it is constant, before ops that rely on it fail obscurely."""
    (condition,), attrs = tracer.inputs(op, "Cond"), desc_of(op).attrs
    if tracer.folder.constant(condition) is None:
        tracer.write_results(op, tracer.results(op, {"Cond": [condition]}, attrs))
    elif not tracer.value_of(condition):
        raise ValueError(attrs["reason"])


def _as_cond(tracer: Tracer, op: Operator) -> None:
    names, flag = desc_of(op).outputs["Out"], _flag(*tracer.inputs(op, "Cond"))
    before = [tracer.read(name) if name in tracer.versions else None for name in names]
    facts: list[Value] | None = None if tracer.assumptions is None else []
    earlier = g.Earlier()
    with _subgraph(tracer, tracer.key, is_branch=True, assumptions=facts) as effects:
        after = _block_results(tracer, op)
    olds, news = _as_tensors(before, after)
    _require_fixed_types(olds, news)

    # What the branch gives, each with what stands for it if the branch is skipped.
    pairs = [(_all_of(bools), _all_of([])) for bools in (effects, facts or ())]
    patches: list[Patch | None] = []
    for old, new in zip(olds, news, strict=True):
        patch = None if facts is None else Patch.of(new, {old} if old else earlier)
        given = patch.parts if patch else [new]
        pairs += [(x, old if old and not patch else g.full_like(x, 0)) for x in given]
        patches.append(patch)

    taken, skipped = zip(*pairs, strict=True)
    results = iter(g.choice(flag, taken, skipped, earlier))
    effect, holds = next(results), next(results)
    tracer.effects += [effect] if effects else []
    if facts:
        assume(tracer, holds)
    tensors = [x.applied(x.base, flag, results) if x else next(results) for x in patches]
    bases = {x: patch.base for x, patch in zip(tensors, patches, strict=True) if patch}
    for name, x in zip(names, arrays.restored(tensors, after), strict=True):
        written = tracer.write(name, x)
        if x in bases:
            tracer.patches[written] = Patch.of(written, {bases[x]})


def _as_tensors(
    before: Sequence[Value | None], after: Sequence[Value]
) -> tuple[list[Value | None], list[Value]]:
    """Put their tables and lengths in the place of the arrays that a loop carries."""
    olds: list[Value | None] = []
    news: list[Value] = []
    for old, new in zip(before, after, strict=True):
        olds += arrays.carried([old], [old]) if old else [None]
        news += arrays.carried([new], [old]) if old else [new]
    return olds, news


@rule(SELECT_OP)
def _select_input(tracer: Tracer, op: Operator) -> None:
    (mask,), names = tracer.inputs(op, "Mask"), desc_of(op).inputs["X"]
    choices = [tracer.read(name) for name in names if name in tracer.versions]
    is_uniform = len(choices) == 2 and choices[0].type == choices[1].type != g.BUNDLE
    if is_uniform and tracer.folder.constant(mask) is None:
        (if_false, if_true), flag = choices, _flag(mask)
        patched = either(flag, tracer.patches.get(if_true), tracer.patches.get(if_false))
        chosen = patched or g.where(flag, if_true, if_false)
    else:
        chosen = tracer.read(names[tracer.value_of(mask).item()])
    _write_results(tracer, op, [chosen])


@rule(LOOP_OP)
def _while(tracer: Tracer, op: Operator) -> None:
    """Trace a loop as a subgraph. If its types change, write out the turns until they settle."""
    tracer.inputs(op, "X")
    # As in Paddle, stop_gradient on a loop variable does not act between turns.
    with _exporting(tracer, op), tracer.letting_through(desc_of(op).outputs["Out"]):
        for turns in itertools.count():
            # A bet can cost as much as the turns so far, so they get rarer.
            build = _as_while_loop if turns & (turns - 1) else _as_assuming_loop
            if _tried(build, tracer, op) or not tracer.value_of(*tracer.inputs(op, "Condition")):
                break
            _inline(tracer, op)


def _as_while_loop(tracer: Tracer, op: Operator) -> None:
    _adopt(tracer, op, _loop(tracer, op, None, {}))


def _as_assuming_loop(tracer: Tracer, op: Operator) -> None:
    """Carry each array as a table. A first run of the loop finds how many rows those need."""
    names = [name for name in desc_of(op).outputs["Out"] if name in tracer.versions]
    room = {x: arrays.first_room(tracer.read(x)) for x in names if arrays.is_free(tracer.read(x))}
    facts: list[Value] = []
    try:
        loop = _loop(tracer, op, facts, room)
    except (ValueError, TypeError, NotImplementedError):
        if facts or room:  # The fault may be in an assumption. If not, unrolling meets it again.
            raise NeedsUnrolling from None
        raise
    while facts or room:
        questions = [loop.holds, *[arrays.length_of(loop.results[name]) for name in room]]
        answers = tracer.folder.constant_results(questions)
        if answers is None and not room and tracer.assumptions is not None:
            assume(tracer, loop.holds)
            break
        holds, *lengths = map(int, answers or _probed(tracer, questions))
        needed = dict(zip(room, lengths, strict=True))
        if holds:
            loop = _loop(tracer, op, [], needed) if room else loop
            loop.results.update(_counters(tracer, loop) if answers else {})
            loop.results.update({x: arrays.filled(loop.results[x]) for x in room})
            break
        if all(needed[name] <= room[name] for name in room):
            raise NeedsUnrolling
        room = {name: max(rows, needed[name] * 8) for name, rows in room.items()}
        loop = _loop(tracer, op, [], room)
    _adopt(tracer, op, loop)


def _counters(tracer: Tracer, loop: _Loop) -> dict[str, Value]:
    """Return the integers that constants decide, so that using one as a size needs no probe."""
    scalars = {name: x for name, x in loop.results.items() if x.type.size == 1}
    return {
        name: g.constant(found[0])
        for name, x in scalars.items()
        if x.dtype.kind in "iu" and (found := tracer.folder.constant_results([x]))
    }


def _probed(tracer: Tracer, scalars: Sequence[Value]) -> list[g.Array]:
    vector = g.concat([g.reshape(g.cast(x, g.INT64), (1,)) for x in scalars], 0)
    try:
        return list(tracer.value_of(vector))
    except NotImplementedError:  # Constants may still decide each turn of the unrolled loop.
        raise NeedsUnrolling from None


class _Loop(NamedTuple):
    results: dict[str, Value]
    effects: list[Value]
    holds: Value
    """Whether no turn broke an assumption."""


def _adopt(tracer: Tracer, op: Operator, loop: _Loop) -> None:
    tracer.effects += loop.effects
    _write_results(tracer, op, [loop.results[name] for name in desc_of(op).outputs["Out"]])


def _loop(
    tracer: Tracer, op: Operator, facts: list[Value] | None, room: Mapping[str, int]
) -> _Loop:
    """Trace the loop's body once, and return the results of a While over it.

    `facts` collects the assumptions. The arrays in `room` become tables of so many rows.
    """
    names, flag = desc_of(op).outputs["Out"], _flag(*tracer.inputs(op, "Condition"))
    if not all(name in tracer.versions for name in names):
        raise NeedsUnrolling
    initial = [
        arrays.with_room(tracer.read(x), x, room[x]) if x in room else tracer.read(x) for x in names
    ]
    tensors = arrays.carried(initial, initial)
    effects: list[Value] = []

    def turn(carries: list[Value]) -> tuple[Value, list[Value]]:
        key, effect, _, *before = carries
        with _subgraph(tracer, key, is_branch=False, assumptions=facts) as inner:
            _write_results(tracer, op, arrays.restored(before, initial))
            after = arrays.carried(_block_results(tracer, op), initial)
            goes_on, key = _flag(*tracer.inputs(op, "Condition")), tracer.next_key()
        _require_fixed_types(before, after)
        effects.extend(inner)
        holds = _all_of(facts or ())
        return goes_on & holds if facts else goes_on, [
            key,
            _all_of([effect, *inner]),
            holds,
            *after,
        ]

    start = [tracer.next_key(), _all_of([]), _all_of([]), *tensors]
    _, effect, holds, *results = g.while_loop(flag, turn, start)
    by_name = dict(zip(names, arrays.restored(results, initial), strict=True))
    return _Loop(by_name, [effect] if effects else [], holds)


@rule(SCAN_OP)
def _scan(tracer: Tracer, op: Operator) -> None:
    """Trace a scan. Outer variables that it writes, such as running statistics, are carried too."""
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
