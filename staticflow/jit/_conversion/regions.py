"""Appends a branch or a loop, with a variable for each piece of Python state that it changes."""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NoReturn

from staticflow import tensor
from staticflow._engine.graph import BOOL, UNKNOWN, TensorType
from staticflow._engine.program import Block, Variable, default_main_program
from staticflow._engine.program.block import enclosing_blocks, new_temporary, record_op
from staticflow._engine.program.nesting import (
    BRANCH_OP,
    LOOP_OP,
    SELECT_OP,
    append_owner,
    copy_into,
    outer_reads,
    sub_block,
)
from staticflow._engine.program.structures import leaves, map_leaves
from staticflow._engine.program.transaction import atomic, user_line
from staticflow._engine.program.variable import is_tensor_array, type_of
from staticflow.jit._conversion.stand_ins import (
    PYTHON_NUMBERS,
    GrowingList,
    as_number,
    common_dtype,
    growing_list,
    is_number,
)
from staticflow.jit._conversion.state import UNBOUND, Place, Snapshot
from staticflow.tensor.creation import converted

Code = Callable[[], Any]
Dead = Collection[int]
"""The identities of the cells whose values nothing reads afterwards."""

_MAX_ATTEMPTS = 32


class _Open(threading.local):
    regions = 0


OPEN = _Open()


def refuse(reason: str) -> NoReturn:
    raise NotImplementedError(f"to_static ({user_line()}): {reason}")


def truth(x: Variable) -> Variable:
    """Return Python's `bool` of a tensor, as a scalar."""
    if is_tensor_array(x):
        x = tensor.array_length(x)
    if any(size not in (1, -1) for size in x.shape):
        raise ValueError(
            f"to_static ({user_line()}): only a tensor of one element can be a condition, "
            f"not shape {list(x.shape)}; use any() or all()"
        )
    return as_number(x, BOOL)


@dataclass(frozen=True)
class _Slot:
    """Describes a variable that can hold each of some values."""

    type: TensorType
    is_number: bool

    def variable(self, block: Block, stem: str, is_constant: bool) -> Variable:
        variable = new_temporary(block, stem, self.type, is_constant)
        return as_number(variable) if self.is_number else variable

    def holding(self, value: Any) -> Variable:
        """What is unbound on one way is never read on that way, so any tensor will do for it."""
        shape, dtype = [1 if x == -1 else x for x in self.type.shape], self.type.dtype
        if not isinstance(value, Variable):
            return tensor.full(shape, 0 if value is UNBOUND else value, dtype)
        value = converted(value, dtype)
        return tensor.expand(value, shape) if is_number(value) and shape else value


def _joined(subject: object, first: Any, second: Any) -> Any:
    """Return the structure of both values, with a `_Slot` wherever they differ."""

    def join(a: Any, b: Any) -> Any:
        if a is b or (isinstance(a, (str, *PYTHON_NUMBERS)) and type(a) is type(b) and a == b):
            return a
        values = [x for x in (a, b) if x is not UNBOUND]
        if len(values) == 1 and not isinstance(values[0], Variable):
            return values[0]
        if not all(isinstance(x, (Variable, *PYTHON_NUMBERS)) for x in values) or any(
            isinstance(x, Variable) and is_tensor_array(x) for x in values
        ):
            refuse(f"{subject} would be {_shown(a)} or {_shown(b)}, as a tensor decides")
        shapes = [type_of(x).shape for x in values if not is_number(x)] or [()]
        shape = shapes[-1]
        if len(shapes[0]) == len(shape):
            shape = tuple(m if m == n else UNKNOWN for m, n in zip(shapes[0], shape, strict=True))
        return _Slot(TensorType(shape, common_dtype(*values)), all(map(is_number, values)))

    if first is second:
        return first
    try:
        return map_leaves(join, *_alike(first, second))
    except ValueError:
        refuse(f"{subject} would be {_shown(first)} or {_shown(second)}, as a tensor decides")


def _alike(first: Any, second: Any) -> tuple[Any, Any]:
    """Give a value that is unbound the structure of the other."""

    def blank(model: Any) -> Any:
        return map_leaves(lambda x: None if x is None else UNBOUND, model)

    return blank(second) if first is UNBOUND else first, blank(
        first
    ) if second is UNBOUND else second


