"""Traces some operations, for one signature of their inputs, into a Program with its gradients."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from staticflow._engine.garbage import collector_paused
from staticflow._engine.program import (
    Program,
    Role,
    Variable,
    default_main_program,
    gradients,
    names,
    program_guard,
)
from staticflow._engine.program.labels import role_guard
from staticflow.frontends.aten import marks, torch_internals
from staticflow.frontends.aten.aliasing import Memory
from staticflow.frontends.aten.torch_internals import pytree
from staticflow.frontends.dynamo.layouts import Layout, Stream, declare_feed, declare_fetch
from staticflow.frontends.dynamo.operations import Obstacle, Operation, Values, tensors_in
from staticflow.frontends.dynamo.recording import Declined, Recorder, is_plain, unfit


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
    """How a call uses a Program. Inputs are numbered among the tensors that come in."""

    feeds: list[Stream]
    records: bool
    """Whether autograd would see any of its work."""
    ends_with_grad: bool
    results: list[Stream] = field(default_factory=list)
    seeds: dict[int, Stream] = field(default_factory=dict)
    """For each result that has a gradient."""
    gradients: dict[int, Gradient] = field(default_factory=dict)
    """By input."""
    writes: dict[int, int] = field(default_factory=dict)
    """The result that each changed input takes as its new value."""
    outputs: Values = field(default_factory=dict)
    """In order: a View, a Result, a Node with the same tensor, a plain value, or several such."""


def capture(
    operations: Sequence[Operation], inputs: Values, wanted: Sequence[Node]
) -> tuple[Program, Capture]:
    """Raise Declined at the first operation that cannot be part of a Program."""
    program, recorder = Program(), Recorder(operations)
    with (
        torch_internals.compile_lock(),  # The default Program and capture's switches are global.
        program_guard(program, Program()),
        names.guard(),
        marks.collecting(),
        collector_paused(),
    ):
        with torch_internals.without_functions():
            recorder.declare(inputs)
        recorder.trace()
        captured = Capture(recorder.feeds, recorder.records, recorder.ends_with_grad)
        with torch_internals.without_functions():
            exporter = _Exporter(recorder, captured)
            exporter.export(wanted)
            exporter.differentiate()
    return program, captured


class _Exporter:
    """Declares what leaves the Program."""

    def __init__(self, recorder: Recorder, captured: Capture) -> None:
        self._recorder, self._captured = recorder, captured
        self._fetched: list[Variable] = []
        self._results: dict[int, Result] = {}
        """By the tensor's id."""

    def export(self, wanted: Sequence[Node]) -> None:
        """Fetch the new values of changed inputs, and the `wanted` or what they are views of."""
        captured, recorder = self._captured, self._recorder
        for position, (tensor, x) in enumerate(recorder.inputs):
            if recorder.memory_of(tensor).variable is not x:
                captured.writes[position] = self._fetch(tensor).index
        leaving = [x for node in wanted for x in tensors_in(recorder.values[node])]
        distinct = {id(x): x for x in (*leaving, *(x for x, _ in recorder.inputs))}
        sharers = Counter(map(recorder.memory_of, distinct.values()))

        needed, outputs = set(wanted), {}
        for node, operation in reversed(recorder.operations.items()):
            value = recorder.values[node]
            if node not in needed:
                continue
            if isinstance(value, torch.Tensor) and recorder.holders[id(value)] is not node:
                outputs[node] = recorder.holders[id(value)]
                needed.add(outputs[node])
            elif self._is_view_to_take(operation, sharers):
                outputs[node] = View(operation, recorder.grad_modes[node])
                needed.update(operation.inputs)
            else:
                outputs[node] = pytree.tree_map(partial(self._exported, operation), value)
        captured.outputs = dict(reversed(outputs.items()))

    def _is_view_to_take(self, operation: Operation, sharers: Counter[Memory]) -> bool:
        """A view that is dense, and the only window on its memory, may as well be a tensor."""
        recorder = self._recorder
        tensors = tensors_in(recorder.values[operation.node])
        memories = set(map(recorder.memory_of, tensors))
        given = {id(recorder.values[x]) for x in operation.inputs}
        if not memories <= recorder.operand_memories(operation) or given >= set(map(id, tensors)):
            return False
        layouts = map(Layout.of, tensors)
        return any(sharers[x] > 1 for x in memories) or any(x.dense() != x for x in layouts)

    def _exported(self, operation: Operation, leaf: Any) -> Any:
        if not isinstance(leaf, torch.Tensor):
            if is_plain(leaf):
                return leaf
            raise Declined(operation, Obstacle())
        if obstacle := unfit(leaf):
            raise Declined(operation, obstacle)
        if id(leaf) not in self._results:
            self._results[id(leaf)] = self._fetch(leaf)
        return self._results[id(leaf)]

    def _fetch(self, tensor: torch.Tensor) -> Result:
        self._fetched.append(self._recorder.tracer.read(tensor))
        self._captured.results.append(declare_fetch(self._fetched[-1], Layout.of(tensor)))
        return Result(len(self._fetched) - 1)

    def differentiate(self) -> None:
        captured, block = self._captured, default_main_program().global_block()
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
            for position, (_, x) in enumerate(self._recorder.inputs)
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
