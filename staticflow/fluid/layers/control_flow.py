"""Loops and branches as `with` blocks, which write the variables around them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from staticflow import static
from staticflow import tensor as T
from staticflow._engine.graph import TensorType, types_agree
from staticflow._engine.program import Block, Variable, builder, default_main_program
from staticflow._engine.program.block import new_temporary, record_op
from staticflow._engine.program.nesting import (
    BRANCH_OP,
    LOOP_OP,
    SCAN_OP,
    append_owner,
    outer_reads,
    outer_writes,
    sub_block,
)
from staticflow._engine.program.variable import type_of
from staticflow.fluid._conventions import layer, marked
from staticflow.fluid.layers.tensor import fill_constant_batch_size_like, written
from staticflow.static import host
from staticflow.tensor import array as arrays
from staticflow.tensor.arguments import as_float, as_variable
from staticflow.tensor.building import emit

__all__ = [
    "Assert",
    "IfElse",
    "Print",
    "StaticRNN",
    "Switch",
    "While",
    "array_length",
    "array_read",
    "array_write",
    "case",
    "cond",
    "create_array",
    "increment",
    "is_empty",
    "switch_case",
    "while_loop",
]

cond, case = layer(static.nn.cond), layer(static.nn.case)
switch_case, while_loop = layer(static.nn.switch_case), layer(static.nn.while_loop)
array_write, array_read = layer(arrays.array_write), layer(arrays.array_read)
create_array, array_length = layer(arrays.create_array), layer(arrays.array_length)
Assert = host.Assert


@layer
def Print(
    input: Variable,
    first_n: int = -1,
    message: str | None = None,
    summarize: int = 20,
    print_tensor_name: bool = True,
    print_tensor_type: bool = True,
    print_tensor_shape: bool = True,
    print_tensor_lod: bool = True,
    print_phase: str = "both",
) -> Variable:
    """Return `input`, and print it in each run."""
    shown = print_tensor_name, print_tensor_type, print_tensor_shape, False, print_tensor_lod
    return host.Print(input, first_n, message, summarize, *shown, print_phase)


@layer
def increment(x: Variable, value: float = 1.0, in_place: bool = True) -> Variable:
    """Add to a tensor of one element, by default in place."""
    if in_place:
        return T.increment(x, value)
    return emit("increment", {"X": x}, {"step": as_float("value", value)})


@layer
def is_empty(x: Variable, cond: Variable | None = None) -> Variable:
    """Return whether `x` has no elements."""
    return written(T.is_empty(x), cond)


def _flag(given: object) -> Variable:
    flag = as_variable(given)
    if flag.dtype != "bool" or any(size not in (1, -1) for size in flag.shape):
        raise TypeError(f"a condition must be one bool, but '{flag.name}' is {type_of(flag)}")
    return flag


@contextmanager
def appending_to(block: Block) -> Iterator[None]:
    """Send the ops made inside to an enclosing block, ahead of the op that is being built."""
    program = block.program
    inner, program.current_block_idx = program.current_block_idx, block.idx
    try:
        yield
    finally:
        program.current_block_idx = inner


class While:
    """Runs a block for as long as `cond`, which the block must write, holds."""

    @builder
    def __init__(self, cond: Variable, is_test: bool = False, name: str | None = None) -> None:
        self.cond_var, self.is_test = _flag(cond), bool(is_test)

    @contextmanager
    def block(self) -> Iterator[None]:
        """Make the ops inside the loop's body."""
        with sub_block(default_main_program()) as body:
            yield
        self._finish(body)

    @builder
    def _finish(self, body: Block) -> None:
        if all(x.name != self.cond_var.name for x in outer_writes(body)):
            raise ValueError(
                f"the block never writes '{self.cond_var.name}', so the loop could not end; "
                "pass it to a comparison as cond=, or assign to it"
            )
        inputs = {"Condition": [self.cond_var], "X": outer_reads(body)}
        append_owner(LOOP_OP, body, inputs, {"is_test": self.is_test})


class Switch:
    """Inside `with Switch() as switch`, runs the first case whose condition holds."""

    def __init__(self, name: str | None = None) -> None:
        self._is_open: Variable | None = None
        """Whether no case so far holds."""

    def __enter__(self) -> Switch:
        return self

    def __exit__(self, *error: object) -> None:
        self._is_open = None

    @builder
    def case(self, condition: Variable) -> Any:
        """Return a guard for the ops that run if this is the first condition that holds."""
        holds, fails = _flag(condition), T.logical_not(condition)
        if self._is_open is not None:
            holds, fails = (T.logical_and(self._is_open, x) for x in (holds, fails))
        self._is_open = fails
        return _branch(holds)

    @builder
    def default(self) -> Any:
        """Return a guard for the ops that run if no condition holds."""
        if self._is_open is None:
            raise ValueError("a default needs a case before it")
        return _branch(self._is_open)


@contextmanager
def _branch(flag: Variable) -> Iterator[None]:
    with sub_block(default_main_program()) as body:
        yield
    inputs = {"Cond": [flag], "Input": outer_reads(body)}
    append_owner(BRANCH_OP, body, inputs, {"is_scalar_condition": True})


