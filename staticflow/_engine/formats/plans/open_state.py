"""The state that a program's runs need, found from its ops where there is no plan to ask."""

from __future__ import annotations

from staticflow._engine import ops as op_definitions
from staticflow._engine.compiler.request import Request
from staticflow._engine.graph import Array
from staticflow._engine.plan.slots import Slot, SlotKind
from staticflow._engine.program import Operator
from staticflow._engine.program.operator import desc_of, with_nested
from staticflow._engine.program.scaling_state import types_among
from staticflow._engine.program.scope import Scope, store_of
from staticflow._engine.program.variable import is_tensor_array, type_of
from staticflow._engine.runtime.executable import live_state


def _is_state(request: Request, name: object) -> bool:
    variable = request.block.vars.get(name) if isinstance(name, str) else None
    return variable is not None and variable.persistable and not is_tensor_array(variable)


def _every_op(request: Request) -> list[Operator]:
    return [x for op in request.ops for x in with_nested(op)]


def state_read_by(request: Request) -> list[str]:
    """Return the state that is read before it is written."""
    read: dict[str, None] = {}
    written: set[str] = set()
    for op in request.ops:
        read.update((name, None) for name in op.input_arg_names if name not in written)
        written.update(op.output_arg_names)
    read.update((name, None) for name in request.fetches if name not in written)
    return [name for name in read if _is_state(request, name)]


def state_for(request: Request, scope: Scope) -> dict[str, Array]:
    """Return the scope's arrays in their declared dtypes. Only what is not read may be missing."""
    variables, read = request.block.vars, set(state_read_by(request))
    named = set(read)
    for op in _every_op(request):  # An update may name a tensor in an attribute.
        mentions = *op.output_arg_names, *desc_of(op).attrs.values()
        named.update(x for x in mentions if _is_state(request, x))
    types = {name: type_of(x) for name, x in variables.items() if name in named}
    if request.settings.training and request.settings.numerics.automatic:
        types |= types_among(sorted(scope.local_var_names()), variables)
    state = {}
    for name, type in types.items():
        array = store_of(scope).array(name)
        if array is not None and (array.shape, array.dtype) == type:
            state[name] = array
        elif name in read:
            live_state(scope, Slot(SlotKind.STATE, name, type), is_read=True)  # Says what is wrong.
    return state


def draws_numbers(request: Request) -> bool:
    """Whether the position of the random stream can change a result."""
    return request.settings.numerics.rounds_stochastically or any(
        (definition := op_definitions.lookup(op.type)) and definition.is_random(desc_of(op).attrs)
        for op in _every_op(request)
    )
