"""The size of a selection, as a model's Python sees it."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NoReturn

import torch

from staticflow._engine.program.transaction import user_line
from staticflow.frontends.aten.rules.checks import require


class Count(torch.SymInt):
    """A number that only a run knows. It can size a tensor, and acts as one in arithmetic."""

    def __init__(self, value: torch.Tensor, capacity: int) -> None:
        self.value = value
        self.capacity = capacity
        """The most that it can be, and so the size of its axis in the Program."""

    def is_live(self, axis: int = 0, ndim: int = 1) -> torch.Tensor:
        """Return the mask of the positions that are no padding, to broadcast along `axis`."""
        return (torch.arange(self.capacity) < self.value).view(-1, *[1] * (ndim - axis - 1))

    def times(self, factor: int) -> Count:
        return self if factor == 1 else Count(self.value * factor, self.capacity * factor)

    def refuse(self) -> NoReturn:
        raise NotImplementedError(
            f"{user_line()} needs the size of a selection as a Python number, but it depends on "
            "data; size(0) of one can be used in arithmetic with tensors, and len() cannot"
        )

    node = property(refuse)
    __int__ = __index__ = __float__ = refuse
    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return f"(at most {self.capacity})"

    def __bool__(self) -> bool:
        return bool(self > 0)

    def _compared(self, test: Callable[[Any, Any], Any], other: Any) -> Any:
        """Python gets the answer that it usually would, and each run checks that."""
        if isinstance(other, Count) and test in (operator.eq, operator.ne):
            if other is not self:
                require(self.value == other.value)
            return test is operator.eq
        if isinstance(other, int):
            corners = {1, self.capacity, *(other + step for step in (-1, 0, 1))}
            answers = {test(n, other) for n in corners if 1 <= n <= self.capacity}
            if len(answers) == 1:
                if test(0, other) not in answers:
                    require(self.value > 0)
                return answers.pop()
        return test(self.value, as_operand(other))


def as_operand(x: Any) -> Any:
    return x.value if isinstance(x, Count) else x


def _enter_operators() -> None:
    for name in "eq", "ne", "lt", "le", "gt", "ge":
        test = getattr(operator, name)
        setattr(Count, f"__{name}__", lambda x, y, test=test: x._compared(test, y))
    for name in "add", "sub", "mul", "truediv", "floordiv", "mod", "pow":
        apply = getattr(operator, name)
        setattr(Count, f"__{name}__", lambda x, y, apply=apply: apply(x.value, as_operand(y)))
        setattr(Count, f"__r{name}__", lambda x, y, apply=apply: apply(y, x.value))


_enter_operators()
