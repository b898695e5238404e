"""What a compilation has derived from its open sizes, and what it has assumed about them."""

from __future__ import annotations

import enum
import itertools
import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

from staticflow._engine.sizes import polynomials
from staticflow._engine.sizes.numbers import Open, Operator, Size
from staticflow._engine.sizes.polynomials import Polynomial
from staticflow._engine.sizes.trees import Filler, filler_of

ACTIVE: ContextVar[Recording | None] = ContextVar("recording", default=None)

_ARITHMETIC = {
    operator.add: polynomials.add,
    operator.sub: polynomials.subtract,
    operator.mul: polynomials.multiply,
}
_DIVISIONS = operator.floordiv, operator.mod
_SIGNS = {operator.eq: "==", operator.ne: "!=", operator.lt: "<", operator.le: "<="}
_SIGNS |= {operator.gt: ">", operator.ge: ">=", operator.floordiv: "//", operator.mod: "%"}
_serials = itertools.count()


class Mode(enum.Enum):
    ASSUMING = enum.auto()
    """The outcome of each comparison is a condition for using the result."""
    GENERAL = enum.auto()
    """A number equals only itself, and its present value orders it. Nothing is assumed."""
    SUSPENDED = enum.auto()
    """A step is running, and may read only its arguments."""
    FINISHED = enum.auto()
    """Numbers stand for their values in the shape that is being run."""


class _Step(NamedTuple):
    function: Operator
    arguments: tuple[Any, ...]
    fill: Filler
    assumed_by: object = None
    """Who assumes that the result is the same for every shape, or None if it may vary."""


class Unmet(NamedTuple):
    """The first assumption that a shape does not meet."""

    recording: Recording
    step: int

    def __str__(self) -> str:
        return self.recording.assumption(self.step)


def _present(number: Any) -> Any:
    return number.value if isinstance(number, Open) else number


def _itself(value: Any) -> Any:
    return value


