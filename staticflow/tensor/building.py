"""What every API function needs: appending an op, and doubling as a method."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from typing import Any

from staticflow._engine.eager.journal import note_op
from staticflow._engine.eager.recording import CONTEXT, record
from staticflow._engine.eager.running import array_of
from staticflow._engine.eager.tensor import Tensor
from staticflow._engine.ops import EFFECT, dtype_code, lookup
from staticflow._engine.ops.stand_ins import TAKEN_FROM_TENSOR
from staticflow._engine.program import Variable, builder, default_main_program
from staticflow._engine.program.block import Operands, append_checked
from staticflow._engine.program.mode import MODE
from staticflow._engine.program.transaction import Arguments, Result


def emit_all(
    op_type: str,
    inputs: Operands,
    attrs: Mapping[str, Any] | None = None,
    name: str | None = None,
    into: Mapping[str, Variable] | None = None,
) -> list[Variable]:
    """Append an op to the default main program, or record it, and return its results."""
    if not isinstance(name, str | None):
        raise TypeError(f"name must be a string, not {name!r}")
    inputs, attrs = _with_stand_ins(op_type, inputs, attrs or {})
    if CONTEXT.adapt:
        inputs = CONTEXT.adapt(op_type, inputs)
    if not MODE.is_static:
        results = _recorded(op_type, inputs, attrs, name, into)
        if results is not None:
            return results
    block = default_main_program().current_block()
    for target in into.values() if into else ():
        if isinstance(target, Tensor):
            target.persistable = True  # As a constant, it would lose what the Program writes.
    return append_checked(block, op_type, inputs, attrs, name, into)


def _recorded(
    op_type: str,
    inputs: Operands,
    attrs: Mapping[str, Any],
    name: str | None,
    into: Mapping[str, Variable] | None,
) -> list[Any] | None:
    """Return the results of a dynamic op, or None if the op proves to be static."""
    if MODE.journal is None:
        return record(op_type, inputs, attrs, into)
    if (definition := lookup(op_type)) and EFFECT in definition.outputs:
        return None  # Printing or asserting by an op is what a static script does.
    if (results := record(op_type, inputs, attrs, into)) is not None:
        note_op(op_type, inputs, attrs, name, into or {}, results)
    return results


def _with_stand_ins(
    op_type: str, inputs: Operands, attrs: Mapping[str, Any]
) -> tuple[Operands, Mapping[str, Any]]:
    """Move the Variables among an op's integer attributes to the slots that stand in for them."""
    definition = lookup(op_type)
    if not (definition and definition.stand_ins):
        return inputs, attrs
    inputs, attrs = dict(inputs), dict(attrs)
    for name, slots in definition.stand_ins.items():
        given = attrs.get(name)
        if MODE.is_surely_dynamic and given is not None:
            given = attrs[name] = _as_integers(given, bool(slots.entries))
        if isinstance(given, Variable):
            inputs[slots.whole] = given
            attrs[name] = [] if slots.entries else TAKEN_FROM_TENSOR
        elif isinstance(given, list) and any(isinstance(x, Variable) for x in given):
            inputs[slots.entries] = [
                x if isinstance(x, Variable) else emit_integer(x) for x in given
            ]
            attrs[name] = [TAKEN_FROM_TENSOR if isinstance(x, Variable) else x for x in given]
    return inputs, attrs


def _as_integers(given: Any, is_list: bool) -> Any:
    """Dynamic tensors give their values, so that the op's sizes are known."""
    if isinstance(given, Tensor) and given.dtype.kind in "iu":
        return array_of(given).ravel().tolist() if is_list else operator.index(given)
    return [_as_integers(x, False) for x in given] if isinstance(given, list) else given


def emit_integer(value: int, dtype: str = "int64") -> Variable:
    attrs = {"shape": [], "dtype": dtype_code(dtype), "value": float(value)}
    return emit("fill_constant", {}, attrs | {"str_value": str(value)})


def emit(
    op_type: str,
    inputs: Operands,
    attrs: Mapping[str, Any] | None = None,
    name: str | None = None,
    into: Mapping[str, Variable] | None = None,
) -> Variable:
    """Append an op to the default main program and return its first result."""
    return emit_all(op_type, inputs, attrs, name, into)[0]


def method(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Mark an API function that is also the Variable method of the same name."""
    function = builder(function)
    setattr(Variable, function.__name__, function)
    return function


def named(
    name: str, doc: str, function: Callable[Arguments, Result]
) -> Callable[Arguments, Result]:
    """Make a method of a function that a factory has defined."""
    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return method(function)


def written_to(out: Variable | None) -> dict[str, Variable] | None:
    """Return the `into` for an `out` argument."""
    return None if out is None else {"Out": out}


def constant(result: Variable) -> Variable:
    """Mark a result through which no gradient flows."""
    result.stop_gradient = True
    return result
