"""Traces some operations, for one signature of their inputs, into a Program with its gradients."""

from __future__ import annotations

import operator
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from staticflow._engine.garbage import collector_paused
from staticflow._engine.program import Program, Role, Variable, gradients, names, program_guard
from staticflow._engine.program.labels import role_guard
from staticflow.frontends.aten import marks, torch_internals
from staticflow.frontends.aten.aliasing import Memory
from staticflow.frontends.aten.calls import Call, name_of
from staticflow.frontends.aten.complex_numbers import ComplexNumbers
from staticflow.frontends.aten.functions import tracing
from staticflow.frontends.aten.tensors import Traced, dtype_of, untraced
from staticflow.frontends.aten.torch_internals import pytree
from staticflow.frontends.aten.tracer import Proceed, Tracer, Unsupported
from staticflow.frontends.dynamo.layouts import Layout, Stream, as_real, declare_feed, declare_fetch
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


@dataclass(frozen=True)
class Result:
    """Stands for the tensor of a fetch."""

    index: int


@dataclass(frozen=True)
class View:
    """PyTorch takes it after the run, so that it shares memory just as in eager mode."""

    operation: Operation
    has_grad: bool


class Gradient(NamedTuple):
    fetch: Stream
    seeds: int
    """A bit for each result that depends on the input."""


@dataclass
class Capture:
    """Inputs are numbered among the tensors that come in."""

    program: Program = field(default_factory=Program)
    feeds: list[Stream] = field(default_factory=list)
    results: list[Stream] = field(default_factory=list)
    seeds: dict[int, Stream] = field(default_factory=dict)
    """For each result that has a gradient."""
    gradients: dict[int, Gradient] = field(default_factory=dict)
    """By input."""
    writes: dict[int, int] = field(default_factory=dict)
    """The result that each changed input takes as its new value."""
    outputs: Values = field(default_factory=dict)
    """In order: a View, a Result, a Node with the same tensor, a plain value, or several such."""
    records: bool = False
    """Whether autograd would see any of its work."""
    ends_with_grad: bool = False


def capture(operations: Sequence[Operation], inputs: Values, wanted: Sequence[Node]) -> Capture:
    """Raise Declined at the first operation that cannot be part of a Program."""
    captured = Capture()
    with (
        torch_internals.compile_lock(),  # The default Program and capture's switches are global.
        program_guard(captured.program, Program()),
        names.guard(),
        marks.collecting(),
        collector_paused(),
    ):
        recorder = _Recorder(captured, operations)
        with torch_internals.without_functions():
            recorder.declare(inputs)
        recorder.trace()
        with torch_internals.without_functions():
            recorder.export(wanted)
            recorder.differentiate()
    return captured


