"""Branches and loops."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from staticflow import static, tensor
from staticflow._engine.graph import INT64, UNKNOWN
from staticflow._engine.program import Variable
from staticflow._engine.program.variable import set_type, type_of
from staticflow.frontends.onnx.choices import Undecided, assumed, both_sides, tensors
from staticflow.frontends.onnx.constants import current, known
from staticflow.frontends.onnx.registry import Node, Subgraph, rule
from staticflow.frontends.onnx.sizes import moved
from staticflow.nn.layers.stepping import step_through


def _scalar(x: Variable) -> Variable:
    return tensor.reshape(x, [])


@rule("If")
def branch(condition: Variable, *, then_branch: Subgraph, else_branch: Subgraph) -> tuple[Any, ...]:
    sides = partial(else_branch.call, []), partial(then_branch.call, [])
    key, value = condition.name, known(condition)
    if value is None and assumed(key) is None and (both := both_sides(condition, key, sides, True)):
        results, ranks = both
        if ranks[True] == ranks[False]:
            return tuple(results)
        # PyTorch writes `squeeze` so, and its caller expects the size to be 1.
        likely, what = sum(ranks[True]) < sum(ranks[False]), "the rank of its results"
        raise Undecided(what, condition, key, lambda: condition, likely)
    return tuple(sides[bool(assumed(key) if value is None else value.item())]())


def _carried(x: Variable) -> Variable:
    """Return a copy for a loop to write. Any of its sizes may change from turn to turn."""
    copy = tensor.assign(x)
    current().forget(copy)
    set_type(copy, type_of(copy).with_shape([UNKNOWN] * x.ndim))
    copy.stop_gradient = not type_of(x).is_float
    return copy


@rule("Loop")
def loop(
    limit: Variable | None = None,
    condition: Variable | None = None,
    *initial: Variable,
    body: Subgraph,
) -> tuple[Variable, ...]:
    goes_on = tensor.full([], True, "bool") if condition is None else _scalar(condition)
    carries = [*map(_carried, [tensor.full([], 0, INT64), goes_on, *tensors(initial)])]
    arrays = [tensor.create_array("float32") for _ in body.proto.output[1 + len(initial) :]]

    def may_turn(turn: Variable, goes_on: Variable, *states: Variable) -> Variable:
        return goes_on if limit is None else goes_on & (turn < _scalar(limit))

    def one_turn(turn: Variable, goes_on: Variable, *states: Variable) -> list[Variable]:
        again, *results = tensors(body.call([turn, goes_on, *states]))
        for row, array in zip(results[len(states) :], arrays, strict=True):
            tensor.array_write(row, turn, array)
        again = goes_on if condition is None else _scalar(again)
        return [turn + 1, *map(tensor.assign, [again, *results[: len(states)]])]

    finals = static.nn.while_loop(may_turn, one_turn, carries)[2:]
    for x in finals:
        current().forget(x)
    return *finals, *[tensor.tensor_array_to_tensor(x, 0, use_stack=True)[0] for x in arrays]


@rule("Scan")
def scan(
    *inputs: Variable,
    body: Subgraph,
    num_scan_inputs: int,
    directions: Sequence[int] = (),
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
    node: Node,
) -> tuple[Variable, ...]:
    if node.version == 8:
        raise NotImplementedError("the Scan of opset 8 is not supported; convert the model to 9")
    states, sequences = tensors(inputs[:-num_scan_inputs]), tensors(inputs[-num_scan_inputs:])

    def setting(values: Sequence[int], i: int) -> int:
        return values[i] if values else 0

    def directed(x: Variable, is_reversed: int) -> Variable:
        return tensor.flip(x, 0) if is_reversed else x

    def step(rows: list[Variable], old: list[Variable]) -> tuple[list[Variable], list[Variable]]:
        results = tensors(body.call([*old, *rows]))
        return results[len(old) :], results[: len(old)]

    by_time = [
        directed(moved(x, setting(scan_input_axes, i), 0), setting(scan_input_directions, i))
        for i, x in enumerate(sequences)
    ]
    stacks, last = step_through(step, by_time, states, None, time_major=True, is_reverse=False)
    return *last, *[
        moved(directed(x, setting(scan_output_directions, i)), 0, setting(scan_output_axes, i))
        for i, x in enumerate(stacks)
    ]