def _shown(value: Any) -> str:
    if isinstance(value, list | tuple | dict):
        return f"a {type(value).__name__} of {len(value)}"
    if isinstance(value, Variable):
        return "a list" if is_tensor_array(value) else f"a tensor ({type_of(value)})"
    return repr(value) if value is None or isinstance(value, str) else f"a {type(value).__name__}"


class _Again(Exception):
    """Has the ops so far taken back, since the attempt has shown that it needs more variables."""

    def __init__(self, lists: Sequence[tuple[list[Any], Any]] = ()) -> None:
        self.lists = lists
        """Those that must be arrays, each with a sample of its items."""


def _attempted(attempt: Callable[[Snapshot], Any], code: Sequence[object]) -> Any:
    snapshot = Snapshot(code)
    for _ in range(_MAX_ATTEMPTS):
        try:
            with atomic():
                return attempt(snapshot)
        except _Again as again:
            snapshot.take_changes()
            for items, sample in again.lists:
                snapshot.replace(items, growing_list(items, sample))
        except Exception:
            snapshot.take_changes()
            raise
    refuse("the types, or the lists, of this branch or loop never settle")


def _require_fixed_lists(first: Mapping[Place, Any], second: Mapping[Place, Any]) -> None:
    lists = {}
    for place in {**first, **second}:
        old, pair = place.get(), [x.get(place, place.get()) for x in (first, second)]
        if isinstance(place.holder, list) and len(pair[0]) != len(pair[1]):
            sample = max(pair, key=len)[-1]
            is_plain = all(isinstance(x, (Variable, *PYTHON_NUMBERS)) for x in pair[0] + pair[1])
            if not is_plain or min(map(len, pair)) < len(old):
                refuse("a list whose length depends on tensors can only gain tensors and numbers")
            lists[place.identity] = place.holder, sample
        elif isinstance(old, list):  # An inner region has made an array of it.
            lists.update({id(old): (old, x) for x in pair if isinstance(x, GrowingList)})
    if lists:
        raise _Again(list(lists.values()))


@contextmanager
def _inside(block: Block) -> Iterator[None]:
    program, outer = block.program, block.program.current_block_idx
    program.current_block_idx, OPEN.regions = block.idx, OPEN.regions + 1
    try:
        yield
    finally:
        program.current_block_idx, OPEN.regions = outer, OPEN.regions - 1


def _new_block() -> Block:
    with sub_block(default_main_program()) as block:
        return block


def _living(changes: Mapping[Place, Any], dead: Dead) -> dict[Place, Any]:
    return {place: x for place, x in changes.items() if place.identity not in dead}


def branch(flag: Variable, if_true: Code, if_false: Code, dead: Dead = ()) -> Any:
    """Call both functions, each in a block, and return a variable for what the chosen one gives."""
    outer = default_main_program().current_block()

    def attempt(snapshot: Snapshot) -> Any:
        blocks, results, changes = [], [], []
        for code in (if_true, if_false):
            blocks.append(_new_block())
            with _inside(blocks[-1]):
                results.append(code())
            changes.append(_living(snapshot.take_changes(), dead))
        _require_fixed_lists(*changes)
        selections: list[tuple[Variable, list[Variable]]] = []

        def select(slot: Any, *values: Any) -> Any:
            if not isinstance(slot, _Slot):
                return slot
            exported = []
            for block, value in zip(blocks, values, strict=True):
                with _inside(block):
                    held = slot.holding(value)
                    target = new_temporary(outer, "cond", type_of(held), held.stop_gradient)
                    exported.append(copy_into(target, held))
            result = slot.variable(outer, "cond", all(x.stop_gradient for x in exported))
            selections.append((result, exported[::-1]))
            return result

        def merged(subject: object, first: Any, second: Any) -> Any:
            if first is second:
                return first
            return map_leaves(select, _joined(subject, first, second), *_alike(first, second))

        places = {**changes[0], **changes[1]}
        values = {x: merged(x, *[y.get(x, x.get()) for y in changes]) for x in places}
        result = merged("this expression", *results)
        for block, condition in zip(blocks, (flag, tensor.logical_not(flag)), strict=True):
            inputs = {"Cond": [condition], "Input": outer_reads(block)}
            if block.ops:
                append_owner(BRANCH_OP, block, inputs, {"is_scalar_condition": True})
        mask = [tensor.cast(flag, "int32")] if selections else []
        for chosen, choices in selections:
            record_op(outer, SELECT_OP, {"X": choices, "Mask": mask}, {"Out": [chosen]}, {})
        for place, value in values.items():
            place.set(value)
        return result

    return _attempted(attempt, [if_true, if_false])


