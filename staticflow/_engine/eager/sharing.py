"""How a dynamic tensor enters a static Program: as state in the Scope, or as a constant."""

from __future__ import annotations

from typing import TYPE_CHECKING

from staticflow._engine.eager.running import array_of, settle
from staticflow._engine.eager.values import live_array
from staticflow._engine.ops import dtype_code
from staticflow._engine.program import Block, Parameter, Program, Scope, Variable, on_failure
from staticflow._engine.program.block import add_variable, is_name_taken, record_op, unused_name
from staticflow._engine.program.program import shared_state_of
from staticflow._engine.program.scope import global_scope, replace_cell, store_of
from staticflow._engine.program.store import Cell, read_only

if TYPE_CHECKING:
    from staticflow._engine.eager.tensor import Tensor

_SETTINGS = ("trainable", "optimize_attr", "regularizer", "need_clip", "do_model_average")


class SharedTensor:
    """Called before each run, it has the run's Scope hold the tensor's own array."""

    def __init__(self, name: str, tensor: Tensor) -> None:
        self.name, self.tensor = name, tensor

    def __call__(self, scope: Scope) -> None:
        settle()
        stored, store = self.tensor._stored, store_of(scope)
        assert stored is not None and stored.cell is not None
        if store.cells.get(self.name) is not stored.cell:
            stored.cell = Cell(self.name, store.ledger, live_array(stored.cell))
            replace_cell(scope, stored.cell)


def shared_tensors(program: Program) -> dict[str, Tensor]:
    """Return the dynamic tensors that are the Program's state, by their names there."""
    return {
        x.name: x.tensor for x in shared_state_of(program).values() if isinstance(x, SharedTensor)
    }


def counterpart(tensor: Tensor, block: Block) -> Variable:
    if tensor._is_buffer:
        tensor.persistable = True
    return _state_for(tensor, block.program) if tensor._stored else _constant_for(tensor, block)


def _state_for(tensor: Tensor, program: Program) -> Variable:
    block, shared = program.global_block(), shared_state_of(program)
    if isinstance(known := shared.get(id(tensor)), SharedTensor):
        return block.vars[known.name]
    name = unused_name(block, tensor.name) if is_name_taken(block, tensor.name) else tensor.name
    variable = Variable(block, name, tensor._type, persistable=True)
    if isinstance(tensor, Parameter):
        variable = Parameter(block, name, tensor._type)
        vars(variable).update({setting: getattr(tensor, setting) for setting in _SETTINGS})
    variable.stop_gradient = tensor.stop_gradient
    shared[id(tensor)] = share = SharedTensor(name, tensor)
    on_failure(lambda: shared.pop(id(tensor)))
    share(global_scope())
    return add_variable(block, variable)


def _constant_for(tensor: Tensor, block: Block) -> Variable:
    if not tensor.stop_gradient and tensor._value.is_derived:
        raise ValueError(
            "a Program would take this dynamic tensor as a constant, and so lose its gradient; "
            "compute it inside the Program, or detach it"
        )
    name = unused_name(block, "constant.tmp")
    variable = add_variable(block, Variable(block, name, tensor._type, stop_gradient=True))
    values = read_only(array_of(tensor))
    attrs = {"shape": list(values.shape), "dtype": dtype_code(values.dtype), "values": values}
    record_op(block, "assign_value", {}, {"Out": [variable]}, attrs)
    return variable
