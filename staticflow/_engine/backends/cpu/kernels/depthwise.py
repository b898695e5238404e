"""Convolutions in which each channel has a filter of its own, and their gradients.

They pass over their images once, a few pixels of a row at a time, and need no padded copy.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import staticflow._engine.graph as g
from staticflow._engine.backends.cpu.kernels.emit.function import KernelFunction
from staticflow._engine.backends.cpu.kernels.emit.tiles import Matrix, pieces
from staticflow._engine.backends.cpu.kernels.standalone import (
    RowKernel,
    StandaloneKernel,
    chunks_of,
)
from staticflow._engine.backends.cpu.kernels.tiling import even_block
from staticflow._engine.graph import FLOAT32, UINT64, Shape, TensorType, Value
from staticflow._engine.graph.primitives.convolution import Conv, FilterGradient, InputGradient
from staticflow._engine.llvm import half
from staticflow._engine.llvm.builder import Index, Pointer, Reg, smaller, unravel
from staticflow._engine.loops.build import Lowering
from staticflow._engine.loops.loop_ops import ceil_div, round_up
from staticflow._engine.loops.loops import MAX_PARTIALS, Loops
from staticflow._engine.loops.views import View

if TYPE_CHECKING:
    from staticflow._engine.backends.cpu.kernels.standalone import Finish


MIN_CHANNELS = 8
MAX_TAPS = 81
MAX_STRIDE = 4
MAX_REACH = 80
"""The longest span of a filter along a row. Each block that meets a border has its own code."""
BLOCK = 8
MIN_CHUNK_SIZE = 1 << 13
CHUNKS_PER_THREAD = 8


class Axis(NamedTuple):
    """Output i reads input (i * stride + tap * dilation + shift) / spacing, if that is whole."""

    inputs: int
    outputs: int
    taps: int = 1
    stride: int = 1
    dilation: int = 1
    shift: int = 0
    spacing: int = 1

    def met(self, output: int) -> Iterator[tuple[int, int]]:
        """Yield each tap with its input, which may lie in the padding."""
        for tap in range(self.taps):
            at, gap = divmod(output * self.stride + tap * self.dilation + self.shift, self.spacing)
            if not gap:
                yield tap, at

    def readers(self, start: int, count: int) -> dict[int, list[tuple[int, int]]]:
        """Return the inputs of some outputs in order, each with its (output, tap) pairs."""
        found: dict[int, list[tuple[int, int]]] = {}
        for i in range(count):
            for tap, at in self.met(start + i):
                found.setdefault(at, []).append((i, tap))
        return dict(sorted(found.items()))

    @property
    def reversed(self) -> Axis:
        return Axis(
            self.outputs, self.inputs, self.taps, 1, -self.dilation, -self.shift, self.stride
        )


class Geometry(NamedTuple):
    batch: int
    down: Axis
    across: Axis
    channels: int

    @property
    def rows(self) -> int:
        return self.batch * self.down.outputs

    @property
    def size(self) -> int:
        return self.rows * self.across.outputs * self.channels

    @property
    def taps(self) -> int:
        return self.down.taps * self.across.taps

    @property
    def flops(self) -> int:
        return 2 * self.size * self.taps // (self.down.spacing * self.across.spacing)

    def __str__(self) -> str:
        sizes = self.batch, self.down.outputs, self.across.outputs, self.channels
        return f"{'x'.join(map(str, sizes))} of {self.down.taps}x{self.across.taps}"


class _Block(NamedTuple):
    """Some output pixels of one row."""

    first: Index
    """The number of the block's first pixel, among all output pixels."""
    size: int
    terms: list[tuple[Pointer | None, list[tuple[int, int]]]]
    """Each input pixel, or None for padding, with the (output, tap) pairs that read it."""
    coming: list[Pointer]
    """Pixels to fetch ahead: those of the next blocks that no earlier row has read."""
    inside: Index
    """How many of the block's pixels lie inside the row."""


def _blocks(
    frame: KernelFunction, geometry: Geometry, images: Pointer, rows_each: int
) -> Iterator[_Block]:
    """Loop over the chunk's rows, and over their blocks."""
    f, (batch, down, across, channels) = frame.function, geometry
    row_size, lanes = across.inputs * channels, frame.target.lanes(FLOAT32)
    zeros = frame.reserve(round_up(row_size, lanes), images.dtype)
    with f.when(frame.memo.load() < 0), f.loop(0, row_size, lanes) as at:
        frame.memo.store(0)
        zeros.at(at).store(f.constant(0, images.dtype).splat(lanes))

    start = frame.chunk * rows_each
    with f.loop(start, smaller(start + rows_each, geometry.rows), nonempty=True) as row:
        image, y = map(f.index, unravel(row, [batch, down.outputs]))
        for residue in range(down.spacing):
            with f.when((y % down.spacing).equals(residue)):
                sources = {}
                for tap, shift in down.met(residue):
                    at = y // down.spacing * down.stride + shift
                    inside = images.at((image * down.inputs + at) * row_size).address
                    chosen = ((at >= 0) & (at < down.inputs)).select(inside, zeros.address)
                    sources[tap] = Matrix(chosen.pointer_to(images.dtype), channels)
                fresh = [tap for tap, _ in sorted(down.met(residue), key=lambda x: -x[1])]
                first = row * across.outputs
                if isinstance(across.outputs, int):
                    yield from _along_row(frame, across, sources, fresh[: down.stride], first)
                else:
                    yield from _along_open_row(frame, across, sources, zeros, first)


