"""Comparisons, and logic on truth values and on bits."""

from __future__ import annotations

from collections.abc import Callable

from staticflow._engine.program import Variable
from staticflow.tensor.arguments import Number, as_float, as_number, as_variable
from staticflow.tensor.building import emit, method, named, written_to
from staticflow.tensor.creation import full
from staticflow.tensor.elementwise import binary, binary_function
from staticflow.tensor.lossy import warn_of_fractions

not_equal = binary_function("not_equal", "not_equal", "Return x != y.")
less_than = binary_function("less_than", "less_than", "Return x < y.")
less_equal = binary_function("less_equal", "less_equal", "Return x <= y.")
greater_than = binary_function("greater_than", "greater_than", "Return x > y.")
greater_equal = binary_function("greater_equal", "greater_equal", "Return x >= y.")


@method
def equal(x: Variable, y: Number, name: str | None = None) -> Variable:
    """Return x == y. A number takes the dtype of `x`."""
    if not isinstance(y, Variable):
        warn_of_fractions(x, as_number("y", y))
        y = full([], y, as_variable(x).dtype)
    return binary("equal", x, y, name)


@method
def equal_all(x: Variable, y: Variable, name: str | None = None) -> Variable:
    """Return whether the shapes and all elements are equal."""
    return emit("equal_all", {"X": x, "Y": y}, name=name)


def _connective(op_type: str, result: str) -> Callable[..., Variable]:
    def function(
        x: Variable, y: Variable, out: Variable | None = None, name: str | None = None
    ) -> Variable:
        return binary(op_type, x, y, name, out)

    return named(op_type, f"Return {result}.", function)


logical_and = _connective("logical_and", "whether both are true")
logical_or = _connective("logical_or", "whether either is true")
logical_xor = _connective("logical_xor", "whether exactly one is true")
bitwise_and = _connective("bitwise_and", "x & y")
bitwise_or = _connective("bitwise_or", "x | y")
bitwise_xor = _connective("bitwise_xor", "x ^ y")


@method
def logical_not(x: Variable, out: Variable | None = None, name: str | None = None) -> Variable:
    """Return True where `x` is false or 0."""
    return emit("logical_not", {"X": x}, name=name, into=written_to(out))


@method
def bitwise_not(x: Variable, out: Variable | None = None, name: str | None = None) -> Variable:
    """Flip every bit."""
    return emit("bitwise_not", {"X": x}, name=name, into=written_to(out))


def _closeness(op_type: str, subject: str) -> Callable[..., Variable]:
    def function(
        x: Variable,
        y: Variable,
        rtol: float = 1e-05,
        atol: float = 1e-08,
        equal_nan: bool = False,
        name: str | None = None,
    ) -> Variable:
        attrs = {
            "rtol": repr(as_float("rtol", rtol)),
            "atol": repr(as_float("atol", atol)),
            "equal_nan": bool(equal_nan),
        }
        return emit(op_type, {"Input": x, "Other": y}, attrs, name)

    return named(op_type, f"Return whether {subject} |x - y| <= atol + rtol * |y|.", function)


isclose = _closeness("isclose", "an element has")
allclose = _closeness("allclose", "all elements have")
