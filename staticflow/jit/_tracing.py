"""Calls a converted function on inputs of a new Program."""

from __future__ import annotations

import copy
import inspect
import logging
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from staticflow._engine.eager.recording import CONTEXT
from staticflow._engine.eager.sharing import shared_tensors
from staticflow._engine.eager.tensor import Tensor
from staticflow._engine.program import (
    Parameter,
    Program,
    Scope,
    Variable,
    default_main_program,
    names,
    program_guard,
)
from staticflow._engine.program.block import is_name_taken, own_variable, unused_name
from staticflow._engine.program.mode import MODE
from staticflow._engine.program.scope import scope_guard
from staticflow._engine.program.structures import leaves, map_leaves
from staticflow._engine.program.transaction import call_user, user_line
from staticflow.jit._conversion import operators
from staticflow.jit._conversion.state import Snapshot
from staticflow.nn.layer import Layer
from staticflow.static.input_spec import InputSpec
from staticflow.static.inputs import data
from staticflow.tensor import assign
from staticflow.utils.nests import flatten

LOG = logging.getLogger("staticflow.jit")

Function = Callable[..., Any]
Arguments = tuple[Sequence[Any], Mapping[str, Any]]


@dataclass
class ConcreteProgram:
    """The Program of a function, for one kind of arguments."""

    inputs: list[Any]
    """The arguments, after the Layer if it is a method, with an input for each tensor."""
    outputs: Any
    parameters: list[Tensor]
    """The parameters and buffers that the Program shares."""
    function: Function
    main_program: Program
    startup_program: Program

    @property
    def feeds(self) -> list[Variable]:
        return variables_in(self.inputs)


def variables_in(structure: Any) -> list[Variable]:
    """As in Paddle's files, a dict's come in the order of their keys."""
    return [x for x in flatten(structure) if isinstance(x, Variable)]


def layer_of(function: Function) -> Layer | None:
    owner = getattr(function, "__self__", function)
    return owner if isinstance(owner, Layer) else None


def described(arguments: Any) -> Any:
    """Put an InputSpec in the place of each tensor."""

    def spec(x: Any) -> Any:
        if isinstance(x, Variable | np.ndarray):
            return InputSpec(x.shape, x.dtype, None, getattr(x, "stop_gradient", True))
        return x

    return map_leaves(spec, arguments)


def with_specs(arguments: Sequence[Any], specs: Sequence[Any] | None) -> list[Any]:
    """Let the specs stand for the first arguments, where both describe tensors."""

    def chosen(given: Any, spec: Any) -> Any:
        if isinstance(given, dict) and isinstance(spec, dict):
            return {key: chosen(x, spec.get(key)) for key, x in given.items()}
        if isinstance(given, list | tuple) and isinstance(spec, list | tuple):
            return getattr(given, "_make", type(given))(with_specs(given, spec))
        return spec if isinstance(given, InputSpec) and isinstance(spec, InputSpec) else given

    padded = [*(specs or ()), *[None] * len(arguments)]
    return list(map(chosen, arguments, padded))


def key_of(function: Function, arguments: Arguments) -> Hashable:
    """Tell apart the calls that may need different Programs."""

    def exact(x: Any) -> Any:
        is_plain = isinstance(x, InputSpec | int | float | str | None)
        return repr(x) if is_plain else _Identity(x)

    layer = layer_of(function)
    modes = [x.training for x in layer.sublayers(include_self=True)] if layer else []
    outline = repr(map_leaves(lambda _: 0, arguments))
    return outline, tuple(map(exact, leaves(arguments))), tuple(modes)


class _Identity:
    def __init__(self, x: object) -> None:
        self._x = x

    def __hash__(self) -> int:
        return id(self._x)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other._x is self._x


def append_call(function: Function, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Append the function's ops to the default Program."""
    with operators.converting():
        return call_user(lambda: operators.callee(function)(*args, **kwargs))


def trace(function: Function, arguments: Arguments) -> ConcreteProgram:
    """The Python state that the function reaches is afterwards as it was before."""
    MODE.show_dynamic()
    main, startup, layer = Program(), Program(), layer_of(function)
    snapshot = Snapshot([function, arguments])
    with program_guard(main, startup), scope_guard(Scope()), names.guard(), _with_gradients():
        args, kwargs = _declared(function, arguments, main)
        inputs = [*([layer] if layer else []), *args, *kwargs.values()]
        args, kwargs = map_leaves(_second_handle, (args, kwargs))
        try:
            outputs = append_call(function, args, kwargs)
        finally:
            changes = snapshot.take_changes()
        for place, value in changes.items():
            old = place.get()
            if _is_buffer(old) and isinstance(value, Variable):
                assign(value, old)
        outputs = map_leaves(_own_handle, outputs)
    LOG.info("traced %s for %s", getattr(function, "__qualname__", type(function)), arguments)
    return ConcreteProgram(
        inputs, outputs, [*shared_tensors(main).values()], function, main, startup
    )


def _is_buffer(x: object) -> bool:
    return isinstance(x, Tensor) and x.persistable and not isinstance(x, Parameter)


def _second_handle(x: Any) -> Any:
    """A change in place may point it at another variable."""
    return copy.copy(x) if isinstance(x, Variable) else x


def _own_handle(x: Any) -> Any:
    block = default_main_program().global_block()
    return own_variable(block, x, may_be_array=True) if isinstance(x, Variable) else x


def _declared(function: Function, arguments: Arguments, program: Program) -> Arguments:
    """An input takes the name of its spec, or else that of its parameter."""
    (args, kwargs), block = arguments, program.global_block()
    signature = inspect.signature(function.forward if isinstance(function, Layer) else function)
    try:
        bound = signature.bind(*args, **kwargs)
    except TypeError as error:
        raise TypeError(
            f"to_static ({user_line()}): the inputs do not fit {signature}: {error}"
        ) from None
    given = [x.name for x in leaves(arguments) if isinstance(x, InputSpec) and x.name]
    if len(set(given)) < len(given):
        raise ValueError(f"to_static ({user_line()}): the inputs' names must differ, not {given}")

    def declare(stem: str, spec: Any) -> Any:
        if not isinstance(spec, InputSpec):
            return spec
        is_free = not is_name_taken(block, stem) and stem not in given
        spec = replace(spec, name=spec.name or (stem if is_free else unused_name(block, stem)))
        variable = data(str(spec.name), spec.shape, spec.dtype)
        variable.stop_gradient = spec.stop_gradient
        return variable

    for name, value in bound.arguments.items():
        bound.arguments[name] = map_leaves(lambda x, stem=name: declare(stem, x), value)
    return bound.args, bound.kwargs


@contextmanager
def _with_gradients() -> Iterator[None]:
    """A `no_grad` inside the function counts, and neither it nor `auto_cast` around the call."""
    outer = CONTEXT.is_grad_enabled, CONTEXT.adapt
    CONTEXT.is_grad_enabled, CONTEXT.adapt = True, _heeding_no_grad
    try:
        yield
    finally:
        CONTEXT.is_grad_enabled, CONTEXT.adapt = outer


def _heeding_no_grad(op_type: str, inputs: Mapping[str, Any]) -> Mapping[str, Any]:
    def detached(x: Any) -> Any:
        return x.detach() if isinstance(x, Variable) and not x.stop_gradient else x

    if CONTEXT.is_grad_enabled or op_type == "share_data":
        return inputs
    return {slot: map_leaves(detached, given) for slot, given in inputs.items()}
