"""Calls out of a model: to custom ops, to the host, and to the ops in `torch.ops.poptorch`."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from staticflow._engine.graph import Array, TensorType
from staticflow._engine.program import Variable, default_main_program
from staticflow._engine.program.block import unused_name
from staticflow._engine.program.transaction import user_line
from staticflow.frontends.aten import marks
from staticflow.frontends.aten.table import rule
from staticflow.frontends.aten.tensors import as_array, as_tensor, type_of, untraced
from staticflow.poptorch._errors import Error, instance
from staticflow.static.host import py_func
from staticflow.tensor.arguments import as_choice

_CUSTOM_OPS: dict[tuple[str, str], Callable[..., Any]] = {
    ("ai.graphcore", "RemapCE"): lambda x, **layout: x.clone()
}


def registerCustomOp(name: str, domain: str, function: Callable[..., Any] | None) -> None:
    """Have `custom_op` call `function(*inputs, **attributes)`. None takes that back."""
    key = instance("the domain", domain, str), instance("the name", name, str)
    if function is None:
        _CUSTOM_OPS.pop(key, None)
    elif callable(function):
        _CUSTOM_OPS[key] = function
    else:
        raise TypeError(f"a custom op is a function of tensors, not {function!r}")


def custom_op(
    inputs: Sequence[torch.Tensor],
    name: str,
    domain: str,
    domain_version: int,
    example_outputs: Sequence[torch.Tensor],
    attributes: Mapping[str, Any] | None = None,
) -> list[torch.Tensor]:
    """Call what `registerCustomOp` was given. The results take the examples' shapes and dtypes."""
    if (domain, name) not in _CUSTOM_OPS:
        raise Error(
            f"the custom op {name} of {domain} ({user_line()}) is code for a chip, which cannot "
            "load here. Write it as a PyTorch function of the inputs and attributes, and call "
            f"poptorch.registerCustomOp({name!r}, {domain!r}, function) first"
        )
    results = _listed(_CUSTOM_OPS[domain, name](*inputs, **(attributes or {})))
    found, wanted = ([list(x.shape) for x in each] for each in (results, example_outputs))
    if found != wanted:
        raise Error(
            f"the function for {name} returns the shapes {found}, but the example_outputs "
            f"({user_line()}) have {wanted}"
        )
    return [x.to(like.dtype) for x, like in zip(results, example_outputs, strict=True)]


def _listed(results: Any) -> list[torch.Tensor]:
    listed = list(results) if isinstance(results, list | tuple) else [results]
    return [instance("a result", x, torch.Tensor) for x in listed]


class CPU:
    """Has PyTorch run a function of tensors in mid-model. No gradient passes through it.

    Compiling calls it once on zeros, to learn the shapes of its results.
    """

    def __init__(self, layer_to_call: Callable[..., Any], ID: str) -> None:
        self._function, self._id = layer_to_call, ID

    def __call__(self, *inputs: torch.Tensor) -> Any:
        if not marks.is_capturing():
            return self._function(*inputs)
        with untraced(), torch.no_grad():
            example = self._function(*[torch.zeros(x.shape, dtype=x.dtype) for x in inputs])
            call = _HostCall(self._function, self._id, _listed(example))
        _host_calls[key := next(_keys)] = call
        results = _on_host([x.detach() for x in inputs], key)
        return results[0] if isinstance(example, torch.Tensor) else tuple(results)


class _HostCall:
    def __init__(
        self, function: Callable[..., Any], name: str, examples: list[torch.Tensor]
    ) -> None:
        self._function, self.__name__ = function, name
        self.examples = [x.to("meta") for x in examples]

    def __call__(self, *arrays: Array) -> list[Array]:
        with torch.no_grad():
            return [as_array(x) for x in _listed(self._function(*map(as_tensor, arrays)))]


_keys = itertools.count()
_host_calls: weakref.WeakValueDictionary[int, _HostCall] = weakref.WeakValueDictionary()
_on_host = marks.define_op(
    "on_host(Tensor[] inputs, int key) -> Tensor[]",
    lambda inputs, key: _listed(_host_calls[key]._function(*inputs)),
)


@rule("staticflow::on_host", types=lambda inputs, key: _host_calls[key].examples)
def _call_the_host(inputs: list[Variable], key: int) -> list[Variable]:
    def declared(type: TensorType) -> Variable:
        block = default_main_program().current_block()
        name = unused_name(block, "on_host")
        return block.create_var(name, shape=type.shape, dtype=type.dtype, stop_gradient=True)

    results = [declared(type_of(x)) for x in _host_calls[key].examples]
    py_func(_host_calls[key], inputs, results)
    return results


def _cast(x: torch.Tensor, dtype: str) -> torch.Tensor:
    dtypes = {"FLOAT": torch.float32, "FLOAT16": torch.float16}
    return x.to(dtypes[as_choice("dtype", dtype, dtypes)], copy=True)


_LIBRARY = torch.library.Library("poptorch", "FRAGMENT")
for _schema, _function in {
    "push_name_scope(str name) -> ()": lambda name: None,
    "pop_name_scope() -> ()": lambda: None,
    "internal_cast(Tensor x, str dtype) -> Tensor": _cast,
}.items():
    _LIBRARY.impl(_LIBRARY.define(_schema), _function, "CompositeImplicitAutograd")
