"""Winograd's convolution. A block of tiles is transformed, multiplied and transformed back at once.

So its transformed inputs and outputs, which are larger than the tensors, never leave the caches.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import staticflow._engine.graph as g
from staticflow._engine.backends.cpu.kernels.emit.function import KernelFunction
from staticflow._engine.backends.cpu.kernels.emit.tiles import (
    Matrix,
    Tile,
    multiply,
    pieces,
    spread_pitch,
    transpose,
)
from staticflow._engine.backends.cpu.kernels.emit.transforms import Square, Transforms
from staticflow._engine.backends.cpu.kernels.standalone import RowKernel, StandaloneKernel
from staticflow._engine.backends.cpu.kernels.tiling import even_block
from staticflow._engine.graph import FLOAT32, Shape, TensorType, Value
from staticflow._engine.graph.primitives.convolution import Padding
from staticflow._engine.llvm import half
from staticflow._engine.llvm.builder import (
    ADDRESS,
    Index,
    Pointer,
    Reg,
    Variable,
    dot,
    smaller,
    unravel,
)
from staticflow._engine.llvm.target import Target
from staticflow._engine.loops.loop_ops import ceil_div, round_up
from staticflow._engine.loops.loops import Loops
from staticflow._engine.loops.views import View
from staticflow._engine.sizes import is_open, per_shape

if TYPE_CHECKING:
    from staticflow._engine.backends.cpu.kernels.standalone import Finish


MAX_GROUP = 32
"""The most filters whose products are kept at once."""
CHANNELS_AHEAD = 4
FEW_TILES, MANY_TILES = 24, 56
MAX_GRADIENT_GROUP = 128
MAX_SMALL_GROUPS = 128
"""The most channels plus filters whose sums stay in the core's own caches."""
# These two order the sums of the filter's gradient, so no processor or thread count changes them.
WANTED_CHUNKS = 16
MIN_SLICE_TILES = 128


class Images(NamedTuple):
    """A dense tensor [batch, height, width, channels], seen as overlapping squares."""

    shape: Shape
    side: int
    corner: tuple[int, int] = (0, 0)


class Grid(NamedTuple):
    """The tiles that cover the outputs."""

    tile: int
    counts: Shape

    @staticmethod
    def over(outputs: Shape, tile: int) -> Grid:
        return Grid(tile, (outputs[0], *[ceil_div(n, tile) for n in outputs[1:3]]))

    @property
    def size(self) -> int:
        return math.prod(self.counts)

    @property
    def side(self) -> int:
        return self.tile + 2

    def inputs(self, shape: Shape, padding: Padding) -> Images:
        return Images(shape, self.side, (-padding[0][0], -padding[1][0]))