def _along_row(
    frame: KernelFunction, across: Axis, rows: dict[int, Matrix], fresh: list[int], first: Index
) -> Iterator[_Block]:
    size = even_block(across.outputs, BLOCK, across.spacing)

    def readers(start: int) -> dict[int, list[tuple[int, int]]]:
        return across.readers(start, min(size, across.outputs - start))

    reach = min(readers(0), default=0), max(readers(0), default=0)

    def kind(start: int) -> int:
        """Blocks that meet no border are all alike."""
        low, high = (at + start * across.stride // across.spacing for at in reach)
        is_inside = low >= 0 and high < across.inputs and start + size <= across.outputs
        return -1 if is_inside else start

    for _, run in itertools.groupby(range(0, across.outputs, size), kind):
        start, *others = run
        with frame.function.loop(0, len(others) + 1) as turn:
            moved = turn * (size * across.stride // across.spacing)
            terms = [
                (
                    row.at(moved + at) if 0 <= at < across.inputs else None,
                    [(i, tap_row * across.taps + tap) for i, tap in pairs],
                )
                for tap_row, row in rows.items()
                for at, pairs in readers(start).items()
            ]
            pixels = range(size * across.stride // across.spacing)
            ahead = moved + max(readers(start), default=0) + len(pixels)
            coming = [rows[tap].at(ahead + i) for tap in fresh for i in pixels]
            count = min(size, across.outputs - start)
            yield _Block(first + turn * size + start, count, terms, coming, count)


def _along_open_row(
    frame: KernelFunction, across: Axis, rows: dict[int, Matrix], zeros: Pointer, first: Index
) -> Iterator[_Block]:
    """Yield the blocks of a row whose length is open.

    Any block may meet a border, so each tests its inputs. The last pixels go in small blocks.
    """
    f, full = frame.function, BLOCK // across.spacing * across.spacing
    whole = across.outputs // full * full
    for begin, end, size in (0, whole, full), (whole, across.outputs, across.spacing):
        with f.loop(begin, end, size) as start:
            moved = f.index(start) // across.spacing * across.stride
            terms: list[tuple[Pointer | None, list[tuple[int, int]]]] = []
            for tap_row, row in rows.items():
                for at, pairs in across.readers(0, size).items():
                    is_inside = (moved + at).cast(UINT64) < f.index(across.inputs).cast(UINT64)
                    pixel = is_inside.select(row.at(moved + at).address, zeros.address)
                    taps = [(i, tap_row * across.taps + tap) for i, tap in pairs]
                    terms.append((pixel.pointer_to(zeros.dtype), taps))
            yield _Block(first + start, size, terms, [], smaller(end - start, size))


def _read(frame: KernelFunction, pixel: Pointer | None, channel: Index, count: int) -> Reg:
    if pixel is None:
        return frame.function.constant(0, FLOAT32).splat(count)
    return half.widen(pixel.at(channel).load(count), frame.target)


@dataclass(frozen=True)
class Depthwise(RowKernel):
    """A depthwise convolution. Its operands are the images, and filters as [tap, channel]."""

    geometry: Geometry

    @property
    def columns(self) -> int:
        return self.geometry.channels

    @property
    def flops(self) -> int:
        return self.geometry.flops

    def chunks(self, threads: int) -> int:
        rows, most = self.geometry.rows, max(self.geometry.size // MIN_CHUNK_SIZE, 1)
        return ceil_div(rows, ceil_div(rows, min(most, CHUNKS_PER_THREAD * threads)))

    def emit(
        self, frame: KernelFunction, operands: Sequence[Pointer], finish: Finish, chunks: int
    ) -> None:
        f, channels = frame.function, self.columns
        filters, pixels = (
            Matrix(operands[1], channels),
            Matrix(frame.reserve(BLOCK * channels, FLOAT32), channels),
        )
        for block in _blocks(
            frame, self.geometry, operands[0], ceil_div(self.geometry.rows, chunks)
        ):
            for at, count in pieces(f, channels, frame.target.lanes(FLOAT32)):
                totals, weights = [_read(frame, None, at, count)] * block.size, dict[int, Reg]()
                for coming in block.coming:
                    coming.at(at).prefetch()
                for pixel, pairs in block.terms:
                    x = _read(frame, pixel, at, count)
                    for i, tap in pairs:
                        weights[tap] = weights.get(tap) or _read(frame, filters.at(tap), at, count)
                        totals[i] = x.fma(weights[tap], totals[i])
                for i, total in enumerate(totals):
                    pixels.at(i, at).store(total)
            with f.loop(0, block.inside) as pixel_number:
                finish(block.first + pixel_number, pixels.at(pixel_number), (0, channels))

    def __str__(self) -> str:
        return f"depthwise {self.geometry}"


@dataclass(frozen=True)
class DepthwiseGradient(StandaloneKernel):
    """The gradient of depthwise filters, as partial sums of shape [chunk, tap, channel].

    Its operands are the images and the outputs' gradient.
    """

    geometry: Geometry

    @property
    def flops(self) -> int:
        return self.geometry.flops

    def chunks(self, threads: int) -> int:
        """Count the chunks. They order the sums, so the thread count must not change them."""
        rows, most = self.geometry.rows, max(self.geometry.size // (8 * MIN_CHUNK_SIZE), 1)
        return ceil_div(rows, ceil_div(rows, min(most, MAX_PARTIALS)))

    def emit(
        self, frame: KernelFunction, operands: Sequence[Pointer], result: Pointer, chunks: int
    ) -> None:
        f, geometry, lanes = frame.function, self.geometry, frame.target.lanes(FLOAT32)
        channels, grads = geometry.channels, Matrix(operands[1], geometry.channels)
        sums = Matrix(result.at(frame.chunk * geometry.taps * channels), channels)
        for at, count in pieces(f, geometry.taps * channels, lanes):
            sums.at(0, at).store(_read(frame, None, at, count))
        for block in _blocks(frame, geometry, operands[0], ceil_div(geometry.rows, chunks)):
            for at, count in pieces(f, channels, lanes):
                given = [
                    _read(frame, grads.at(block.first + i), at, count) for i in range(block.size)
                ]
                for i in range(block.size):
                    grads.at(block.first + 2 * BLOCK + i, at).prefetch()
                totals: dict[int, Reg] = {}
                for coming in block.coming:
                    coming.at(at).prefetch()
                for pixel, pairs in block.terms:
                    x = _read(frame, pixel, at, count)
                    for i, tap in pairs:
                        so_far = totals.get(tap) or sums.at(tap, at).load(count)
                        totals[tap] = x.fma(given[i], so_far)
                        if i == block.size - 1:
                            sums.at(tap, at).store(totals[tap])

    def __str__(self) -> str:
        return f"depthwise gradient {self.geometry}"


def depthwise_lowering(node: Value) -> Lowering | None:
    if not (geometry := _geometry(node)):
        return None

    def convolve(loops: Loops, _: Value, operands: Sequence[View]) -> View:
        images, w = operands
        filters = loops.dense(w.transposed((*range(1, len(w.shape)), 0)))
        result = loops.allocate(TensorType(node.shape, FLOAT32))
        return loops.standalone(Depthwise(geometry), [loops.dense(images), filters], result)

    def correlate(loops: Loops, _: Value, operands: Sequence[View]) -> View:
        kernel, type = DepthwiseGradient(geometry), TensorType(node.shape, FLOAT32)
        stack = loops.allocate_stack(chunks_of(kernel, 1), type, (*range(1, node.ndim), 0))
        loops.standalone(kernel, list(map(loops.dense, operands)), stack.whole)
        return loops.combine_stack(g.Add(), stack)

    return correlate if isinstance(node.primitive, FilterGradient) else convolve


def _geometry(node: Value) -> Geometry | None:
    primitive, shapes = node.primitive, [x.shape for x in (*node.operands, node)]
    if isinstance(primitive, Conv):
        conv, (inputs, filters, outputs) = primitive, shapes
    elif type(primitive) is InputGradient:
        conv, (outputs, filters, inputs) = primitive.conv, shapes
    elif isinstance(primitive, FilterGradient):
        conv, (inputs, outputs, filters) = primitive.conv, shapes
    else:
        return None
    if not (g.wide(node.dtype) == FLOAT32 and _suits(conv, inputs, filters, outputs)):
        return None
    shifts = [-before for before, _ in conv.padding]
    along = inputs[1:-1], outputs[1:-1], filters[2:], conv.strides, conv.dilations, shifts
    down, across = [Axis(1, 1), *map(Axis, *along)][-2:]
    if isinstance(primitive, InputGradient):
        down, across = down.reversed, across.reversed
    return Geometry(inputs[0], down, across, conv.groups)


def _suits(conv: Conv, inputs: Shape, filters: Shape, outputs: Shape) -> bool:
    reach = max(filters[-1] * conv.dilations[-1], *map(abs, conv.padding[-1]))
    return (
        MIN_CHANNELS <= conv.groups == inputs[-1] == outputs[-1]
        and len(conv.strides) <= 2
        and math.prod(filters[2:]) <= MAX_TAPS
        and max(conv.strides) <= MAX_STRIDE
        and reach <= MAX_REACH
        and math.prod(inputs) * math.prod(outputs) > 0
    )
