"""What holds for all of fluid: a single value has shape [1], and integers divide as in C."""

from __future__ import annotations

import functools
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

from staticflow import tensor
from staticflow._engine.eager.tensor import Tensor
from staticflow._engine.program import Variable, builder, default_main_program, program_guard
from staticflow._engine.program.program import are_related
from staticflow._engine.program.structures import map_leaves
from staticflow._engine.program.transaction import Arguments, Result
from staticflow._engine.program.variable import is_tensor_array, type_of
from staticflow.tensor.arguments import as_variable
from staticflow.tensor.creation import as_tensor, converted
from staticflow.utils.namespaces import refused

_MARK = "_follows_fluid"
_OPERATORS = "add sub mul truediv floordiv mod pow"
_OTHER_OPERATORS = "neg getitem eq ne lt le gt ge"


def _adopted(leaf: object) -> object:
    if not isinstance(leaf, Variable):
        return leaf
    if not (leaf.ndim or is_tensor_array(leaf)):
        leaf = tensor.reshape(leaf, [1])
    return marked(leaf)


def marked(variable: Variable) -> Variable:
    """Have the operators of a variable, and of what they make of it, follow fluid's rules."""
    setattr(variable, _MARK, True)
    return variable


def layer(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Mark a function of fluid's. It is a `builder`, whose results follow fluid's rules."""

    @functools.wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        results: Result = map_leaves(_adopted, function(*args, **kwargs))
        return results

    return builder(call)


def named_layer(
    name: str, doc: str, function: Callable[Arguments, Result]
) -> Callable[Arguments, Result]:
    """Make a layer of a function that a factory has defined."""
    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return layer(function)


def truncated_quotient(x: Variable, y: Variable) -> Variable:
    quotient = tensor.divide(x, y)
    return tensor.trunc(quotient) if type_of(x).is_float else quotient


def truncated_remainder(x: Variable, y: Variable) -> Variable:
    """Return what is left of a division, with the sign of `x`."""
    return tensor.subtract(x, tensor.multiply(truncated_quotient(x, y), y))


_DIVISIONS = {"truediv": truncated_quotient, "floordiv": truncated_quotient}
_DIVISIONS |= {"mod": truncated_remainder}


def _of_integers(name: str, is_reflected: bool, x: Variable, other: Any) -> Variable | None:
    """Return the result of an arithmetic operator, where it is not that of Paddle 2."""
    if type_of(x).is_float:
        return None
    if isinstance(other, float):
        if not other.is_integer():
            raise TypeError(f"'{x.name}' is {x.dtype}, and cannot meet {other}; cast it first")
        x_and_number: Variable = getattr(x, f"__{'r' * is_reflected}{name}__")(int(other))
        return x_and_number
    if name not in _DIVISIONS:
        return None
    y = converted(as_tensor("the other operand", other, x.dtype), x.dtype)
    return _DIVISIONS[name](y, x) if is_reflected else _DIVISIONS[name](x, y)


def _respell(method: str, own: Callable[..., Variable | None] | None = None) -> None:
    usual = getattr(Variable, method)

    @functools.wraps(usual)
    def in_fluid(x: Variable, *others: Any, **options: Any) -> Any:
        result = own(x, *others) if own else None
        return usual(x, *others, **options) if result is None else result

    as_layer = layer(in_fluid)

    @functools.wraps(usual)
    def call(x: Variable, *others: Any, **options: Any) -> Any:
        if not getattr(x, _MARK, False):
            return usual(x, *others, **options)
        is_at_home = isinstance(x, Tensor) or are_related(default_main_program(), x.block.program)
        with nullcontext() if is_at_home else program_guard(x.block.program):
            return as_layer(x, *others, **options)

    setattr(Variable, method, call)


for _name in _OPERATORS.split():
    _respell(f"__{_name}__", functools.partial(_of_integers, _name, False))
    _respell(f"__r{_name}__", functools.partial(_of_integers, _name, True))
for _name in _OTHER_OPERATORS.split():
    _respell(f"__{_name}__")
_respell("astype")


def without_last_one(ids: Variable) -> Variable:
    """Drop the axis of size 1 in which fluid keeps an id."""
    if as_variable(ids).shape[-1:] != (1,):
        raise ValueError(
            f"the last size of '{ids.name}' must be 1, but it is {type_of(ids)}; "
            "fluid.embedding and fluid.one_hot take any shape"
        )
    return tensor.squeeze(ids, ids.ndim - 1)


def refusals(remedies: dict[str, str]) -> dict[str, Callable[[], object]]:
    """Return, for `namespaces.complete`, the names in each key with the remedy in its value."""
    return {
        name: functools.partial(refused, name, remedy)
        for names, remedy in remedies.items()
        for name in names.split()
    }


NO_PARAMETER_SERVERS = "there are no parameter servers; replicate the model with an IpuStrategy"
NO_DATASETS = "feed the Executor from a DataFeeder or DataLoader.from_generator"
