"""Blocks: ops in the order in which they run, and the variables that they name."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from numpy.typing import DTypeLike

from staticflow._engine import ops
from staticflow._engine.graph import KEY, UNKNOWN, TensorType, placeholder, shapes_agree
from staticflow._engine.program import names
from staticflow._engine.program.feeding import FED_TABLE, TABLE_TYPE, pass_on_tables, set_table
from staticflow._engine.program.labels import current_labels
from staticflow._engine.program.operator import Operator, role_of
from staticflow._engine.program.transaction import builder, on_failure, user_line
from staticflow._engine.program.variable import Parameter, Variable, VariableKind

if TYPE_CHECKING:
    from staticflow._engine.program.program import Program

Operands = Mapping[str, Variable | Sequence[Variable] | None]
"""Variables by slot. A slot that holds None is left out."""

SomeVariable = TypeVar("SomeVariable", bound=Variable)

_ANY_KEY = placeholder(KEY)


class Block:
    """Ops in the order in which they run, and the variables that they name."""

    append_op: Callable[..., Operator]
    """It needs Paddle's definitions of ops, and so `staticflow.static` attaches it."""

    def __init__(self, program: Program, idx: int, parent_idx: int = -1) -> None:
        self.program = program
        self.idx = idx
        self.parent_idx = parent_idx
        self.ops: list[Operator] = []
        self.vars: dict[str, Variable] = {}
        self._written: set[str] = set()

    def var(self, name: str) -> Variable:
        if name not in self.vars:
            raise ValueError(f"the program has no variable {name!r}")
        return self.vars[name]

    def has_var(self, name: str) -> bool:
        return name in self.vars

    def all_parameters(self) -> list[Parameter]:
        return [variable for variable in self.vars.values() if isinstance(variable, Parameter)]

    @builder
    def create_var(
        self,
        name: str | None = None,
        shape: Sequence[int | None] | None = (),
        dtype: DTypeLike | None = None,
        persistable: bool = False,
        stop_gradient: bool = False,
        type: VariableKind = VariableKind.LOD_TENSOR,
        lod_level: int = 0,
    ) -> Variable:
        """Declare a variable for an op to write, such as the `out` of `py_func`."""
        if type is not VariableKind.LOD_TENSOR or lod_level:
            raise NotImplementedError("it makes plain tensors; use create_array, or lod_reset")
        sizes = tuple(
            UNKNOWN if size in (None, -1) else operator.index(size or 0) for size in shape or ()
        )
        home = self.program.global_block() if persistable else self
        name = unused_name(self, "_generated_var") if name is None else name
        own = TensorType(sizes, ops.as_dtype(dtype))
        return declare_variable(
            home, Variable(home, name, own, persistable=persistable, stop_gradient=stop_gradient)
        )

    def _clone_variable(self, var: Variable, force_persistable: bool = True) -> Variable:
        """Declare a variable of another Program in this one, so that the two share their state."""
        return self.create_var(var.name, var.shape, var.dtype, force_persistable or var.persistable)

    def iter_parameters(self) -> Iterator[Parameter]:
        return iter(self.all_parameters())

    def _var_recursive(self, name: str) -> Variable:
        """Return the variable of this block, or of one around it."""
        found = find_variable(self, name)
        return self.var(name) if found is None else found

    def __str__(self) -> str:
        lines = [f"block {self.idx}" + f", in block {self.parent_idx}" * (self.idx > 0) + ":"]
        lines += [f"  {x}" for x in self.vars.values() if x.is_data or x.persistable]
        role = None
        for op in self.ops:
            if role_of(op) != role:
                role = role_of(op)
                lines.append(f"  {role.name.lower()}:")
            results = [
                x for x in map(partial(find_variable, self), op.output_arg_names) if x is not None
            ]
            typed = f": {results[0]._type} = " if len(results) == 1 else " = "
            lines.append("    " + str(op).replace(" = ", typed, 1))
        return "\n".join(lines)


def enclosing_blocks(block: Block) -> list[Block]:
    """Return the block and those around it, from the inside out."""
    blocks = [block]
    while blocks[-1].idx:
        blocks.append(block.program.blocks[blocks[-1].parent_idx])
    return blocks


def find_variable(block: Block, name: str) -> Variable | None:
    while block.idx and name not in block.vars:
        block = block.program.blocks[block.parent_idx]
    return block.vars.get(name)


def is_name_taken(block: Block, name: str) -> bool:
    """A name means one variable in the whole Program."""
    program = block.program
    return name in program._names_ever_used and any(name in x.vars for x in program.blocks)


def unused_name(block: Block, stem: str) -> str:
    # unique_name.guard restarts the counters, so a generated name may be in use.
    while is_name_taken(block, name := names.generate(stem)):
        pass
    return name


def add_variable(block: Block, variable: SomeVariable) -> SomeVariable:
    if is_name_taken(block, variable.name):
        taker = next(x for x in block.program.list_vars() if x.name == variable.name)
        raise ValueError(f"the name is taken by {taker}; choose another")
    block.vars[variable.name] = variable
    block.program._names_ever_used.add(variable.name)
    block.program._version += 1
    on_failure(lambda: block.vars.pop(variable.name))
    return variable