class Recording:
    """The steps that a compilation took with open sizes, which can be replayed for a new shape."""

    def __init__(self, inputs: Sequence[tuple[str, int]], place: Callable[[], object]) -> None:
        """The `inputs` are names with their present values. `place` tells who assumes a thing."""
        self._names = [name for name, _ in inputs]
        self._place, self.mode = place, Mode.ASSUMING
        self._steps: list[_Step] = []
        self._recorded: list[Any] = [value for _, value in inputs]
        self.values: Sequence[Any] = self._recorded
        """The values of the inputs, and then of the steps. Whoever runs another shape sets them."""
        self._sizes: dict[Polynomial, Size] = {}
        self._results: dict[Hashable, Any] = {}
        self._outcomes: dict[Hashable, Any] = {}
        self.inputs = [self._size(polynomials.variable(i)) for i in range(len(inputs))]
        self._recognized: dict[Size, Size] = {}

    @contextmanager
    def active(self) -> Iterator[None]:
        token = ACTIVE.set(self)
        try:
            yield
        finally:
            ACTIVE.reset(token)
            self.mode = Mode.FINISHED
            self._results, self._outcomes, self._sizes = {}, {}, {}

    def replay(self, inputs: Sequence[int]) -> list[Any] | Unmet:
        """Return the `values` for other inputs."""
        values: list[Any] = list(inputs)
        lookup = operator.methodcaller("at", values)
        for step, (function, _, fill, assumed_by) in enumerate(self._steps, len(values)):
            try:
                values.append(function(*fill(lookup)))
            except (ArithmeticError, LookupError, ValueError):
                return Unmet(self, step)
            if assumed_by is not None and values[step] != self._recorded[step]:
                return Unmet(self, step)
        return values

    def combine(self, function: Operator, a: Any, b: Any) -> Any:
        if self.mode is Mode.FINISHED:
            return function(_present(a), _present(b))
        key: Any = function, a, b, type(a), type(b)
        if (result := self._results.get(key)) is None:
            result = self._results[key] = self._combined(function, a, b)
        return result

    def _combined(self, function: Operator, a: Any, b: Any) -> Any:
        p, q = _terms(a), _terms(b)
        if p is not None and q is not None:
            if function in _ARITHMETIC:
                return self._size(_ARITHMETIC[function](p, q))
            if function in _DIVISIONS and q and (parts := polynomials.divide(p, q)):
                return self._size(parts[_DIVISIONS.index(function)])
        return self.derive(function, (a, b))

    def compare(self, test: Operator, a: Any, b: Any) -> bool:
        if a is b and isinstance(a, Size):
            return bool(test(0, 0))
        if self.mode is not Mode.GENERAL:
            return bool(self.assume(test, (a, b)))
        if test in (operator.eq, operator.ne):
            return test is operator.ne
        return bool(test(_present(a), _present(b)))

    def pin(self, number: Open) -> Any:
        return self.assume(_itself, (number,))

    def derive(self, function: Operator, arguments: tuple[Any, ...]) -> Any:
        """Return `function(*arguments)` as an open number, or as a tuple of such."""
        key = function, arguments, *map(type, arguments)
        if key in self._results:
            return self._results[key]
        step, value = self._run(function, arguments, None)
        if step is None:
            return value
        result: Any = Open(self, step, next(_serials))
        if type(value) is int:
            result = self._size(polynomials.variable(step))
        elif isinstance(value, tuple):
            parts = [self.derive(operator.getitem, (result, i)) for i in range(len(value))]
            result = getattr(value, "_make", tuple)(parts)
        self._results[key] = result
        return result

    def assume(self, function: Operator, arguments: tuple[Any, ...]) -> Any:
        """Return `function(*arguments)`, and serve only the shapes for which it is the same."""
        key = function, arguments
        if key in self._outcomes:
            return self._outcomes[key]
        step, value = self._run(function, arguments, self._place())
        if step is not None:
            self._outcomes[key] = value
        return value

    def introduce(self, size: Size) -> None:
        """Let sizes of unclear origin be taken for this one."""
        self._recognized[size] = size

    def recognized(self, size: Size) -> Size:
        if size not in self._recognized:
            is_step = size.terms == polynomials.variable(size.terms[0][0][0])
            alike = [x for x in self._recognized.values() if is_step and x.value == size.value]
            self._recognized[size] = alike[0] if alike and alike[0] == size else size
        return self._recognized[size]

    def arguments_of(self, number: Open) -> tuple[Any, ...]:
        """Return the arguments from which an open number was derived. It must not be a Size."""
        return self._steps[number.step - len(self._names)].arguments

    def _run(
        self, function: Operator, arguments: tuple[Any, ...], assumed_by: object
    ) -> tuple[int | None, Any]:
        """Return the number of the new step, if it takes one, and its present value."""
        fill, mode = filler_of(arguments), self.mode
        if not fill:
            return None, function(*arguments)
        if mode is Mode.SUSPENDED:
            raise RuntimeError("a step has read an open number that is not among its arguments")
        present = fill(_present)
        if mode is Mode.FINISHED:
            return None, function(*present)
        self.mode = Mode.SUSPENDED
        try:
            value = function(*present)
        except Exception:  # The caller may go on, which is right only for these arguments.
            self.mode = mode
            fill(self.pin)
            raise
        self.mode = mode
        self._steps.append(_Step(function, arguments, fill, assumed_by))
        self._recorded.append(value)
        return len(self._recorded) - 1, value

    def _size(self, terms: Polynomial) -> Any:
        if (number := polynomials.as_constant(terms)) is not None:
            return number
        if terms not in self._sizes:
            self._sizes[terms] = Size(self, terms, next(_serials))
        return self._sizes[terms]

    def assumption(self, step: int) -> str:
        function, arguments, _, assumed_by = self._steps[step - len(self._names)]
        outcome = self._recorded[step]
        if function is _itself:
            claim = f"{self._text(arguments[0])} is {outcome}"
        elif function in _SIGNS:
            claim = f"{self._formula(step)} is {str(outcome).lower()}"
        else:
            claim = f"{self._formula(step)} stays the same"
        return f"{claim}, for {assumed_by}" if assumed_by else claim

    def _formula(self, step: int) -> str:
        if step < len(self._names):
            return self._names[step]
        function, arguments, *_ = self._steps[step - len(self._names)]
        if function in _SIGNS:
            a, b = (f"({x})" if " + " in x or " - " in x else x for x in map(self._text, arguments))
            return f"{a} {_SIGNS[function]} {b}"
        return "the " + function.__name__.strip("_").replace("_", " ")

    def _factor(self, step: int) -> str:
        formula = self._formula(step)
        return f"({formula})" if " " in formula else formula

    def _text(self, number: Any) -> str:
        if isinstance(number, Size):
            return polynomials.text(number.terms, self._factor)
        return self._formula(number.step) if isinstance(number, Open) else str(number)


def _terms(number: Any) -> Polynomial | None:
    if isinstance(number, int):
        return polynomials.constant(int(number))
    return number.terms if isinstance(number, Size) else None