class IfElse:
    """Sends the rows for which `cond` holds through one block, and the others through another."""

    @builder
    def __init__(self, cond: Variable, name: str | None = None) -> None:
        flags = T.reshape(T.cast(cond, "int32"), [-1])
        self._rows = [T.reshape(T.nonzero(flags == side), [-1]) for side in (0, 1)]
        self._outputs: list[list[Variable]] = [[], []]
        self._side: bool | None = None

    def true_block(self) -> Any:
        """Return a guard for the ops on the rows for which the condition holds."""
        return self._block(True)

    def false_block(self) -> Any:
        """Return a guard for the ops on the other rows."""
        return self._block(False)

    @contextmanager
    def _block(self, side: bool) -> Iterator[None]:
        block, self._side = default_main_program().current_block(), side
        older, first = {x.name for x in block.program.list_vars()}, len(block.ops)
        try:
            yield
        finally:
            self._side = None
        if any(older.intersection(op.output_arg_names) for op in block.ops[first:]):
            raise NotImplementedError(
                "a block of IfElse cannot write outer variables; use output, or Switch"
            )

    def _current(self) -> bool:
        if self._side is None:
            raise ValueError("call this inside true_block or false_block")
        return self._side

    @layer
    def input(self, x: Variable) -> Variable:
        """Return the rows of `x` that belong to the open block."""
        return T.gather(x, self._rows[self._current()])

    @builder
    def output(self, *outs: Variable) -> None:
        """Name the results of the open block."""
        self._outputs[self._current()] += map(as_variable, outs)

    @layer
    def __call__(self) -> list[Variable]:
        if not all(self._outputs):
            return self._outputs[0] or self._outputs[1]
        order = T.argsort(T.concat(self._rows))
        return [T.gather(T.concat(pair), order) for pair in zip(*self._outputs, strict=True)]


class StaticRNN:
    """Runs a block once for each step of inputs that are [steps, batch, ...]."""

    def __init__(self, name: str | None = None) -> None:
        self._body: Block | None = None
        self._sequences: dict[Variable, Variable] = {}
        """By the variable of one step."""
        self._first: dict[Variable, Variable] = {}
        self._next: dict[Variable, Variable] = {}
        """Both by the memory."""
        self._outputs: list[Variable] = []
        self._stacks: list[Variable] | None = None

    @contextmanager
    def step(self) -> Iterator[None]:
        """Make the ops inside those of one step."""
        with sub_block(default_main_program()) as body:
            self._body = body
            try:
                yield
            finally:
                self._body = None
        self._finish(body)

    def _open(self) -> Block:
        if self._body is None:
            raise ValueError("call this inside `with rnn.step()`")
        return self._body

    def _inner(self, type: TensorType) -> Variable:
        return marked(new_temporary(self._open(), "rnn", type, is_constant=False))

    @builder
    def step_input(self, x: Variable) -> Variable:
        """Return the part of `x` that belongs to the step."""
        row = self._inner(type_of(as_variable(x)).with_shape(type_of(x).shape[1:]))
        self._sequences[row] = x
        return row

    @builder
    def memory(
        self,
        init: Variable | None = None,
        shape: Sequence[int] | None = None,
        batch_ref: Variable | None = None,
        init_value: float = 0.0,
        init_batch_dim_idx: int = 0,
        ref_batch_dim_idx: int = 1,
    ) -> Variable:
        """Return a state that starts as `init`, or at `init_value` for the batch of `batch_ref`."""
        body = self._open()
        if init is None:
            if shape is None or batch_ref is None:
                raise ValueError("give init, or both shape and batch_ref")
            like = self._sequences.get(batch_ref, batch_ref)
            axes = ref_batch_dim_idx, init_batch_dim_idx
            with appending_to(body.program.block(body.parent_idx)):
                init = fill_constant_batch_size_like(like, shape, like.dtype, init_value, *axes)
        elif as_variable(init).block is body:
            raise ValueError(f"'{init.name}' is made inside the step; make it before")
        state = self._inner(type_of(init))
        self._first[state] = init
        return state

    @builder
    def update_memory(self, mem: Variable, var: Variable) -> None:
        """Say what a state is in the next step."""
        if not types_agree(type_of(as_variable(mem)), type_of(as_variable(var))):
            raise ValueError(f"a state of {type_of(mem)} cannot become {type_of(var)}")
        self._next[mem] = T.assign(var)

    @builder
    def step_output(self, o: Variable) -> None:
        """Have the values of `o` in all steps stacked into a result."""
        self._open()
        self._outputs.append(T.assign(o))

    def output(self, *outputs: Variable) -> None:
        """Do `step_output` for each."""
        for output in outputs:
            self.step_output(output)

    @builder
    def _finish(self, body: Block) -> None:
        if not self._sequences or self._next.keys() != self._first.keys():
            raise ValueError("a StaticRNN needs a step_input, and update_memory for each memory")
        outer, sequences = default_main_program().current_block(), [*self._sequences.values()]
        steps, following = type_of(sequences[0]).shape[0], [self._next[x] for x in self._first]
        stacked = [type_of(x).with_shape((steps, *type_of(x).shape)) for x in self._outputs]
        self._stacks, last = (
            [marked(new_temporary(outer, "rnn", type, is_constant=False)) for type in types]
            for types in (stacked, map(type_of, following))
        )
        inner = {"rows": [*self._sequences], "states": [*self._first]}
        inner |= {"new_states": following, "outputs": self._outputs}
        record_op(
            outer,
            SCAN_OP,
            {"Sequences": sequences, "States": [*self._first.values()], "X": outer_reads(body)},
            {"Stacks": self._stacks, "LastStates": last, "Out": outer_writes(body)},
            {"sub_block": body.idx, "reverse": False}
            | {key: [x.name for x in variables] for key, variables in inner.items()},
        )

    @builder
    def __call__(self) -> Variable | list[Variable]:
        if not self._stacks:
            raise ValueError("there are results only after a step with a step_output")
        return self._stacks[0] if len(self._stacks) == 1 else list(self._stacks)