def loop(flag: Variable, turn: Code, goes_on: Code, dead: Dead) -> None:
    """Append a loop that starts if `flag` holds.

    Each attempt calls `turn` once. The next one has variables for all that it was seen to change.
    """
    outer = default_main_program().current_block()
    slots: dict[Place, Any] = {}

    def start(slot: Any, value: Any) -> Any:
        if not isinstance(slot, _Slot):
            return slot
        return copy_into(slot.variable(outer, "carry", False), slot.holding(value))

    def attempt(snapshot: Snapshot) -> None:
        carried = {x: map_leaves(start, *_alike(slot, x.get())) for x, slot in slots.items()}
        condition, block, constants = tensor.assign(flag), _new_block(), _constants(outer)
        with _inside(block):
            _set_all(carried)
            turn()
            changes = _living(snapshot.take_changes(), dead)
            _require_fixed_lists({}, changes)
            after = {x: changes.get(x, x.get()) for x in {**carried, **changes}}
            if _widen(slots, carried, after) or not all(x.stop_gradient for x in constants):
                raise _Again
            _carry_over(
                [slots[x] for x in carried], [*carried.values()], [*map(after.get, carried)]
            )
            _set_all(carried)
            answer = goes_on()
            is_known = not isinstance(answer, Variable)
            copy_into(condition, tensor.full([], bool(answer), BOOL) if is_known else truth(answer))
            if not _living(snapshot.take_changes(), dead).keys() <= carried.keys():
                refuse("the condition of a loop on tensors cannot change what the body reads")
        inputs = {"Condition": [condition], "X": outer_reads(block)}
        append_owner(LOOP_OP, block, inputs, {"is_test": False})
        _set_all(carried)

    _attempted(attempt, [turn, goes_on])


def _set_all(values: Mapping[Place, Any]) -> None:
    """The body gets containers of its own, which it may change in place."""
    for place, value in values.items():
        place.set(map_leaves(lambda x: x, value))


def _constants(block: Block) -> list[Variable]:
    """If a write in place gives one a gradient, the ops that read it earlier need that too."""
    return [x for outer in enclosing_blocks(block) for x in outer.vars.values() if x.stop_gradient]


def _widen(
    slots: dict[Place, Any], before: Mapping[Place, Any], after: Mapping[Place, Any]
) -> bool:
    """Make room for what a turn leaves behind. Return whether any was missing."""
    is_wider = False

    def wider(old: Any, new: Any) -> Any:
        nonlocal is_wider
        is_wider |= isinstance(new, _Slot) and (not isinstance(old, _Slot) or old != new)
        return new if isinstance(new, _Slot) else old

    for place, value in after.items():
        needed = _joined(place, before.get(place, place.get()), value)
        is_wider |= place not in slots
        slots[place] = map_leaves(wider, slots.get(place, needed), needed)
    return is_wider


def _carry_over(slots: Any, variables: Any, values: Any) -> None:
    """All values are read before any variable is written, as in `a, b = b, a`."""
    triples: list[tuple[Any, ...]] = []
    map_leaves(lambda *triple: triples.append(triple), slots, variables, values)
    names = {x.name for x in leaves(variables) if isinstance(x, Variable)}
    moves = [
        (variable, slot.holding(value))
        for slot, variable, value in triples
        if isinstance(slot, _Slot) and value is not variable
    ]
    for variable, value in [(x, tensor.assign(y) if y.name in names else y) for x, y in moves]:
        copy_into(variable, value)
