"""Functions that can become Programs, and the Programs that they have become."""

from __future__ import annotations

import copy
import functools
import inspect
from collections.abc import Hashable, Sequence
from types import MethodType
from typing import Any

import numpy as np

from staticflow._engine.eager.tensor import Tensor
from staticflow._engine.program import Program, Variable
from staticflow._engine.program.mode import MODE
from staticflow._engine.program.structures import leaves, map_leaves
from staticflow._engine.program.transaction import builder, user_line
from staticflow._engine.runtime.build_strategy import BuildStrategy
from staticflow.jit._conversion.functions import converted_source
from staticflow.jit._on_ipus import IpuCalls, strategy_for_calls
from staticflow.jit._tracing import (
    Arguments,
    ConcreteProgram,
    Function,
    append_call,
    described,
    key_of,
    layer_of,
    trace,
    variables_in,
    with_specs,
)
from staticflow.nn.layer import Layer
from staticflow.tensor import to_tensor
from staticflow.tensor.arguments import reject_unsupported

__all__ = ["ProgramCache", "StaticFunction"]

_BOUND = "_static_functions"
"""The attribute in which an instance keeps its methods, each with Programs of its own."""


class _Switch:
    is_on = True


def enable_to_static(enable_to_static_bool: bool) -> None:
    """With False, every converted function runs as plain Python, and `save` raises."""
    if not isinstance(enable_to_static_bool, bool):
        raise TypeError(f"enable_to_static takes a bool, not {enable_to_static_bool!r}")
    _Switch.is_on = enable_to_static_bool


def require_enabled(caller: str) -> None:
    if not _Switch.is_on:
        raise RuntimeError(f"{caller} ({user_line()}) needs a Program; call enable_to_static(True)")


class ProgramCache:
    """The Programs that one function has been traced to."""

    def __init__(self) -> None:
        self._programs: dict[Hashable, ConcreteProgram] = {}

    def __getitem__(self, call: tuple[Function, Arguments]) -> ConcreteProgram:
        key = key_of(*call)
        self._programs[key] = self._programs.pop(key) if key in self._programs else trace(*call)
        return self._programs[key]

    def __len__(self) -> int:
        return len(self._programs)

    def concrete_programs(self) -> list[ConcreteProgram]:
        """Return them, with the one that was last asked for at the end."""
        return list(self._programs.values())

    def clear(self) -> None:
        self._programs.clear()


