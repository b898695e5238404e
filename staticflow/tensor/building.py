"""What every API function needs: appending an op, and doubling as a method."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from staticflow._engine.ops import dtype_code, lookup
from staticflow._engine.ops.stand_ins import TAKEN_FROM_TENSOR
from staticflow._engine.program import Variable, builder, default_main_program
from staticflow._engine.program.block import Operands, append_checked
from staticflow._engine.program.transaction import Arguments, Result


def emit_all(
    op_type: str,
    inputs: Operands,
    attrs: Mapping[str, Any] | None = None,
    name: str | None = None,
    into: Mapping[str, Variable] | None = None,
) -> list[Variable]:
    """Append an op to the default main program and return its results."""
    if not isinstance(name, str | None):
        raise TypeError(f"name must be a string, not {name!r}")
    inputs, attrs = _with_stand_ins(op_type, inputs, attrs or {})
    return append_checked(
        default_main_program().current_block(), op_type, inputs, attrs, name, into
    )


def _with_stand_ins(
    op_type: str, inputs: Operands, attrs: Mapping[str, Any]
) -> tuple[Operands, Mapping[str, Any]]:
    """Move the Variables among an op's integer attributes to the slots that stand in for them."""
    definition, inputs, attrs = lookup(op_type), dict(inputs), dict(attrs)
    for name, slots in definition.stand_ins.items() if definition else ():
        given = attrs.get(name)
        if isinstance(given, Variable):
            inputs[slots.whole] = given
            attrs[name] = [] if slots.entries else TAKEN_FROM_TENSOR
        elif isinstance(given, list) and any(isinstance(x, Variable) for x in given):
            inputs[slots.entries] = [
                x if isinstance(x, Variable) else emit_integer(x) for x in given
            ]
            attrs[name] = [TAKEN_FROM_TENSOR if isinstance(x, Variable) else x for x in given]
    return inputs, attrs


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
