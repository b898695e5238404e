"""Runs a graph as segments on the engine, with PyTorch between them where capture declines."""

from __future__ import annotations

import operator
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Hashable, Sequence
from typing import Any

import torch
from torch.fx import Node
from torch.fx.node import map_arg

from staticflow._engine.locks import ForkSafeLock
from staticflow._engine.runtime.executables import MAX_SHAPES
from staticflow._engine.runtime.split_step import SplitSteps
from staticflow._engine.strategy.numerics import Rewrites
from staticflow.frontends.aten import torch_internals
from staticflow.frontends.dynamo.capturing import capture
from staticflow.frontends.dynamo.fallback import Announcer
from staticflow.frontends.dynamo.floats import with_floats_as_tensors
from staticflow.frontends.dynamo.layouts import as_real
from staticflow.frontends.dynamo.operations import HOOK, Obstacle, Operation, Values
from staticflow.frontends.dynamo.recording import Declined, is_plain
from staticflow.frontends.dynamo.variants import Variant

MAX_CONSTANT_BYTES = 256 << 20
"""Of the masks and positions that a segment keeps for its earlier shapes."""


class CompiledGraph:
    def __init__(self, module: torch.fx.GraphModule, rewrites: Rewrites, announcer: Announcer):
        self.rewrites, self.announcer = rewrites, announcer
        self._floats = with_floats_as_tensors(module.graph)
        nodes = list(module.graph.nodes)
        self._module, self._returned = module, nodes[-1].args[0]
        self._arguments = [x for x in nodes if x.op == "placeholder"]
        self._attributes = [x for x in nodes if x.op == "get_attr"]
        calls = [x for x in nodes if x.op.startswith("call_") and x not in self._floats]
        operations = [Operation(node, position) for position, node in enumerate(calls)]
        self.last_reads = {x: each.position for each in operations for x in each.inputs}
        self.last_reads.update(dict.fromkeys(nodes[-1].all_input_nodes, len(operations)))
        self._steps = self._divided(operations)

    def _divided(self, operations: Sequence[Operation]) -> list[Step]:
        for operation in operations:
            if torch_internals.is_transform(operation.node.target):
                obstacle = Obstacle("the graph transforms its functions", "torch.func")
                return [InPyTorch(self, [x], obstacle) for x in operations]
        steps: list[Step] = []
        start, ends = 0, _seen_by_hooks(operations)
        for at, operation in enumerate(operations):
            if operation.obstacle:
                steps += segments_of(self, operations[start:at])
                steps.append(InPyTorch(self, [operation], operation.obstacle))
                start = at + 1
            elif operation.node in ends:
                steps += segments_of(self, operations[start : at + 1])
                start = at + 1
        return steps + segments_of(self, operations[start:])

    def run(self, *arguments: Any) -> Any:
        values = dict(zip(self._arguments, arguments, strict=True))
        values.update((x, operator.attrgetter(x.target)(self._module)) for x in self._attributes)
        values.update((x, values[x.args[0]].item()) for x in self._floats)
        pending, had_grad = self._steps[::-1], torch.is_grad_enabled()
        try:
            while pending:
                pending += pending.pop().run(values)[::-1]
        except BaseException:
            torch.set_grad_enabled(had_grad)
            raise
        return tuple(map_arg(self._returned, values.__getitem__))


class Step(ABC):
    """Consecutive operations."""

    def __init__(self, graph: CompiledGraph, operations: Sequence[Operation]) -> None:
        self._graph, self._operations = graph, operations
        own, end = {x.node for x in operations}, operations[-1].position
        self._inputs = list({x: None for each in operations for x in each.inputs if x not in own})
        self._outputs = [x.node for x in operations if graph.last_reads.get(x.node, 0) > end]
        self._spent = [x for x in self._inputs if graph.last_reads[x] <= end]

    @abstractmethod
    def run(self, values: Values) -> list[Step]:
        """Put the outputs in the place of the spent inputs, or return other steps that do."""


class InPyTorch(Step):
    def __init__(self, graph: CompiledGraph, operations: Sequence[Operation], why: Obstacle):
        super().__init__(graph, operations)
        self._obstacle = why

    def run(self, values: Values) -> list[Step]:
        if self._obstacle.reason:
            self._graph.announcer.announce(self._operations[0], *self._obstacle)
        for operation in self._operations:
            values[operation.node] = operation.run(values)
        for node in self._spent:
            del values[node]
        return []


class Segment(Step):
    def __init__(self, graph: CompiledGraph, operations: Sequence[Operation]) -> None:
        super().__init__(graph, operations)
        self._variants: OrderedDict[Hashable, Variant] = OrderedDict()
        self._steps = SplitSteps(graph.rewrites)
        self._parts: list[Step] = []
        """What takes its place, once capture has declined one of its operations."""
        self._lock = ForkSafeLock()

    def run(self, values: Values) -> list[Step]:
        if self._parts:
            return self._parts
        if torch_internals.is_transforming():
            return self._in_pytorch("it is called inside of a transform", "torch.func")
        inputs = [values[x] for x in self._inputs]
        try:
            variant = self._variant_for(inputs)
        except Declined as declined:
            self._parts = self._around(declined.operation, declined.obstacle)
            self._variants.clear()
            return self._parts
        tensors = [as_real(x) for x in inputs if isinstance(x, torch.Tensor)]
        if variant.writes_shared_memory(tensors):
            return self._in_pytorch("it changes an input that overlaps another", "a whole graph")
        variant.run(tensors, values)
        for node in self._spent:
            del values[node]
        return []

    def _in_pytorch(self, reason: str, subject: str) -> list[Step]:
        return [InPyTorch(self._graph, self._operations, Obstacle(reason, subject))]

    def _around(self, operation: Operation, obstacle: Obstacle) -> list[Step]:
        graph, at = self._graph, operation.position - self._operations[0].position
        before, after = (
            segments_of(graph, x) for x in (self._operations[:at], self._operations[at + 1 :])
        )
        return [*before, InPyTorch(graph, [operation], obstacle), *after]

    def _variant_for(self, inputs: Sequence[Any]) -> Variant:
        signature = torch.is_grad_enabled(), *map(_signature_of, inputs)
        with self._lock:
            variant = self._variants.get(signature)
            if variant and not variant.step.is_worth_specializing:
                self._variants.move_to_end(signature)
                return variant
        given = dict(zip(self._inputs, inputs, strict=True))
        variant = Variant(*capture(self._operations, given, self._outputs), self._steps)
        with self._lock:
            self._variants.pop(signature, None)
            self._variants[signature] = variant
            held = sum(x.step.constant_bytes for x in self._variants.values() if x is not variant)
            while len(self._variants) > MAX_SHAPES or held > MAX_CONSTANT_BYTES:
                held -= self._variants.popitem(last=False)[1].step.constant_bytes
        return variant


def segments_of(graph: CompiledGraph, operations: Sequence[Operation]) -> list[Step]:
    return [Segment(graph, operations)] if operations else []


def _seen_by_hooks(operations: Sequence[Operation]) -> set[Node]:
    """Return what makes or reads a tensor before it gets a hook, which must see every gradient."""
    hooked = [x.node.args[0] for x in operations if x.name == HOOK]
    return {x for node in hooked for x in (node, *node.users)}


def _signature_of(value: Any) -> Hashable:
    """Dynamo's guards see to the rest, such as autocast."""
    if isinstance(value, torch.Tensor):
        return value.shape, value.stride(), value.dtype, value.requires_grad
    if isinstance(value, float):
        return value.hex()  # NaN equals itself, and 0 has a sign.
    return (type(value).__name__, value) if is_plain(value) else None