class StaticFunction:
    """What `to_static` makes of a function or a method."""

    def __init__(self, function: Function, input_spec: Sequence[Any] | None = None) -> None:
        functools.update_wrapper(self, function, updated=())
        self.dygraph_function, self._input_spec = function, checked_specs(input_spec)
        self.program_cache = ProgramCache()
        self._ipu_calls = IpuCalls(function, self._input_spec)
        self._last_call: Arguments | None = None

    def __get__(self, instance: object, owner: type | None = None) -> StaticFunction:
        if instance is None:
            return self
        bound: dict[StaticFunction, StaticFunction] = vars(instance).setdefault(_BOUND, {})
        if self not in bound or vars(bound[self])["dygraph_function"].__self__ is not instance:
            method = StaticFunction(MethodType(self.dygraph_function, instance), self._input_spec)
            bound = vars(instance)[_BOUND] = bound | {self: method}
        return bound[self]

    def __deepcopy__(self, memo: dict[int, Any]) -> StaticFunction:
        if not isinstance(self.dygraph_function, MethodType):
            return self
        return StaticFunction(copy.deepcopy(self.dygraph_function, memo), self._input_spec)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        function = self.dygraph_function
        if not _Switch.is_on:
            return function(*args, **kwargs)
        given = leaves((args, kwargs))
        if MODE.is_static or any(
            isinstance(x, Variable) and not isinstance(x, Tensor) for x in given
        ):
            return append_call(function, args, kwargs)
        MODE.show_dynamic()
        if any(isinstance(x, np.ndarray) for x in given):
            args, kwargs = map_leaves(_as_tensor, (args, kwargs))
        if strategy := strategy_for_calls():
            return self._ipu_calls.call(strategy, self._in_order(args, kwargs))
        self._last_call = described((args, kwargs))
        return function(*args, **kwargs)

    def _in_order(self, args: Sequence[Any], kwargs: Any) -> Arguments:
        bound = inspect.signature(self.dygraph_function).bind(*args, **kwargs)
        return bound.args, bound.kwargs

    def get_concrete_program(self, *args: Any, **kwargs: Any) -> tuple[ConcreteProgram, Function]:
        """Return the Program for these tensors or specs, and a callable that computes the same."""
        require_enabled("get_concrete_program")
        return self.program_cache[self.dygraph_function, self._for_call((args, kwargs))], self

    def _for_call(self, call: Arguments) -> Arguments:
        args, kwargs = self._in_order(*described(call))
        return with_specs(args, self._input_spec), kwargs

    def _arguments_for(self, input_spec: Sequence[Any] | None) -> Arguments:
        """Return these specs, or else its own, or else those of its last call."""
        specs = self._input_spec if input_spec is None else checked_specs(input_spec)
        if specs is not None:
            return specs, {}
        if self._last_call is not None:
            return self._for_call(self._last_call)
        parameters = inspect.signature(self.dygraph_function).parameters.values()
        if any(x.default is x.empty and x.kind is not x.VAR_KEYWORD for x in parameters):
            raise ValueError(
                f"to_static ({user_line()}): the function's inputs are not known; "
                "give an input_spec, or call it once after to_static"
            )
        return [], {}

    def concrete_program_specify_input_spec(
        self, input_spec: Sequence[Any] | None = None
    ) -> ConcreteProgram:
        require_enabled("concrete_program")
        return self.program_cache[self.dygraph_function, self._arguments_for(input_spec)]

    @property
    def concrete_program(self) -> ConcreteProgram:
        """The Program for its `input_spec`, or else for its last call."""
        return self.concrete_program_specify_input_spec()

    @property
    def main_program(self) -> Program:
        return self.concrete_program.main_program

    @property
    def inputs(self) -> list[Variable]:
        return self.concrete_program.feeds

    @property
    def outputs(self) -> list[Variable]:
        return variables_in(self.concrete_program.outputs)

    @property
    def code(self) -> str:
        """The source of the converted function."""
        return converted_source(inspect.unwrap(self.dygraph_function))

    def get_traced_count(self) -> int:
        """Return how many Programs it has been traced to. A dynamic call needs none."""
        return len(self.program_cache)

    def rollback(self) -> Function:
        """Return the original function, and give a Layer and its sublayers their own again."""
        layer = layer_of(self.dygraph_function)
        for owner in layer.sublayers(include_self=True) if layer else ():
            for name, method in static_methods(owner).items():
                setattr(owner, name, method.dygraph_function)
        return self.dygraph_function


def static_methods(layer: Layer) -> dict[str, StaticFunction]:
    members = {name: inspect.getattr_static(layer, name) for name in dir(layer)}
    return {
        name: getattr(layer, name) for name, x in members.items() if isinstance(x, StaticFunction)
    }


def _as_tensor(x: Any) -> Any:
    return to_tensor(x) if isinstance(x, np.ndarray) else x


def checked_specs(input_spec: object) -> list[Any] | None:
    """An example tensor stands for its spec, and any other value for itself."""
    if input_spec is None:
        return None
    if not isinstance(input_spec, list | tuple):
        raise TypeError(f"input_spec must be a list or a tuple, not {type(input_spec).__name__}")
    return list(described(input_spec))


@builder
def to_static(
    function: Any = None,
    input_spec: Sequence[Any] | None = None,
    build_strategy: BuildStrategy | None = None,
    backend: str | None = None,
    **kwargs: Any,
) -> Any:
    """Let a function, or a Layer's `forward`, become a Program. It also serves as a decorator.

    `build_strategy`, `backend` and `full_graph` choose how Paddle compiles, and are hints here.
    """
    if not isinstance(build_strategy, BuildStrategy | None):
        raise TypeError(f"build_strategy must be a BuildStrategy, not {build_strategy!r}")
    if backend not in (None, "CINN"):
        raise ValueError(f"backend must be None or 'CINN', not {backend!r}")
    reject_unsupported(property=kwargs.pop("property", False))
    if unknown := kwargs.keys() - {"full_graph"}:
        raise TypeError(f"there is no argument '{min(unknown)}'")
    if function is None:
        return functools.partial(to_static, input_spec=checked_specs(input_spec))
    if isinstance(function, Layer):
        vars(function)["forward"] = to_static(function.forward, input_spec)
        return function
    if isinstance(function, staticmethod):
        return staticmethod(to_static(function.__func__, input_spec))
    if not callable(function):
        raise TypeError(f"expected a function or a Layer, not {function!r}")
    return StaticFunction(original(function), input_spec)


def original(function: Function) -> Function:
    return function.dygraph_function if isinstance(function, StaticFunction) else function
