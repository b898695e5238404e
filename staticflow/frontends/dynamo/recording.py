"""Runs operations on stand-ins for their inputs, which appends them to the default Program."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch.fx import Node

from staticflow._engine.program import Variable
from staticflow.frontends.aten import torch_internals
from staticflow.frontends.aten.aliasing import Memory
from staticflow.frontends.aten.calls import Call, name_of
from staticflow.frontends.aten.complex_numbers import ComplexNumbers
from staticflow.frontends.aten.functions import tracing
from staticflow.frontends.aten.tensors import Traced, dtype_of, untraced
from staticflow.frontends.aten.torch_internals import pytree
from staticflow.frontends.aten.tracer import Proceed, Tracer, Unsupported
from staticflow.frontends.dynamo.layouts import Layout, Stream, as_real, declare_feed
from staticflow.frontends.dynamo.operations import Expected, Obstacle, Operation, Values, tensors_in
from staticflow.tensor.creation import converted

_PLAIN = int | float | str | torch.dtype | torch.device | torch.fx.GraphModule | None


def is_plain(value: object) -> bool:
    """Whether a Program may be made for this very value, and a call may return it again."""
    return all(map(is_plain, value)) if isinstance(value, tuple) else isinstance(value, _PLAIN)


class Declined(Exception):
    """An operation has to run in PyTorch."""

    def __init__(self, operation: Operation, obstacle: Obstacle) -> None:
        self.operation, self.obstacle = operation, obstacle


class Recorder:
    def __init__(self, operations: Sequence[Operation]) -> None:
        self.operations = {x.node: x for x in operations}
        self.tracer = Tracer(lambda _: (-1, -1))
        self.values: Values = {}
        self.feeds: list[Stream] = []
        self.inputs: list[tuple[torch.Tensor, Variable]] = []
        """The stand-in for each feed, and its value at the start."""
        self.holders: dict[int, Node] = {}
        """By a tensor's id, the first node that has it as its value."""
        self.grad_modes: dict[Node, bool] = {}
        self.records = self.ends_with_grad = False

    def memory_of(self, tensor: torch.Tensor) -> Memory:
        return self.tracer.alias_of(tensor).memory

    def _stand_in(self, layout: Layout, x: Variable) -> torch.Tensor:
        return self.tracer.stand_in(_model(layout), x)

    def declare(self, inputs: Values) -> None:
        complex_inputs = []
        for node, value in inputs.items():
            self.values[node] = value
            if isinstance(value, torch.Tensor):
                if obstacle := unfit(real := as_real(value)):
                    raise Declined(self._reader_of(node), obstacle)
                feed, x = declare_feed(Layout.of(real))
                x.stop_gradient = not value.requires_grad
                self.feeds.append(feed)
                self.values[node] = stand_in = self._stand_in(Layout.of(real), x)
                self.memory_of(stand_in).outlasts_the_call = True
                self.inputs.append((stand_in, x))
                if value.is_complex():
                    self.values[node] = Traced.like(_model(Layout.of(value)))
                    complex_inputs.append((self.values[node], stand_in))
                self.holders[id(self.values[node])] = node
            elif not is_plain(value):
                reader = self._reader_of(node)
                computes = reader.expected and reader.node.target is not operator.getitem
                reason = f"it reads a {type(value).__name__} that PyTorch has made"
                raise Declined(reader, Obstacle(reason if computes else ""))
        self.tracer.add_layer(ComplexNumbers(self.tracer, complex_inputs))
        self.tracer.add_layer(self._refuse_sparse_gradients)

    def _refuse_sparse_gradients(self, call: Call, proceed: Proceed) -> Any:
        is_sparse = name_of(call.op) == "embedding" and call.named()["sparse"]
        if is_sparse and torch.is_grad_enabled() and self._has_gradient(call.args[0]):
            raise NotImplementedError("its gradient is to be sparse")
        return proceed(call)

    def _reader_of(self, node: Node) -> Operation:
        return next(x for x in self.operations.values() if node in x.inputs)

    def trace(self) -> None:
        starts_with_grad = torch.is_grad_enabled()
        with tracing(self.tracer), _autocasts_closed() as entered:
            torch.set_grad_enabled(starts_with_grad)
            for node, operation in self.operations.items():
                self.grad_modes[node] = torch.is_grad_enabled()
                try:
                    try:
                        result = operation.run(self.values)
                    finally:
                        self.tracer.check_support()
                except Exception as error:  # If the call itself is wrong, PyTorch will say so.
                    raise Declined(operation, Obstacle(_reason(error))) from None
                if node.target is torch_internals.enter_autocast:
                    entered[node] = result
                elif node.target is torch_internals.exit_autocast:
                    del entered[node.args[0]]
                with untraced():
                    operands = self.operand_memories(operation)
                    result = self.values[node] = self._as_in_eager(operation, result, operands)
                    if self.grad_modes[node] and self._loses_gradient(operation):
                        raise Declined(operation, Obstacle())
                self.holders.setdefault(id(result), node)
                self.records |= self.grad_modes[node] and bool(operands)
            if entered:
                raise Declined(self.operations[next(iter(entered))], Obstacle())
            self.ends_with_grad = torch.is_grad_enabled()

    def _as_in_eager(self, operation: Operation, result: Any, operands: set[Memory]) -> Any:
        """Give new tensors the dtypes and strides of the CPU's kernels, which views go by."""
        tensors = tensors_in(result)
        if len(tensors) != len(operation.expected):
            return result
        expectations = iter(operation.expected)

        def conformed(tensor: torch.Tensor) -> torch.Tensor:
            expected: Expected = next(expectations)
            is_new = self.memory_of(tensor) not in operands
            if not is_new or self.tracer.is_constant(tensor) or tensor.is_complex():
                return tensor
            given = Layout.of(tensor)
            layout = replace(given, dtype=expected.dtype).dense(expected.order)
            if layout == given:
                return tensor
            x = converted(self.tracer.read(tensor), dtype_of(layout.dtype))
            return self._stand_in(layout, x)

        if isinstance(result, torch.Tensor):
            return conformed(result)
        return pytree.tree_map_only(torch.Tensor, conformed, result) if tensors else result

    def _loses_gradient(self, operation: Operation) -> bool:
        """The rules give constants for much that is done to empty tensors, which is no work."""
        results = tensors_in(self.values[operation.node])
        operands = [y for x in operation.inputs for y in tensors_in(self.values[x])]
        if all(x.numel() for x in (*operands, *results)):
            return False
        has_gradient = [any(map(self._has_gradient, each)) for each in (operands, results)]
        return has_gradient == [True, False]

    def _has_gradient(self, tensor: torch.Tensor) -> bool:
        tracer = self.tracer
        return not (tracer.is_constant(tensor) or tracer.alias_of(tensor).read().stop_gradient)

    def operand_memories(self, operation: Operation) -> set[Memory]:
        return {self.memory_of(y) for x in operation.inputs for y in tensors_in(self.values[x])}


@contextmanager
def _autocasts_closed() -> Iterator[Values]:
    """Leave the autocast regions that are still entered at the end."""
    entered: Values = {}
    try:
        yield entered
    finally:
        for region in reversed(entered.values()):
            torch_internals.exit_autocast(region)


def _model(layout: Layout) -> torch.Tensor:
    return torch.empty_strided(layout.shape, layout.strides, dtype=layout.dtype, device="meta")


def unfit(value: torch.Tensor) -> Obstacle | None:
    """Say why a tensor can be no feed or fetch."""
    if value.is_complex() or value.dtype == torch.uint16:
        return Obstacle(f"a tensor of {value.dtype} cannot enter or leave a Program")
    try:
        dtype_of(value.dtype)
    except NotImplementedError as error:
        return Obstacle(str(error))
    return None


def _reason(error: Exception) -> str:
    if not isinstance(error, Unsupported):
        return str(error)
    refusals = [line.strip().rpartition(" at ")[0] for line in str(error).splitlines()[1:]]
    return f"there is no rule for {', '.join(refusals)}"
