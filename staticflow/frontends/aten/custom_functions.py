"""Autograd functions and `torch.library` ops, whose own backward is a custom op's gradient."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

import torch
from torch.utils.checkpoint import CheckpointFunction

from staticflow._engine.program import Variable
from staticflow._engine.program.transaction import user_line
from staticflow.frontends.aten.calls import Call
from staticflow.frontends.aten.marks import current_block, is_capturing
from staticflow.frontends.aten.tensors import type_of
from staticflow.frontends.aten.torch_internals import LibraryOp, rerouted_apply
from staticflow.frontends.aten.tracer import Tracer
from staticflow.static.custom import custom_op
from staticflow.tensor.creation import converted


class _Context(torch.autograd.function.FunctionCtx):
    def __init__(self, needs_input_grad: tuple[bool, ...]) -> None:
        self.needs_input_grad = needs_input_grad
        self.to_save: tuple[torch.Tensor, ...] = ()
        self.non_differentiable: tuple[torch.Tensor, ...] = ()
        self.dirty_tensors: tuple[torch.Tensor, ...] = ()

    @property
    def saved_tensors(self) -> tuple[torch.Tensor, ...]:
        return self.to_save


def traced_apply(tracer: Tracer) -> tuple[type, str, Any]:
    """Return what to replace for `Function.apply` to be traced. Other threads get PyTorch's."""

    def apply(function: Any, args: tuple[Any, ...]) -> Any:
        if function is CheckpointFunction:  # It only saves memory, which is the strategy's job.
            return args[0](*args[2:])
        return _apply(tracer, function, args)

    return rerouted_apply(apply, is_capturing)


def apply_library_op(tracer: Tracer, op: LibraryOp, call: Call) -> Any:
    """Trace the op's Python body."""
    named = call.named()
    args = tuple(call.positional())
    kwargs = dict(list(named.items())[len(args) :])
    if op.backward is None:
        return op.forward(*args, **kwargs)

    def set_up(context: _Context, inputs: Any, output: Any) -> None:
        keywords = {"keyword_only_inputs": kwargs} if kwargs else {}
        if op.setup_context:
            op.setup_context(ctx=context, inputs=inputs, output=output, **keywords)

    if any(isinstance(x, list | tuple) and any(map(torch.is_tensor, x)) for x in args):
        raise NotImplementedError(
            f"{call.op} ({user_line()}) has a backward of its own and takes a list of tensors"
        )
    function = SimpleNamespace(
        __name__=str(call.op),
        forward=lambda *args: op.forward(*args, **kwargs),
        setup_context=set_up,
        backward=op.backward,
    )
    return _apply(tracer, function, args)


def _apply(tracer: Tracer, function: Any, args: tuple[Any, ...]) -> Any:
    read = {i: tracer.read(x) for i, x in enumerate(args) if isinstance(x, torch.Tensor)}
    operands = {i: x for i, x in read.items() if torch.is_grad_enabled() and not x.stop_gradient}
    context = _Context(tuple(i in operands for i in range(len(args))))
    with torch.no_grad():
        if function.setup_context is torch.autograd.Function.setup_context:
            returned = function.forward(context, *args)
        else:
            function.setup_context(context, args, returned := function.forward(*args))
        results = list(returned) if isinstance(returned, tuple) else [returned]
        values = {i: x.detach() for i, x in enumerate(results) if _has_gradient(x, context)}
    if not operands or not values:
        return returned
    if context.dirty_tensors:
        raise NotImplementedError(f"{function.__name__} changes an input in place; return a copy")

    @tracer.in_gradient()
    def gradient(seeds: list[Variable], *_: object) -> list[Variable | None]:
        given = [torch.zeros_like(x) if isinstance(x, torch.Tensor) else None for x in results]
        for i, seed in zip(values, seeds, strict=True):
            given[i] = tracer.stand_in(results[i], seed)
        found = function.backward(context, *given)
        found = found if isinstance(found, tuple) else (found,)
        return [None if found[i] is None else fitted(found[i], args[i]) for i in operands]

    def fitted(grad: torch.Tensor, x: torch.Tensor) -> Variable:
        return converted(tracer.read(grad.sum_to_size(x.shape)), type_of(x).dtype)

    variables = [tracer.read(x) for x in values.values()]
    with tracer.placed(current_block()):
        joined = custom_op(lambda *_: variables, gradient)(*operands.values())
    for i, variable in zip(values, joined, strict=True):
        results[i] = tracer.stand_in(results[i], variable)
    return tuple(results) if isinstance(returned, tuple) else results[0]


def _has_gradient(x: Any, context: _Context) -> bool:
    is_float = isinstance(x, torch.Tensor) and x.is_floating_point()
    return is_float and all(x is not other for other in context.non_differentiable)
