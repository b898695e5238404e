"""What every API function needs: appending an op, and doubling as a method."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from staticflow.program import Variable, builder, default_main_program
from staticflow.program.block import Operands
from staticflow.program.transaction import Arguments, Result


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
    return default_main_program().current_block()._append(op_type, inputs, attrs or {}, name, into)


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