class _Recorder:
    def __init__(self, captured: Capture, operations: Sequence[Operation]) -> None:
        self._captured, self._operations = captured, {x.node: x for x in operations}
        self._tracer = Tracer(lambda _: (-1, -1))
        self._values: Values = {}
        self._inputs: list[tuple[torch.Tensor, Variable]] = []
        self._grad_modes: dict[Node, bool] = {}
        self._fetched: list[Variable] = []
        self._holders: dict[int, Node] = {}
        """By a tensor's id, the first node that has it as its value."""
        self._results: dict[int, Result] = {}

    def _memory_of(self, tensor: torch.Tensor) -> Memory:
        return self._tracer.alias_of(tensor).memory

    def _stand_in(self, layout: Layout, x: Variable) -> torch.Tensor:
        return self._tracer.stand_in(_model(layout), x)

    def declare(self, inputs: Values) -> None:
        complex_inputs = []
        for node, value in inputs.items():
            self._values[node] = value
            if isinstance(value, torch.Tensor):
                if obstacle := _unfit(real := as_real(value)):
                    raise Declined(self._reader_of(node), obstacle)
                feed, x = declare_feed(Layout.of(real))
                x.stop_gradient = not value.requires_grad
                self._captured.feeds.append(feed)
                self._values[node] = stand_in = self._stand_in(Layout.of(real), x)
                self._memory_of(stand_in).outlasts_the_call = True
                self._inputs.append((stand_in, x))
                if value.is_complex():
                    self._values[node] = Traced.like(_model(Layout.of(value)))
                    complex_inputs.append((self._values[node], stand_in))
                self._holders[id(self._values[node])] = node
            elif not is_plain(value):
                reader = self._reader_of(node)
                computes = reader.expected and reader.node.target is not operator.getitem
                reason = f"it reads a {type(value).__name__} that PyTorch has made"
                raise Declined(reader, Obstacle(reason if computes else ""))
        self._tracer.add_layer(ComplexNumbers(self._tracer, complex_inputs))
        self._tracer.add_layer(self._refuse_sparse_gradients)

    def _refuse_sparse_gradients(self, call: Call, proceed: Proceed) -> Any:
        is_sparse = name_of(call.op) == "embedding" and call.named()["sparse"]
        if is_sparse and torch.is_grad_enabled() and self._has_gradient(call.args[0]):
            raise NotImplementedError("its gradient is to be sparse")
        return proceed(call)

    def _reader_of(self, node: Node) -> Operation:
        return next(x for x in self._operations.values() if node in x.inputs)

    def trace(self) -> None:
        starts_with_grad = torch.is_grad_enabled()
        with tracing(self._tracer), _autocasts_closed() as entered:
            torch.set_grad_enabled(starts_with_grad)
            for node, operation in self._operations.items():
                self._grad_modes[node] = torch.is_grad_enabled()
                try:
                    try:
                        result = operation.run(self._values)
                    finally:
                        self._tracer.check_support()
                except Exception as error:  # If the call itself is wrong, PyTorch will say so.
                    raise Declined(operation, Obstacle(_reason(error))) from None
                if node.target is torch_internals.enter_autocast:
                    entered[node] = result
                elif node.target is torch_internals.exit_autocast:
                    del entered[node.args[0]]
                with untraced():
                    operands = self._operand_memories(operation)
                    result = self._values[node] = self._as_in_eager(operation, result, operands)
                    if self._grad_modes[node] and self._loses_gradient(operation):
                        raise Declined(operation, Obstacle())
                self._holders.setdefault(id(result), node)
                self._captured.records |= self._grad_modes[node] and bool(operands)
            if entered:
                raise Declined(self._operations[next(iter(entered))], Obstacle())
            self._captured.ends_with_grad = torch.is_grad_enabled()

    def _as_in_eager(self, operation: Operation, result: Any, operands: set[Memory]) -> Any:
        """Give new tensors the dtypes and strides of the CPU's kernels, which views go by."""
        tensors = tensors_in(result)
        if len(tensors) != len(operation.expected):
            return result
        expectations = iter(operation.expected)

        def conformed(tensor: torch.Tensor) -> torch.Tensor:
            expected: Expected = next(expectations)
            is_new = self._memory_of(tensor) not in operands
            if not is_new or self._tracer.is_constant(tensor) or tensor.is_complex():
                return tensor
            given = Layout.of(tensor)
            layout = replace(given, dtype=expected.dtype).dense(expected.order)
            if layout == given:
                return tensor
            x = converted(self._tracer.read(tensor), dtype_of(layout.dtype))
            return self._stand_in(layout, x)

        if isinstance(result, torch.Tensor):
            return conformed(result)
        return pytree.tree_map_only(torch.Tensor, conformed, result) if tensors else result

    def _loses_gradient(self, operation: Operation) -> bool:
        """The rules give constants for much that is done to empty tensors, which is no work."""
        results = tensors_in(self._values[operation.node])
        operands = [y for x in operation.inputs for y in tensors_in(self._values[x])]
        if all(x.numel() for x in (*operands, *results)):
            return False
        has_gradient = [any(map(self._has_gradient, each)) for each in (operands, results)]
        return has_gradient == [True, False]

    def _has_gradient(self, tensor: torch.Tensor) -> bool:
        tracer = self._tracer
        return not (tracer.is_constant(tensor) or tracer.alias_of(tensor).read().stop_gradient)

    def _operand_memories(self, operation: Operation) -> set[Memory]:
        return {self._memory_of(y) for x in operation.inputs for y in tensors_in(self._values[x])}

    def export(self, wanted: Sequence[Node]) -> None:
        """Fetch the new values of changed inputs, and the `wanted` or what they are views of."""
        captured = self._captured
        for position, (tensor, x) in enumerate(self._inputs):
            if self._memory_of(tensor).variable is not x:
                captured.writes[position] = self._fetch(tensor).index
        leaving = [x for node in wanted for x in tensors_in(self._values[node])]
        distinct = {id(x): x for x in (*leaving, *(x for x, _ in self._inputs))}
        sharers = Counter(map(self._memory_of, distinct.values()))

        needed, outputs = set(wanted), {}
        for node, operation in reversed(self._operations.items()):
            value = self._values[node]
            if node not in needed:
                continue
            if isinstance(value, torch.Tensor) and self._holders[id(value)] is not node:
                outputs[node] = self._holders[id(value)]
                needed.add(outputs[node])
            elif self._is_view_to_take(operation, sharers):
                outputs[node] = View(operation, self._grad_modes[node])
                needed.update(operation.inputs)
            else:
                outputs[node] = pytree.tree_map(partial(self._exported, operation), value)
        captured.outputs = dict(reversed(outputs.items()))

    def _is_view_to_take(self, operation: Operation, sharers: Counter[Memory]) -> bool:
        """A view that is dense, and the only window on its memory, may as well be a tensor."""
        tensors = tensors_in(self._values[operation.node])
        memories = set(map(self._memory_of, tensors))
        given = {id(self._values[x]) for x in operation.inputs}
        if not memories <= self._operand_memories(operation) or given >= set(map(id, tensors)):
            return False
        layouts = map(Layout.of, tensors)
        return any(sharers[x] > 1 for x in memories) or any(x.dense() != x for x in layouts)

    def _exported(self, operation: Operation, leaf: Any) -> Any:
        if not isinstance(leaf, torch.Tensor):
            if is_plain(leaf):
                return leaf
            raise Declined(operation, Obstacle())
        if obstacle := _unfit(leaf):
            raise Declined(operation, obstacle)
        if id(leaf) not in self._results:
            self._results[id(leaf)] = self._fetch(leaf)
        return self._results[id(leaf)]

    def _fetch(self, tensor: torch.Tensor) -> Result:
        self._fetched.append(self._tracer.read(tensor))
        self._captured.results.append(declare_fetch(self._fetched[-1], Layout.of(tensor)))
        return Result(len(self._fetched) - 1)

    def differentiate(self) -> None:
        captured, block = self._captured, self._captured.program.global_block()
        targets = {i: x for i, x in enumerate(self._fetched) if not x.stop_gradient}
        reached: dict[str, int] = defaultdict(int)
        for i, x in targets.items():
            reached[x.name] |= 1 << i
        for op in reversed(block.ops):
            for output in op.output_arg_names:
                if reached[output] and not block.vars[output].stop_gradient:
                    for name in op.input_arg_names:
                        reached[name] |= reached[output]
        sources = {
            position: x
            for position, (_, x) in enumerate(self._inputs)
            if reached[x.name] and not x.stop_gradient
        }
        if not (sources and captured.records):
            return
        with role_guard(Role.BACKWARD):
            seeds = []
            for i in targets:
                captured.seeds[i], seed = declare_feed(captured.results[i].layout)
                seeds.append(seed)
            found = gradients(list(targets.values()), list(sources.values()), seeds)
            for (position, x), grad in zip(sources.items(), found, strict=True):
                assert grad is not None
                fetch = declare_fetch(grad, captured.feeds[position].layout)
                captured.gradients[position] = Gradient(fetch, reached[x.name])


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


def _unfit(value: torch.Tensor) -> Obstacle | None:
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
