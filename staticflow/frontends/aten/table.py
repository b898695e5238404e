"""The tables that say what an ATen op means. An entry names one overload, or all of them."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from staticflow._engine.program import Variable
from staticflow.frontends.aten.calls import name_of
from staticflow.frontends.aten.torch_internals import OpOverload, overload_name

Function = TypeVar("Function", bound=Callable[..., Any])
Entry = TypeVar("Entry")

Promotion = Literal["none", "result", "operands"]
"""The dtype that a rule gets its tensors in: their own, the result's, or their common one."""


@dataclass(frozen=True)
class Rule:
    """Appends the ops for a call. Its results are then cast to the dtypes that PyTorch gives.

    The function takes the op's arguments, with Variables for tensors and defaults filled in. If it
    has the keyword `out`, that is the type of the first result. It may return NotImplemented, to
    leave the call to PyTorch's decomposition.
    """

    function: Callable[..., Any]
    promotion: Promotion
    wants_out: bool
    types: Callable[..., Any] | None
    """Stands in for the op on the meta device, where that would be slow."""


Inverse = Callable[..., Variable]
"""Takes a view's new value and then the view's arguments, and returns the new value of its base."""

RULES: dict[str, Rule] = {}
INVERSES: dict[str, Inverse] = {}
REWRITES: dict[str, Callable[..., Any]] = {}
"""Ops written as other PyTorch calls, which are traced in turn. They too may decline."""


def entering(
    table: dict[str, Any], names: str, make: Callable[[Any], object] = lambda function: function
) -> Callable[[Function], Function]:
    def enter(function: Function) -> Function:
        for name in names.split():
            assert name not in table, f"{name} is entered twice"
            table[name] = make(function)
        return function

    return enter


def rule(
    names: str, promotion: Promotion = "none", types: Callable[..., Any] | None = None
) -> Callable[[Function], Function]:
    def make(function: Callable[..., Any]) -> Rule:
        out = inspect.signature(function).parameters.get("out")
        return Rule(function, promotion, out is not None and out.kind is out.KEYWORD_ONLY, types)

    return entering(RULES, names, make)


def inverse(names: str) -> Callable[[Function], Function]:
    return entering(INVERSES, names)


def rewrite(names: str) -> Callable[[Function], Function]:
    return entering(REWRITES, names)


def find(table: dict[str, Entry], op: OpOverload) -> Entry | None:
    name = name_of(op)
    return table.get(f"{name}.{overload_name(op)}", table.get(name))