class _Reader:
    """Transforms the squares of some images. What lies outside them reads as zeros."""

    def __init__(
        self, frame: KernelFunction, grid: Grid, images: Images, first: Pointer, channels: int
    ) -> None:
        self._frame, self._grid, self._images = frame, grid, images
        self._first, self._channels, self._lanes = first, channels, frame.target.lanes(FLOAT32)
        self._addresses = frame.reserve(images.side**2, ADDRESS)
        self._zeros = frame.reserve(round_up(channels, self._lanes), first.dtype)
        with frame.function.loop(0, channels, self._lanes) as at:
            self._zeros.at(at).store(frame.function.constant(0, first.dtype).splat(self._lanes))

    def _place(self, number: Index) -> tuple[Pointer, Reg, Reg]:
        """Return the address, the row and the column of a square's corner."""
        (tile, counts), (shape, _, corner) = self._grid, self._images
        image, *at = map(self._frame.function.index, unravel(number, counts))
        top, left = (x * tile + shift for x, shift in zip(at, corner, strict=True))
        return self._first.at(((image * shape[1] + top) * shape[2] + left) * shape[3]), top, left

    def share(self, first: Index, count: int, point: Index) -> Reg:
        """Return the address in the coming tiles that the product for `point` prefetches from."""
        side, (_, _, width, channels) = self._grid.side, self._images.shape
        origin, _, _ = self._place(first + point // side * count // side)
        return origin.at(point % side % self._images.side * width * channels).address

    def transform(
        self, number: Index, end: Index, apply: Callable[[Square], Square], into: Matrix
    ) -> None:
        """Write a row of channels for each point. A tile from `end` on is all zeros."""
        f, (shape, side, _) = self._frame.function, self._images
        origin, top, left = self._place(number)
        rows, columns = (
            [(start + i >= 0) & (start + i < size) for i in range(side)]
            for start, size in ((top, shape[1]), (left, shape[2]))
        )
        exists = f.index(number) < end
        for i, row in enumerate(x & exists for x in rows):
            for j, column in enumerate(columns):
                pixel = origin.at((i * shape[2] + j) * shape[3]).address
                self._addresses.at(i * side + j).store(
                    (row & column).select(pixel, self._zeros.address)
                )

        def read(point: int, channel: Index, count: int) -> Reg:
            pixel = self._addresses.at(point).load().pointer_to(self._first.dtype)
            return half.widen(pixel.at(channel).load(count), self._frame.target).padded(
                self._lanes, 0
            )

        for channel, count in pieces(f, self._channels, self._lanes):
            square = [
                [read(i * side + j, channel, count) for j in range(side)] for i in range(side)
            ]
            _store(apply(square), into.part(0, channel))


def _load(points: Matrix, side: int, lanes: int) -> Square:
    return [[points.at(i * side + j).load(lanes) for j in range(side)] for i in range(side)]


def _store(square: Square, points: Matrix) -> None:
    for j in range(len(square)):  # Columns are finished one by one.
        for i, row in enumerate(square):
            points.at(i * len(square) + j).store(row[j])


@dataclass(frozen=True)
class FilterTransform(StandaloneKernel):
    """Lays the filters out by group, point, panel and channel: the order of their use."""

    tile: int
    shape: Shape
    strides: Shape
    group: int
    width: int

    @property
    def pitch(self) -> int:
        return spread_pitch(self.group * self.shape[1])

    @property
    def size(self) -> int:
        return ceil_div(self.shape[0], self.group) * (self.tile + 2) ** 2 * self.pitch

    @property
    def flops(self) -> int:
        return 4 * self.size

    def chunks(self, threads: int) -> int:
        return round_up(self.shape[0], self.group) // self.width

    def emit(
        self, frame: KernelFunction, operands: Sequence[Pointer], result: Pointer, chunks: int
    ) -> None:
        f, (filters, channels, *_), width = frame.function, self.shape, self.width
        lanes, side = frame.target.lanes(FLOAT32), self.tile + 2
        group, panel = unravel(frame.chunk, [chunks, self.group // width])
        start = result.at(group * side**2 * self.pitch + panel * channels * width)
        with f.loop(0, channels) as channel, f.loop(0, width, lanes) as at:
            numbers = [frame.chunk * width + at + i for i in range(lanes)]
            numbers = [x.at_most(filters - 1) for x in numbers] if filters % self.group else numbers
            sources = [operands[0].at(dot([x, channel], self.strides)) for x in numbers]

            for source in sources:  # Too many streams for the processor to follow.
                source.at(CHANNELS_AHEAD * self.strides[1]).prefetch()
            for point in range(side**2):
                start.at(point * self.pitch + (channel + CHANNELS_AHEAD) * width + at).prefetch(
                    True
                )

            def tap(*place: int) -> Reg:
                elements = [x.at(dot(place, self.strides[2:])).load() for x in sources]
                return half.widen(f.vector(elements), frame.target)

            square = Transforms(self.tile).of_filters(
                [[tap(i, j) for j in range(3)] for i in range(3)]
            )
            _store(square, Matrix(start.at(channel * width + at), self.pitch))

    def __str__(self) -> str:
        return f"winograd filters {self.shape[0]}x{self.shape[1]}"


@dataclass(frozen=True)
class Convolution(RowKernel):
    grid: Grid
    inputs: Images
    outputs: Shape
    group: int
    block: int
    """The number of tiles in a chunk."""

    @property
    def columns(self) -> int:
        return self.outputs[3]

    @property
    def flops(self) -> int:
        return 2 * self.grid.size * self.grid.side**2 * self.inputs.shape[3] * self.columns

    def chunks(self, threads: int) -> int:
        return ceil_div(self.grid.size, self.block) * ceil_div(self.columns, self.group)

    def emit(
        self, frame: KernelFunction, operands: Sequence[Pointer], finish: Finish, chunks: int
    ) -> None:
        f, grid, tile, channels = (
            frame.function,
            self.grid,
            Tile.of(frame.target),
            self.inputs.shape[3],
        )
        points, transforms = grid.side**2, Transforms(grid.tile)
        block, group = unravel(frame.chunk, [chunks, ceil_div(self.columns, self.group)])
        row_pitch = spread_pitch(channels) if channels > 128 else round_up(channels, tile.lanes)
        inputs, products = (
            Matrix(frame.reserve(points * pitch, FLOAT32), pitch)
            for pitch in (spread_pitch(self.block * n) for n in (row_pitch, self.group))
        )
        reader = _Reader(frame, grid, self.inputs, operands[0], channels)
        # The scratch memory may still hold these tiles, from the thread's previous chunk.
        with f.when(frame.memo.load().differs(block)):
            frame.memo.store(block)
            with f.loop(0, self.block) as i:
                into = inputs.part(0, i * row_pitch)
                reader.transform(block * self.block + i, grid.size, transforms.of_inputs, into)

        pitch = spread_pitch(self.group * channels)
        filters = Matrix(operands[1].at(group * points * pitch), pitch)
        with f.loop(0, points) as point, f.loop(0, self.group, tile.width) as at:
            a, b = (
                Matrix(inputs.at(point), row_pitch),
                Matrix(filters.at(point, at * channels), tile.width),
            )
            is_last = f.index(group * self.group + at + tile.width) >= self.columns
            coming = reader.share((block + 1) * self.block, self.block, point)
            ahead = Variable(is_last.select(coming, b.at(channels).address))
            into = Matrix(products.at(point, at), self.group)
            multiply(tile, a, b, into, self.block, tile.vectors, channels, ahead=ahead)

        pixels = Matrix(frame.reserve(grid.tile**2 * self.group, FLOAT32), self.group)
        first, (_, height, width, _) = group * self.group, self.outputs
        span = first, smaller(first + self.group, self.columns)
        with f.loop(0, smaller(grid.size - f.index(block * self.block), self.block)) as i:
            with f.loop(0, self.group, tile.lanes) as at:
                square = _load(products.part(0, i * self.group + at), grid.side, tile.lanes)
                _store(transforms.to_outputs(square), pixels.part(0, at))
            image, *corner = unravel(block * self.block + i, grid.counts)
            top, left = (f.index(x * grid.tile) for x in corner)
            with (
                f.loop(0, (height - top).at_most(grid.tile), nonempty=True) as y,
                f.loop(0, (width - left).at_most(grid.tile), nonempty=True) as x,
            ):
                row = (image * height + top + y) * width + left + x
                finish(row, pixels.at(y * grid.tile + x, 0 - first), span)

    def __str__(self) -> str:
        pixels, side = math.prod(self.outputs[:3]), self.grid.tile
        return f"winograd {pixels}x{self.columns} of {self.inputs.shape[3]} in {side}x{side}"


@dataclass(frozen=True)
class Gradient(StandaloneKernel):
    """The filter's gradient, as one partial sum for each slice of the tiles.

    The last group of channels or filters overlaps the one before it.
    """

    grid: Grid
    inputs: Images
    outputs: Images
    slices: int = 1

    @property
    def groups(self) -> list[int]:
        sizes = (x.shape[3] for x in (self.inputs, self.outputs))
        return [min(even_block(n, MAX_GRADIENT_GROUP, 16), n) for n in sizes]

    @property
    def counts(self) -> list[int]:
        """Count the slices of tiles, the groups of channels and those of filters."""
        sizes = zip((self.inputs, self.outputs), self.groups, strict=True)
        return [self.slices, *[ceil_div(x.shape[3], n) for x, n in sizes]]

    @property
    def flops(self) -> int:
        return 2 * self.grid.size * self.grid.side**2 * self.inputs.shape[3] * self.outputs.shape[3]

    def chunks(self, threads: int) -> int:
        return math.prod(self.counts)

    def emit(
        self, frame: KernelFunction, operands: Sequence[Pointer], result: Pointer, chunks: int
    ) -> None:
        f, grid, tile, transforms = (
            frame.function,
            self.grid,
            Tile.of(frame.target),
            Transforms(self.grid.tile),
        )
        (channels, filters), lanes, points = self.groups, tile.lanes, grid.side**2
        slice_, *numbers = unravel(frame.chunk, self.counts)
        both = self.inputs, self.outputs
        firsts = [
            smaller(i * n, x.shape[3] - n)
            for i, n, x in zip(numbers, self.groups, both, strict=True)
        ]
        share = ceil_div(grid.size, self.counts[0])
        block = 32 if channels + filters <= MAX_SMALL_GROUPS else 64
        block = even_block(share, block, 4) if isinstance(share, int) else block
        start, end = slice_ * share, smaller((slice_ + 1) * share, grid.size)

        # What the product of one point needs lies together, so the next one's can be fetched ahead.
        left, right = (spread_pitch(n) if n > 64 else round_up(n, lanes) for n in self.groups)
        pitch = spread_pitch(block * (left + right) + channels * right)
        inputs = Matrix(frame.reserve(points * pitch, FLOAT32), pitch)
        outputs, sums = inputs.part(0, block * left), inputs.part(0, block * (left + right))
        with f.loop(0, points) as point, f.loop(0, channels * right, lanes) as at:
            sums.at(point, at).store(f.constant(0, FLOAT32).splat(lanes))
        readers = [
            _Reader(frame, grid, x, base.at(first), n)
            for x, base, first, n in zip(both, operands, firsts, self.groups, strict=True)
        ]
        with f.loop(start, end, block) as first:
            with f.loop(0, block) as i:
                readers[0].transform(first + i, end, transforms.of_inputs, inputs.part(0, i * left))
                readers[1].transform(
                    first + i, end, transforms.of_outputs, outputs.part(0, i * right)
                )
            with f.loop(0, points) as point:
                a, slab = Matrix(inputs.at(point), 1, left), Variable(inputs.at(point + 1).address)
                for at, count in pieces(f, round_up(filters, lanes), tile.width):
                    ahead = slab
                    if channels + filters <= MAX_SMALL_GROUPS:  # The images are further away.
                        x, y = (reader.share(first + block, block, point) for reader in readers)
                        following = inputs.at(point + 1, at * block).address
                        ahead = Variable(
                            (f.index(at) < 2 * tile.width).select(
                                f.index(at).equals(0).select(x, y), following
                            )
                        )
                    b, into = (Matrix(x.at(point, at), right) for x in (outputs, sums))
                    multiply(
                        tile,
                        a,
                        b,
                        into,
                        channels,
                        count // lanes,
                        block,
                        lambda x, _: x.load(lanes),
                        ahead,
                    )

        all_channels, all_filters = (x.shape[3] for x in both)
        into = Matrix(result.at(slice_ * all_filters * all_channels * 9), all_channels * 9)
        self._finish(frame, sums, right, into.part(firsts[1], firsts[0] * 9))

    def _finish(self, frame: KernelFunction, sums: Matrix, pitch: int, into: Matrix) -> None:
        """Write the taps in the filter's own layout, which the update reads."""
        f, (channels, filters), lanes = frame.function, self.groups, frame.target.lanes(FLOAT32)
        taps = Matrix(frame.reserve(9 * lanes * pitch, FLOAT32), pitch)
        rows = Matrix(frame.reserve(9 * lanes * pitch, FLOAT32), 9 * lanes)
        for first, count in pieces(f, channels, lanes):
            with f.loop(0, count) as channel, f.loop(0, filters, lanes) as at:
                square = _load(sums.part(0, (first + channel) * pitch + at), self.grid.side, lanes)
                _store(Transforms(self.grid.tile).to_filters(square), taps.part(channel * 9, at))
            transpose(taps, rows, 9 * count, filters, lanes)
            with f.loop(0, filters) as row:
                for at, size in pieces(f, 9 * count, lanes):
                    place = into.at(row, first * 9 + at)
                    place.at(9 * lanes).prefetch(for_writing=True)
                    place.store(rows.at(row, at).load(size))

    def __str__(self) -> str:
        sizes = (
            f"{self.outputs.shape[3]}x{self.inputs.shape[3]} of {math.prod(self.outputs.shape[:3])}"
        )
        return f"winograd gradient {sizes} in {self.grid.tile}x{self.grid.tile}"


def lower_convolution(target: Target, loops: Loops, node: Value, operands: Sequence[View]) -> View:
    assert isinstance(node.primitive, g.WinogradConv)
    x, w, tile = loops.dense(operands[0]), loops.distinct_in_memory(operands[1]), Tile.of(target)
    grid, group = (
        Grid.over(node.shape, node.primitive.tile),
        even_block(node.shape[3], MAX_GROUP, tile.width),
    )
    transform = FilterTransform(grid.tile, w.shape, w.strides, group, tile.width)
    filters = loops.standalone(
        transform, [w], loops.allocate(TensorType((transform.size,), FLOAT32))
    )
    # Few tiles stay in the L2 cache, unless the filters would push them out anyway.
    is_small = transform.size * FLOAT32.itemsize <= 2 * target.l2_bytes
    most = FEW_TILES if is_small else MANY_TILES
    tiles = most // tile.rows * tile.rows if is_open(grid.size) else grid.size
    block = min(even_block(tiles, most, tile.rows), tiles)
    kernel = Convolution(
        grid, grid.inputs(x.shape, node.primitive.padding), node.shape, group, block
    )
    return loops.standalone(kernel, [x, filters], loops.allocate(node.type))


def lower_filter_gradient(loops: Loops, node: Value, operands: Sequence[View]) -> View:
    assert isinstance(node.primitive, g.WinogradFilterGradient)
    x, y = map(loops.dense, operands)
    grid = Grid.over(y.shape, node.primitive.tile)
    kernel = Gradient(
        grid, grid.inputs(x.shape, node.primitive.padding), Images(y.shape, grid.tile)
    )
    kernel = replace(kernel, slices=_slices(grid.size, kernel.chunks(1)))
    stack = loops.allocate_stack(kernel.slices, node.type, range(4))
    loops.standalone(kernel, [x, y], stack.whole)
    return loops.combine_stack(g.Add(), stack)


@per_shape
def _slices(tiles: int, groups: int) -> int:
    most = min(ceil_div(WANTED_CHUNKS, groups), max(tiles // MIN_SLICE_TILES, 1))
    return 1 << most.bit_length() - 1
