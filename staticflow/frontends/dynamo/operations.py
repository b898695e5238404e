"""The calls of a Dynamo graph, each with the user's line and what Dynamo knows of its results."""

from __future__ import annotations

import functools
import os
import re
import types
import warnings
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch.fx import Node
from torch.fx.node import map_arg

from staticflow._engine.program.transaction import user_line, warn_user
from staticflow.frontends.aten import torch_internals
from staticflow.frontends.aten.torch_internals import pytree
from staticflow.frontends.dynamo.layouts import Order, order_of
from staticflow.frontends.dynamo.subgraphs import SUBSTITUTES

Values = dict[Node, Any]

HOOK = "register_hook"
_FRAME = re.compile(r'File "(.*)", line (\d+)')
_TORCH = os.path.join(os.path.dirname(torch.__file__), "")


class Expected(NamedTuple):
    """A result as eager PyTorch makes it."""

    dtype: torch.dtype
    order: Order | None


class Obstacle(NamedTuple):
    """Why a call is left to PyTorch. One that computes nothing needs no reason."""

    reason: str = ""
    subject: str = ""


def tensors_in(value: Any) -> list[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        return [value]
    return [x for x in pytree.tree_leaves(value) if isinstance(x, torch.Tensor)]


def _call(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    return function(*args, **kwargs)


def _call_at(file: str, line: int) -> Callable[..., Any]:
    """Return `_call` as if it stood there, since errors and ops take their line from the stack."""
    code = _call.__code__.replace(co_filename=file, co_firstlineno=line - 1)
    return types.FunctionType(code, globals())


class Operation:
    def __init__(self, node: Node, position: int) -> None:
        self.node, self.position = node, position
        self.inputs = node.all_input_nodes
        target = node.target
        is_op = isinstance(target, str | torch_internals.OpOverload)
        self.name = str(target) if is_op else getattr(target, "__name__", str(target))
        self.line = _line_of(node)
        examples = tensors_in(node.meta.get("example_value"))
        self.obstacle = _obstacle(node, self.name, examples)
        self.expected = [] if self.obstacle else list(map(_expected, examples))
        self._function = _function_of(node)
        self._call = _call_at(*self.line) if self.line else _call

    def warn(self, message: str) -> None:
        if self.line:
            warnings.warn_explicit(message, UserWarning, *self.line)
        else:
            warn_user(message)

    def where(self) -> str:
        line: str = self._call(user_line, [], {})
        return line

    def run(self, values: Mapping[Node, Any]) -> Any:
        args, kwargs = map_arg((self.node.args, self.node.kwargs), values.__getitem__)
        return self._call(self._function, args, kwargs)


def _function_of(node: Node) -> Callable[..., Any]:
    target = node.target
    if node.op == "call_method":
        return lambda owner, *args, **kwargs: getattr(owner, target)(*args, **kwargs)
    function: Callable[..., Any] = (
        node.graph.owning_module.get_submodule(target)
        if node.op == "call_module"
        else SUBSTITUTES.get(target, target)
    )
    return function


def _line_of(node: Node) -> tuple[str, int] | None:
    frames = reversed(_FRAME.findall(node.meta.get("stack_trace") or ""))
    return next(((file, int(line)) for file, line in frames if not file.startswith(_TORCH)), None)


def _expected(example: torch.Tensor) -> Expected:
    shape: list[Any] = [torch_internals.hint(n) for n in example.shape]
    strides: list[Any] = [torch_internals.hint(n) for n in example.stride()]
    return Expected(example.dtype, None if None in shape + strides else order_of(shape, strides))


def _obstacle(node: Node, name: str, results: list[torch.Tensor]) -> Obstacle | None:
    """Return what is known to stand in the way, before any capture."""
    operands = [y for x in node.all_input_nodes for y in tensors_in(x.meta.get("example_value"))]
    for tensor in (*operands, *results):
        if kind := torch_internals.unusual_kind(tensor):
            return Obstacle("only plain tensors on the CPU reach its kernels", f"{kind} tensors")
    if node.op == "call_module":
        return Obstacle("Dynamo did not look into the module")
    if node.meta.get("unbacked_bindings"):
        return Obstacle("Python or a shape depends on its data")
    if name == HOOK:
        return Obstacle()
    is_switch = not node.all_input_nodes and "example_value" not in node.meta
    if is_switch and node.target not in torch_internals.TRACEABLE_SWITCHES:
        return Obstacle()
    return Obstacle() if _changes_metadata(name) else None


@functools.cache
def _changes_metadata(name: str) -> bool:
    name = name.removeprefix("aten.").partition(".")[0]
    if not name.endswith("_") or name.endswith("__") or not hasattr(torch.ops.aten, name):
        return False
    packet = getattr(torch.ops.aten, name)
    tags = [tag for overload in packet.overloads() for tag in getattr(packet, overload).tags]
    return name == "requires_grad_" or torch.Tag.inplace_view in tags
