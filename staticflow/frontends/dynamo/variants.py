"""Runs a captured Program on PyTorch's tensors, as one node of autograd's graph."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch

from staticflow._engine.graph import Array, TensorType
from staticflow._engine.program import Program
from staticflow._engine.runtime.recycling import shared_recycler
from staticflow._engine.runtime.split_step import SplitSteps
from staticflow.frontends.aten import torch_internals
from staticflow.frontends.aten.torch_internals import pytree
from staticflow.frontends.dynamo.capturing import Capture, Result, View
from staticflow.frontends.dynamo.layouts import Layout, array_at
from staticflow.frontends.dynamo.operations import Values

Tensors = Sequence[torch.Tensor]


class Variant:
    """A segment, compiled for one signature."""

    def __init__(self, program: Program, captured: Capture, steps: SplitSteps) -> None:
        fetches = [*captured.results, *(x.fetch for x in captured.gradients.values())]
        self.step = step = steps.step_for(program, [x.name for x in fetches])
        self._captured, self._recycler = captured, shared_recycler()
        self._read, self._read_late = (
            [i for i, x in enumerate(captured.feeds) if each and x.name in each.streams]
            for each in (step.forward, step.backward)
        )
        self._is_random = any(x and x.is_random for x in (step.forward, step.backward))

    def writes_shared_memory(self, inputs: Tensors) -> bool:
        """Whether an input that it changes overlaps another, which capture took to be apart."""
        if not (written := list(self._captured.writes)):
            return False
        starts = np.array([x.const_data_ptr() for x in inputs])
        ends = starts + self._extents
        begun = np.searchsorted(np.sort(starts), ends[written], "left")
        ended = np.searchsorted(np.sort(ends), starts[written], "right")
        return bool((begun - ended > 1).any())

    @cached_property
    def _extents(self) -> Array:
        return np.array([x.layout.extent for x in self._captured.feeds])

    def run(self, inputs: Tensors, values: Values) -> None:
        """Add the segment's outputs to `values`, and leave the inputs and grad mode as it does."""
        captured = self._captured
        if captured.seeds:
            torch.set_grad_enabled(True)
            results = _Node.apply(self, *inputs)
        else:
            torch.set_grad_enabled(False)
            results = self.forward(self.laid_out(inputs), self.lend_kept(), self.draw_key())
        for position, index in captured.writes.items():
            torch.set_grad_enabled(captured.records and not _is_trained(inputs[position]))
            inputs[position].copy_(results[index])

        def found(source: Any) -> Any:
            if isinstance(source, Result):
                return results[source.index]
            return values[source] if isinstance(source, torch.fx.Node) else source

        for node, source in captured.outputs.items():
            if isinstance(source, View):
                torch.set_grad_enabled(source.has_grad)
                values[node] = source.operation.run(values)
            else:
                is_nested = isinstance(source, tuple | list)
                values[node] = pytree.tree_map(found, source) if is_nested else found(source)
        torch.set_grad_enabled(captured.ends_with_grad)

    def laid_out(self, inputs: Tensors) -> list[torch.Tensor]:
        feeds = self._captured.feeds
        return [x.layout.holding(y, self._recycler) for x, y in zip(feeds, inputs, strict=True)]

    def lend_kept(self) -> Array:
        return self._recycler.lend(max(self.step.kept_bytes, 1), is_brief=not self._captured.seeds)

    def draw_key(self) -> int:
        """It comes from PyTorch's generator, so `torch.manual_seed` decides it."""
        return int(torch.randint(2**62, (), device="cpu")) if self._is_random else 0

    def forward(self, inputs: Tensors, kept: Array, key: int) -> list[torch.Tensor]:
        feeds, fetches = self._captured.feeds, self._captured.results
        results = [x.layout.empty(self._recycler) for x in fetches]
        if self.step.forward:
            arrays = {feeds[i].name: feeds[i].array_over(inputs[i]) for i in self._read}
            arrays.update((x.name, x.array_over(y)) for x, y in zip(fetches, results, strict=True))
            self.step.forward.run(arrays, kept, key)
        return results

    def saved(self, inputs: Tensors) -> list[torch.Tensor]:
        """Return what the backward pass reads. An input that is about to change is copied."""
        feeds, writes = self._captured.feeds, self._captured.writes
        return [
            feeds[i].layout.copy_of(inputs[i], self._recycler) if i in writes else inputs[i]
            for i in self._read_late
        ]

    def constants(self, results: Tensors) -> list[torch.Tensor]:
        return [x for i, x in enumerate(results) if i not in self._captured.seeds]

    @cached_property
    def _zeros(self) -> Array:
        """The seed of any result that has no gradient. Pages that are only read take no memory."""
        return np.zeros(max(x.type.nbytes for x in self._captured.seeds.values()), np.uint8)

    def backward(
        self, saved: Tensors, grads: Sequence[torch.Tensor | None], kept: torch.Tensor, key: int
    ) -> list[torch.Tensor | None]:
        captured, step, given = self._captured, self.step, 0
        bound = [(captured.feeds[i], x) for i, x in zip(self._read_late, saved, strict=True)]
        arrays = {}
        for i, seed in captured.seeds.items():
            if (grad := grads[i]) is None or torch_internals.is_zero_tensor(grad):
                arrays[seed.name] = np.ndarray(*seed.type, self._zeros)
            else:
                bound.append((seed, grad.to_dense()))
            given |= (grad is not None) << i
        bound = [(x, x.layout.holding(tensor, self._recycler)) for x, tensor in bound]
        found: list[torch.Tensor | None] = [None] * len(captured.feeds)
        for position, (fetch, seeds) in captured.gradients.items():
            bound.append((fetch, fetch.layout.empty(self._recycler)))
            found[position] = bound[-1][1] if seeds & given else None
        arrays.update((stream.name, stream.array_over(tensor)) for stream, tensor in bound)
        if torch_internals.retains_graph():
            kept = Layout.of(kept).copy_of(kept, self._recycler)
        assert step.backward
        step.backward.run(arrays, array_at(kept, TensorType((len(kept),), np.dtype("uint8"))), key)
        return found


def _is_trained(x: torch.Tensor) -> bool:
    """Autograd lets no write to such a tensor be recorded."""
    return bool(x.requires_grad and torch_internals.base_of(x).is_leaf)


class _Node(torch.autograd.Function):
    """What lies between the passes is one saved tensor, so autograd decides how long it lives."""

    @staticmethod
    def forward(context: Any, variant: Variant, *given: torch.Tensor) -> tuple[torch.Tensor, ...]:
        inputs, kept = variant.laid_out(given), variant.lend_kept()
        context.variant, context.key = variant, variant.draw_key()
        results = variant.forward(inputs, kept, context.key)
        context.save_for_backward(torch.frombuffer(kept, dtype=torch.uint8), *variant.saved(inputs))
        context.mark_non_differentiable(*variant.constants(results))
        context.set_materialize_grads(False)
        return tuple(results)

    @staticmethod
    @torch.compiler.disable
    def backward(context: Any, *grads: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise NotImplementedError(
                "the staticflow back end has no second derivatives, which create_graph=True asks "
                "for; call the model uncompiled for this gradient"
            )
        kept, *saved = context.saved_tensors
        return None, *context.variant.backward(saved, grads, kept, context.key)
