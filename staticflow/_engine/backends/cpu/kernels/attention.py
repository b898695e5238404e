"""Lowers attention and its gradient, each to one kernel that works through blocks of scores."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import staticflow._engine.graph as g
from staticflow._engine.backends.cpu.kernels.emit.attention import Blocks, Problem, Strides
from staticflow._engine.backends.cpu.kernels.emit.attention_backward import Backward
from staticflow._engine.backends.cpu.kernels.emit.attention_forward import Forward
from staticflow._engine.backends.cpu.kernels.emit.function import KernelFunction
from staticflow._engine.backends.cpu.kernels.standalone import StandaloneKernel
from staticflow._engine.graph import Shape, Value
from staticflow._engine.graph.primitives.random import PERIOD
from staticflow._engine.llvm.builder import Pointer
from staticflow._engine.loops.loop_ops import ceil_div
from staticflow._engine.loops.loops import Loops
from staticflow._engine.loops.views import Dim, Stack, View
from staticflow._engine.sizes import per_shape

WANTED_CHUNKS = 16
"""Chunks into which the gradient's queries are split. The count orders sums, so it is fixed."""


@dataclass(frozen=True)
class AttentionKernel(StandaloneKernel):
    problem: Problem
    results: tuple[Strides, ...]

    @property
    def flops(self) -> int:
        return 2 * self.problem.visible * (self.problem.features + self.problem.values)

    def chunks(self, threads: int) -> int:
        return self.problem.batches * Blocks.of(self.problem).down

    def emit(
        self, frame: KernelFunction, operands: Sequence[Pointer], result: Pointer, chunks: int
    ) -> None:
        Forward(self.problem, frame, operands).emit(result, self.results)

    def __str__(self) -> str:
        problem = self.problem
        return f"attention {problem.batches}x{problem.queries}x{problem.keys} of {problem.features}"


@dataclass(frozen=True)
class GradientKernel(AttentionKernel):
    given: tuple[Strides, ...]
    """The strides of the incoming gradient, and of the forward kernel's results."""
    splits: int

    @property
    def flops(self) -> int:
        return 2 * self.problem.visible * (3 * self.problem.features + 2 * self.problem.values)

    def chunks(self, threads: int) -> int:
        return self.problem.batches * self.splits

    def emit(
        self, frame: KernelFunction, operands: Sequence[Pointer], result: Pointer, chunks: int
    ) -> None:
        given = list(zip(operands, self.given, strict=False))
        Backward(self.problem, frame, operands[3:], self.splits).emit(given, result, self.results)


def lower_attention(loops: Loops, node: Value, operands: Sequence[View]) -> list[View]:
    assert isinstance(node.primitive, g.Attention)
    operands = [loops.distinct_in_memory(x) for x in operands]
    query = operands[0]
    mixed = 1, (*query.shape[:-1], operands[2].shape[-1]), _rows_like(query)
    statistics = 1, (*query.shape[:-1], 2), range(len(query.shape))
    whole, results = loops.allocate_together([mixed, statistics], g.FLOAT32)
    kernel = AttentionKernel(_problem(node.primitive, operands), tuple(map(_placed, results)))
    loops.standalone(kernel, operands, whole)
    return [x.first for x in results]


def lower_attention_gradient(loops: Loops, node: Value, operands: Sequence[View]) -> list[View]:
    """Lower attention's gradient to one kernel, and add up the partial results of its splits.

    Each split of the queries has its own sums for the keys and the values.
    """
    assert isinstance(node.primitive, g.AttentionGradient)
    operands = [loops.distinct_in_memory(x) for x in operands]
    problem, (query, key, value) = _problem(node.primitive.forward, operands[3:]), operands[3:6]
    blocks = Blocks.of(problem)
    splits = _splits(problem.batches, blocks.down)
    parts = [(n, x.shape, _rows_like(x)) for n, x in ((1, query), (splits, key), (splits, value))]
    if node.primitive.gives_scores:  # Transposed, and padded to whole blocks.
        *batch, rows, columns = range(len(query.shape))
        padded = blocks.down * blocks.rows, blocks.across * blocks.columns
        parts.append((1, (*query.shape[:-2], *padded), (*batch, columns, rows)))
    whole, stacks = loops.allocate_together(parts, g.FLOAT32)
    given = tuple(map(_strides, operands[:3]))
    kernel = GradientKernel(problem, tuple(map(_placed, stacks)), given, splits)
    loops.standalone(kernel, operands, whole)
    results = [loops.combine_stack(g.Add(), stack) for stack in stacks]
    scores = [x.restrided((*query.shape[:-1], problem.keys), x.strides) for x in results[3:]]
    return [*results[:3], *scores]


@per_shape
def _splits(batches: int, blocks: int) -> int:
    return min(ceil_div(WANTED_CHUNKS, batches), ceil_div(blocks, 2))


def _rows_like(view: View) -> Shape:
    """Return the view's order of axes, but with the last axis innermost.

    Keeping the layout makes it free to join the heads again.
    """
    last = len(view.shape) - 1
    return (*[axis for axis in view.order if axis != last], last)


def _strides(view: View) -> Strides:
    return Strides(view.access(range(len(view.shape) - 2)).dims, *view.strides[-2:])


def _placed(stack: Stack) -> Strides:
    first, height = stack
    strides = _strides(first)
    return strides._replace(
        batch=(Dim(height, first.type.size), *strides.batch), offset=first.offset
    )


def _problem(attention: g.Attention, operands: Sequence[View]) -> Problem:
    query, key, value, *_ = tensors = operands[: 3 + len(attention.fills)]
    sizes = (
        math.prod(query.shape[:-2]),
        query.shape[-2],
        key.shape[-2],
        key.shape[-1],
        value.shape[-1],
    )
    changes_key = bool(attention.dropout) and math.prod(sizes[:3]) > PERIOD
    return Problem(attention, *sizes, tuple(map(_strides, tensors)), changes_key)
