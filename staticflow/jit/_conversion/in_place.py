"""Changes in place, which a Variable otherwise refuses or ignores."""

from __future__ import annotations

import copy
import functools
import inspect
from collections.abc import Callable
from types import MethodType
from typing import Any

from staticflow import tensor
from staticflow._engine.eager.tensor import Tensor
from staticflow._engine.graph import types_agree
from staticflow._engine.program import Variable, default_main_program, on_failure
from staticflow._engine.program.block import own_variable
from staticflow._engine.program.variable import type_of
from staticflow.jit._conversion.regions import refuse
from staticflow.jit._conversion.stand_ins import GrowingList
from staticflow.tensor.indexing import setitem


def overwrite(x: Variable, value: Variable) -> None:
    """In its own block, `x` just becomes a handle on the value. Elsewhere an op must write it."""
    block = default_main_program().current_block()
    if not (isinstance(x, Tensor) or x.persistable) and x.block is block:
        if block.vars[x.name] is x:
            block.vars[x.name] = copy.copy(x)
        on_failure(functools.partial(setattr, x, "__dict__", vars(x)))
        x.__dict__ = dict(vars(value))
    elif types_agree(type_of(x), type_of(value)):
        tensor.assign(value, x)
        for handle in () if x.persistable else (x, own_variable(block, x)):
            handle.stop_gradient &= value.stop_gradient
    else:
        refuse(f"here, {type_of(x)} cannot become {type_of(value)} in place; assign to a name")


class Writable:
    """Takes the place of a tensor on the left of `x[i] = ...`, or `x[i][j] = ...`."""

    def __init__(self, x: Variable) -> None:
        self._x = x

    def __getitem__(self, index: Any) -> Variable:
        part = self._x[index]
        vars(part)["_part_of"] = self, index
        return part

    def __setitem__(self, index: Any, value: Any) -> None:
        if isinstance(self._x, GrowingList):
            self._x.write(index, value)
        elif origin := vars(self._x).pop("_part_of", None):
            origin[0][origin[1]] = setitem(self._x, index, value)
        else:
            overwrite(self._x, setitem(self._x, index, value))


def in_place_form(function: Any) -> Callable[..., Any] | None:
    """For one of the API's functions that end in `_`, return one that changes a Variable."""
    name = getattr(function, "__name__", "")
    own: Any = function.__func__ if isinstance(function, MethodType) else function
    if name[-1:] != "_" or name[0] == "_" or own is not vars(Variable).get(name):
        return None

    def apply(*args: Any, **kwargs: Any) -> Variable:
        x: Variable = args[name == "where_"] if args else kwargs["x"]
        overwrite(x, inspect.unwrap(vars(Variable)[name])(*args, **kwargs))
        return x

    return MethodType(apply, function.__self__) if own is not function else apply