def declare_variable(block: Block, variable: SomeVariable) -> SomeVariable:
    """Add `variable`, or return the one that an equal declaration added before."""
    earlier = block.vars.get(variable.name)
    if earlier is None:
        return add_variable(block, variable)
    if not isinstance(earlier, type(variable)) or any(
        getattr(earlier, field) != getattr(variable, field)
        for field in ("_type", "is_data", "persistable")
    ):
        raise ValueError(
            f"'{variable.name}' is declared as ({earlier}) and again as ({variable}); "
            "make them equal, or choose another name"
        )
    return earlier


def declare_sequences(variable: Variable) -> None:
    """Have an input take sequences. An input beside it gets the table of their rows."""
    block, name = variable.block, variable.name + FED_TABLE
    table = Variable(block, name, TABLE_TYPE, stop_gradient=True, is_data=True)
    set_table(block.program, variable.name, declare_variable(block, table).name)


def add_op(block: Block, op: Operator) -> Operator:
    """Append an op whose variables are in place, without checking it."""
    first_written = set(op.output_arg_names) - block._written
    block.ops.append(op)
    block._written |= first_written
    block.program._version += 1

    def undo() -> None:
        block.ops.pop()
        block._written -= first_written
        block.program._version += 1

    on_failure(undo)
    pass_on_tables(op)
    return op


def own_variable(block: Block, variable: object, may_be_array: bool = False) -> Variable:
    """Return the block's counterpart of a variable of its Program or of a clone."""
    if not isinstance(variable, Variable):
        raise TypeError(f"expected a Variable, not {type(variable).__name__}")
    variable = variable._counterpart(block)
    own = find_variable(block, variable.name)
    related = variable.block.program._lineage is block.program._lineage
    if own is None and related and variable.block.idx:
        raise ValueError(
            f"'{variable.name}' was made inside a branch or a loop, and exists only there; "
            "return it from that function"
        )
    if variable._is_array and not may_be_array:
        raise TypeError(f"'{variable.name}' is an array; take a tensor from it with array_read")
    if own is None or not related or own._type != variable._type:
        raise ValueError(
            f"'{variable.name}' belongs to another Program; "
            "create it and use it under the same program_guard"
        )
    return own


def append_checked(
    block: Block,
    op_type: str,
    inputs: Operands,
    attrs: Mapping[str, Any],
    stem: str | None = None,
    into: Mapping[str, Variable] | None = None,
) -> list[Variable]:
    """Check and append an op, and return its results in the order of its definition.

    Slots in `into` write those variables. The others get new ones, named after `stem`.
    """
    operands = {
        slot: [
            own_variable(block, x) for x in (given if isinstance(given, list | tuple) else [given])
        ]
        for slot, given in inputs.items()
        if given is not None
    }
    is_constant = all(x.stop_gradient for given in operands.values() for x in given)
    results = {}
    for slot, types in infer(op_type, operands, attrs).items():
        if into and slot in into:
            results[slot] = [_check_target(own_variable(block, into[slot]), *types)]
        else:
            stem = names.generate(op_type) if stem is None else stem
            results[slot] = [new_temporary(block, stem, type, is_constant) for type in types]
    record_op(block, op_type, operands, results, attrs)
    return [variable for variables in results.values() for variable in variables]


def record_op(
    block: Block,
    op_type: str,
    inputs: Mapping[str, Sequence[Variable]],
    outputs: Mapping[str, Sequence[Variable]],
    attrs: Mapping[str, Any],
) -> None:
    """Append an op with the labels of the open guards and the user's line."""
    read, written = (
        {slot: [variable.name for variable in variables] for slot, variables in side.items()}
        for side in (inputs, outputs)
    )
    add_op(
        block, Operator(block, op_type, read, written, {**attrs, **current_labels()}, user_line())
    )


def new_temporary(block: Block, stem: str, type: TensorType, is_constant: bool) -> Variable:
    name = unused_name(block, f"{stem}.tmp")
    stop_gradient = is_constant or not type.is_float
    return add_variable(block, Variable(block, name, type, stop_gradient=stop_gradient))


def replace_ops(block: Block, ops: Sequence[Operator]) -> None:
    block.ops = list(ops)
    block._written = {name for op in ops for name in op.output_arg_names}
    block.program._version += 1


def rename_result(variable: Variable, name: str) -> None:
    """Rename a variable that an op writes. The caller renames it in the ops."""
    block = variable.block
    block._written.remove(variable.name)
    block._written.add(name)
    block.vars[name] = block.vars.pop(variable.name)
    block.program._names_ever_used.add(name)
    variable._name = name


def is_written(block: Block, name: str) -> bool:
    """Whether an op of this very block writes the variable."""
    return name in block._written


def infer(
    op_type: str, operands: Mapping[str, list[Variable]], attrs: Mapping[str, Any]
) -> dict[str, list[TensorType]]:
    definition = ops.lookup(op_type)
    assert definition is not None, f"{op_type} has no definition"
    values = {slot: [placeholder(x._type) for x in given] for slot, given in operands.items()}
    try:
        results = definition.apply(values, attrs, _ANY_KEY)
    except (ValueError, TypeError) as error:
        shown = [f"{slot}='{x.name}' {x._type}" for slot, given in operands.items() for x in given]
        error.args = (f"{error}, in {op_type}({', '.join(shown)})",)
        raise
    results.pop(ops.EFFECT, None)
    return {slot: [value.type for value in values] for slot, values in results.items()}


def _check_target(target: Variable, result: TensorType) -> Variable:
    if target.dtype != result.dtype or not shapes_agree(target._type.shape, result.shape):
        raise ValueError(f"cannot write {result} to '{target.name}', which is {target._type}")
    return target
