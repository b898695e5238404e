"""Branches and loops inside a Program. Each function that they are given is called once."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from staticflow import tensor
from staticflow._engine.eager.tensor import Tensor
from staticflow._engine.graph import UNKNOWN, TensorType, kind_of, types_agree
from staticflow._engine.program import Block, Variable, builder, default_main_program
from staticflow._engine.program.block import new_temporary, own_variable, record_op
from staticflow._engine.program.mode import MODE
from staticflow._engine.program.nesting import (
    BRANCH_OP,
    LOOP_OP,
    SELECT_OP,
    append_owner,
    copy_into,
    outer_reads,
    sub_block,
)
from staticflow._engine.program.structures import map_leaves
from staticflow._engine.program.transaction import call_user, on_failure, warn_user
from staticflow._engine.program.variable import is_tensor_array, set_tensor_array, set_type, type_of
from staticflow.static.host import Assert as Assert

__all__ = ["case", "cond", "switch_case", "while_loop"]

Branch = Callable[[], Any]

_LONGEST_CHAIN = 8
"""So many branches nest one in the other, where a constant condition cuts off all that follow."""


def _current() -> Block:
    return default_main_program().current_block()


def _single(name: str, given: object, kinds: str) -> Variable:
    if not isinstance(given, Variable) or kind_of(given.dtype) not in kinds:
        wanted = "a bool" if kinds == "b" else "an integer"
        raise TypeError(f"{name} must be {wanted} Variable, not {given!r}")
    if any(size not in (1, -1) for size in given.shape):
        raise TypeError(f"{name} must have one element, not shape {list(given.shape)}")
    is_dynamic = isinstance(given, Tensor) and MODE.is_surely_dynamic
    return given if is_dynamic else own_variable(_current(), given)


def _require_callable(name: str, given: object) -> None:
    if not callable(given):
        raise TypeError(f"{name} must be a function, such as a lambda, not {given!r}")


@builder
def cond(
    pred: Variable,
    true_fn: Branch | None = None,
    false_fn: Branch | None = None,
    name: str | None = None,
    return_names: Sequence[str] | None = None,
) -> Any:
    """Return what `true_fn` gives if `pred` holds when the Program runs, or else `false_fn`.

    Both return one structure of variables and numbers. Only the ops of the chosen one are run.
    """
    pred = _single("pred", pred, "b")
    if isinstance(pred, Tensor):
        chosen = true_fn if pred else false_fn
        return None if chosen is None else call_user(chosen)
    if_true = None if true_fn is None else _branch(pred, "true_fn", true_fn)
    if_false = None if false_fn is None else _branch(tensor.logical_not(pred), "false_fn", false_fn)
    mask = functools.cache(lambda: tensor.cast(pred, "int32"))
    return map_leaves(functools.partial(_select, mask), if_false, if_true)


def _branch(pred: Variable, name: str, function: Branch) -> Any:
    _require_callable(name, function)
    outer = _current()

    def exported(leaf: object) -> object:
        if not isinstance(leaf, Variable):
            return leaf
        return copy_into(_variable_like(outer, type_of(leaf), [leaf]), leaf)

    with sub_block(outer.program) as block:
        results = map_leaves(exported, call_user(function))
    inputs = {"Cond": [pred], "Input": outer_reads(block)}
    append_owner(BRANCH_OP, block, inputs, {"is_scalar_condition": True})
    return results


def _variable_like(block: Block, type: TensorType, sources: Sequence[Variable]) -> Variable:
    variable = new_temporary(block, "cond", type, all(x.stop_gradient for x in sources))
    set_tensor_array(variable, any(is_tensor_array(x) for x in sources))
    return variable


def _select(mask: Callable[[], Variable], if_false: Any, if_true: Any) -> Any:
    pair = if_false, if_true
    if not any(isinstance(x, Variable) for x in pair) and if_false == if_true:
        return if_true
    choices = [_as_variable(x, other) for x, other in (pair, pair[::-1])]
    result = _variable_like(_current(), _widened(*[type_of(x) for x in choices]), choices)
    record_op(_current(), SELECT_OP, {"X": choices, "Mask": [mask()]}, {"Out": [result]}, {})
    return result


def _as_variable(leaf: Any, other: Any) -> Variable:
    """A number takes the type of the variable that the other branch gives, if it fits."""
    if isinstance(leaf, Variable):
        return leaf
    if not isinstance(leaf, int | float):
        raise TypeError(f"a branch can return variables and numbers, not {leaf!r}")
    if isinstance(other, Variable) and kind_of(other.dtype) == np.asarray(leaf).dtype.kind:
        return tensor.full(other.shape if type_of(other).size == 1 else [], leaf, other.dtype)
    return tensor.full(
        [], leaf, np.result_type(leaf, leaf if isinstance(other, Variable) else other)
    )


def _widened(old: TensorType, new: TensorType) -> TensorType:
    """Return a type for a variable that may hold either. Where none fits both, `new` wins."""
    if len(old.shape) != len(new.shape):
        return new
    return new.with_shape(
        a if a == b else UNKNOWN for a, b in zip(old.shape, new.shape, strict=True)
    )


@builder
def case(
    pred_fn_pairs: Sequence[tuple[Variable, Branch]],
    default: Branch | None = None,
    name: str | None = None,
) -> Any:
    """Run the function of the first pair whose condition holds, or `default`, or else the last."""
    pairs = _pairs("pred_fn_pairs", pred_fn_pairs)
    chosen = pairs.pop()[1] if default is None else default
    _require_callable("default", chosen)
    if len(pairs) > _LONGEST_CHAIN:
        flags = [tensor.reshape(_single("pred", pred, "b"), [1]) for pred, _ in pairs]
        return _first_of(tensor.concat(flags), [*[function for _, function in pairs], chosen])
    for pred, function in reversed(pairs):
        chosen = functools.partial(cond, pred, function, chosen)
    return chosen()


def _first_of(flags: Variable, functions: Sequence[Branch]) -> Any:
    """Run the function of the first flag that is set, or else the one more that there is.

    The bits of its position lead through a tree of branches, which so nest only a few deep.
    """
    ones = tensor.concat([tensor.cast(flags, "int32"), tensor.ones([1], "int32")])
    position = tensor.argmax(ones)
    is_clear = [(position & (1 << bit)) == 0 for bit in range((len(functions) - 1).bit_length())]

    def among(some: Sequence[Branch]) -> Any:
        if len(some) == 1:
            return call_user(some[0])
        bit = (len(some) - 1).bit_length() - 1
        return cond(is_clear[bit], lambda: among(some[: 1 << bit]), lambda: among(some[1 << bit :]))

    return among(functions)


@builder
def switch_case(
    branch_index: Variable,
    branch_fns: Mapping[int, Branch] | Sequence[Branch] | Sequence[tuple[int, Branch]],
    default: Branch | None = None,
    name: str | None = None,
) -> Any:
    """Run the function with this index, or `default`, or else the one with the largest index."""
    index = tensor.cast(_single("branch_index", branch_index, "iu"), "int64")
    given: Any = list(branch_fns.items()) if isinstance(branch_fns, Mapping) else branch_fns
    if isinstance(given, list | tuple) and all(map(callable, given)):
        given = list(enumerate(given))
    functions: dict[int, Branch] = {}
    for key, function in _pairs("branch_fns", given):
        if not isinstance(key, int):
            raise TypeError(f"an index in branch_fns must be an int, not {key!r}")
        if key in functions:
            raise ValueError(f"branch_fns has the index {key} twice")
        functions[key] = function
    keys = sorted(functions)
    if len(keys) <= _LONGEST_CHAIN:
        pairs = [(tensor.equal(index, tensor.full([], k, "int64")), functions[k]) for k in keys]
        return case(pairs, default)
    default = functions[keys.pop()] if default is None else default
    _require_callable("default", default)
    flags = tensor.equal(tensor.reshape(index, [1]), tensor.to_tensor(keys, "int64"))
    return _first_of(flags, [*[functions[k] for k in keys], default])


def _pairs(name: str, given: object) -> list[tuple[Any, Branch]]:
    if not isinstance(given, list | tuple):
        raise TypeError(f"{name} must be a list or a tuple, not {given!r}")
    if not given:
        raise ValueError(f"{name} is empty; give at least one branch")
    for pair in given:
        if not isinstance(pair, tuple) or len(pair) != 2:
            raise TypeError(f"each item of {name} must be a tuple of two, not {pair!r}")
        _require_callable(f"a branch in {name}", pair[1])
    return list(given)


@builder
def while_loop(
    cond: Callable[..., Variable],
    body: Callable[..., Any],
    loop_vars: Sequence[Any],
    is_test: bool = False,
    name: str | None = None,
) -> list[Any]:
    """Replace `loop_vars` by `body(*loop_vars)` for as long as `cond(*loop_vars)` holds.

    As in Paddle, the loop writes the variables that it was given, and returns those.
    """
    _require_callable("cond", cond)
    _require_callable("body", body)
    if not isinstance(loop_vars, list | tuple):
        raise TypeError(f"loop_vars must be a list or a tuple, not {loop_vars!r}")
    if not loop_vars:
        raise ValueError("loop_vars is empty; give at least one variable")

    def goes_on(variables: Sequence[Any]) -> Variable:
        return _single("the result of cond", call_user(cond, *variables), "b")

    flag = goes_on(loop_vars)
    if isinstance(flag, Tensor):
        while flag:
            results = call_user(body, *loop_vars)
            loop_vars = results if isinstance(results, list | tuple) else [results]
            flag = goes_on(loop_vars)
        return list(loop_vars)
    flag = tensor.assign(flag)
    with sub_block(default_main_program()) as block:
        results = call_user(body, *map_leaves(lambda leaf: leaf, loop_vars))
        results = results if isinstance(results, list | tuple) else [results]
        updates: list[tuple[Any, Any]] = []
        map_leaves(lambda *update: updates.append(update), loop_vars, results)
        next_flag = goes_on(results)
        _assign_in_order(updates)
        copy_into(flag, next_flag)
    inputs = {"Condition": [flag], "X": outer_reads(block)}
    append_owner(LOOP_OP, block, inputs, {"is_test": bool(is_test)})
    return list(loop_vars)


def _assign_in_order(updates: Sequence[tuple[Any, Any]]) -> None:
    written: set[str] = set()
    for variable, result in updates:
        if result is variable:
            continue
        if not isinstance(variable, Variable):
            warn_user(
                f"while_loop cannot update the Python value {variable!r}, which stays as it is; "
                "make it a variable, with full"
            )
            continue
        if not isinstance(result, Variable):
            result = tensor.full_like(variable, result)
        if result.name in written:
            warn_user(
                f"as in Paddle, while_loop writes its variables one by one, so '{variable.name}' "
                f"gets the new value of '{result.name}'; return assign(...) of it for the old one"
            )
        if not is_tensor_array(variable):
            make_room(own_variable(_current(), variable), type_of(result))
        written.add(copy_into(variable, result).name)


def make_room(variable: Variable, type: TensorType) -> None:
    old = type_of(variable)
    if types_agree(old, type):
        return
    if variable.is_data or variable.persistable:
        raise ValueError(
            f"the body turns '{variable.name}' from {old} into {type}, but an input or state "
            "cannot change its type; loop over assign(...) of it"
        )
    set_type(variable, _widened(old, type))
    on_failure(lambda: set_type(variable, old))
