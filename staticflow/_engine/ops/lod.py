"""Ops on sequences of several lengths, which lie row after row in one tensor.

Such a tensor comes with a *table* [sequences, longest] of the numbers of its rows, padded with -1.
The table of the slot "X" is in the slot "XLod". Its shape holds the sizes that padding needs, so
they are known before a run. Rows that no table names may follow the others, and play no part.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence

import staticflow._engine.graph as g
from staticflow._engine.graph import Value
from staticflow._engine.ops.axes import flattened, part
from staticflow._engine.ops.cumulative import running
from staticflow._engine.ops.dtypes import require_float
from staticflow._engine.ops.gathering import add_rows
from staticflow._engine.ops.registry import op

TABLE_SLOT = "Lod"
POOLS = ("AVERAGE", "SUM", "SQRT", "MAX", "FIRST", "LAST")

_IMPOSSIBLE = -1e30  # A finite log(0), which keeps NaN out of empty sequences.


def leading(x: Value, rank: int) -> Value:
    """Add axes of size 1, so that `x` lines up with the first axes of a tensor of this rank."""
    return g.reshape(x, x.shape + (1,) * (rank - x.ndim))


def lengths_in(table: Value) -> Value:
    return g.reduce_sum(g.cast(table >= 0, g.INT64), 1)


def table_for(lengths: Value, longest: int) -> Value:
    starts, steps = running(operator.add, 0, lengths, 0, exclusive=True), g.iota([longest])
    return g.where(steps < leading(lengths, 2), leading(starts, 2) + steps, -1)


def padded(x: Value, table: Value, fill: Value | float = 0) -> Value:
    """Put each row of `x` where the table has its number."""
    if not x.ndim:
        raise ValueError("sequences need an axis for their rows")
    shape = table.shape + x.shape[1:]
    rows = g.full(shape, 0, x.dtype) if x.shape[0] == 0 else g.Take()(x, table)
    return g.where(leading(table >= 0, len(shape)), rows, fill)


def packed(x: Value, table: Value, rows: int) -> Value:
    """Undo `padded`."""
    if rows == 0:
        return g.full((0, *x.shape[2:]), 0, x.dtype)
    places = g.ScatterAdd(rows)(g.where(table >= 0, g.iota(table.shape), 0), table)
    return g.Take()(g.reshape(x, (table.type.size, *x.shape[2:])), places)


def _owners(table: Value, rows: int) -> Value:
    """Return the sequence that each row belongs to."""
    return packed(g.broadcast_to(g.iota((table.shape[0], 1)), table.shape), table, rows)


def _windows(x: Value, table: Value, start: int, count: int, fill: float = 0) -> Value:
    """Return, for each row, `count` rows of its sequence that begin `start` rows further on."""
    shifted = g.pad(table, [(0, 0), (max(-start, 0), max(start + count - 1, 0))], -1)
    numbers = part(g.unfold(shifted, [g.Window(1, count)]), 1, max(start, 0), table.shape[1])
    return padded(x, packed(numbers, table, x.shape[0]), fill)


def _selected(x: Value, numbers: Value) -> tuple[Value, Value]:
    """Return the sequences whose rows `numbers` lists, and their table. It costs a probe."""
    lengths = lengths_in(numbers)
    extent = [g.reduce_sum(lengths, 0, True), g.maximum(g.reduce_max(lengths, 0, True), 1)]
    rows, longest = g.sizes_of(g.concat(extent, 0))
    table = table_for(lengths, longest)
    return padded(x, packed(part(numbers, 1, 0, longest), table, rows)), table


def _one_for_each(x: Value, table: Value, name: str) -> Value:
    if not x.ndim or not g.sizes_agree(x.shape[0], table.shape[0]):
        raise ValueError(f"{name} must have a row for each of the {table.shape[0]} sequences")
    return x


def _matrix(x: Value) -> Value:
    if x.ndim != 2:
        raise ValueError("the input must be a matrix, with a row for each step")
    return x


@op("sequence_pool", "X XLod")
def pool(x: Value, table: Value, *, pooltype: str, pad_value: float = 0) -> Value:
    lengths = lengths_in(table)
    if pooltype in ("FIRST", "LAST"):
        first = flattened(part(table, 1, 0, 1))
        return padded(x, first if pooltype == "FIRST" else g.reduce_max(table, 1), pad_value)
    if pooltype == "MAX":
        steps = padded(require_float(x), table, g.value_range(x.dtype)[0])
        pooled = g.reshape(g.first_max(steps, [1]), (table.shape[0], *x.shape[1:]))
    elif pooltype in POOLS:
        pooled = g.reduce_sum(padded(x, table), 1)
        count = leading(g.cast(g.maximum(lengths, 1), x.dtype), x.ndim)
        if pooltype != "SUM":
            pooled = pooled / (g.sqrt(count) if pooltype == "SQRT" else count)
    else:
        raise ValueError(f"the pooltype must be one of {', '.join(POOLS)}, not {pooltype!r}")
    return g.where(leading(lengths > 0, x.ndim), pooled, pad_value)


@op("sequence_softmax", "X XLod")
def softmax(x: Value, table: Value) -> Value:
    if require_float(x).shape[1:] not in ((), (1,)):
        raise ValueError("the input must have one number for each step")
    return packed(g.softmax(padded(x, table, _IMPOSSIBLE), 1), table, x.shape[0])


@op("sequence_conv", "X Filter XLod", traits=g.Trait.MATMUL)
def convolve(
    x: Value, weight: Value, table: Value, *, contextLength: int, contextStart: int = 0
) -> Value:
    windows = _windows(_matrix(x), table, contextStart, contextLength)
    return g.matmul(g.reshape(windows, (x.shape[0], contextLength * x.shape[1])), weight)


@op("row_conv", "X Filter XLod?")
def look_ahead(x: Value, weight: Value, table: Value | None) -> Value:
    """Without a table, `x` is [sequences, steps, features]."""
    if x.ndim == 3:
        rows = g.reshape(x, (x.shape[0] * x.shape[1], x.shape[2]))
        return g.reshape(look_ahead(rows, weight, g.iota(x.shape[:2])), x.shape)
    if table is None:
        raise ValueError("the input must hold sequences, or be [batch, steps, features]")
    return g.reduce_sum(_windows(_matrix(x), table, 0, weight.shape[0]) * weight, 1)


@op("sequence_enumerate", "X XLod")
def enumerate_windows(x: Value, table: Value, *, win_size: int, pad_value: int = 0) -> Value:
    return _windows(g.reshape(x, x.shape[:1]), table, 0, win_size, pad_value)


@op("sequence_reverse", "X XLod", "Y")
def reverse(x: Value, table: Value) -> Value:
    ends = part(table, 1, 0, 1) + g.reduce_max(table, 1, keepdim=True)
    return padded(x, packed(ends - table, table, x.shape[0]))


@op("sequence_expand_as", "X Y YLod")
def expand_as(x: Value, y: Value, table: Value) -> Value:
    return padded(_one_for_each(x, table, "x"), _owners(table, y.shape[0]))


@op("sequence_expand", "X Y XLod? YLod", "Out OutLod")
def expand(
    x: Value, y: Value, own: Value | None, table: Value, *, ref_level: int = -1
) -> tuple[Value, Value]:
    """Repeat each sequence of `x`, or else each row, once for each step of its sequence in `y`."""
    if ref_level not in (-1, 0):
        raise NotImplementedError(f"ref_level {ref_level} needs nested LoD, which is not supported")
    if own is None:
        return expand_as(x, y, table), table
    return _selected(x, expand_as(own, y, table))


@op("sequence_pad", "X PadValue XLod", "Out Length")
def pad(x: Value, fill: Value, table: Value, *, padded_length: int = -1) -> tuple[Value, Value]:
    if padded_length != -1:
        if g.known(table.shape[1]) and table.shape[1] > padded_length:
            raise ValueError(f"a sequence of {table.shape[1]} steps is longer than {padded_length}")
        table = g.Assemble((table.shape[0], padded_length), (g.region_of(table.shape, {}),), -1)(
            table
        )
    fill = g.reshape(fill, () if fill.type.size == 1 else x.shape[1:])
    return padded(x, table, g.stop_gradient(g.cast(fill, x.dtype))), lengths_in(table)


@op("sequence_unpad", "X Length", "Out OutLod")
def unpad(x: Value, lengths: Value) -> tuple[Value, Value]:
    if x.ndim < 2:
        raise ValueError("the input needs axes for the sequences and their steps")
    lengths = g.checked_indices(g.reshape(lengths, (x.shape[0], 1)), x.shape[1] + 1)
    numbers = g.where(g.iota(x.shape[1:2]) < lengths, g.iota(x.shape[:2]), -1)
    return _selected(g.reshape(x, (numbers.type.size, *(x.shape[2:] or (1,)))), numbers)


@op("sequence_slice", "X Offset Length XLod", "Out OutLod")
def cut(x: Value, offsets: Value, lengths: Value, table: Value) -> tuple[Value, Value]:
    offsets, lengths = (
        g.checked_indices(g.reshape(each, (table.shape[0], 1)), table.shape[1] + 1)
        for each in (offsets, lengths)
    )
    spare = g.checked_indices(leading(lengths_in(table), 2) - offsets - lengths, table.shape[1] + 1)
    steps, first = g.iota(table.shape[1:]), g.reduce_max(table, 1, True) + 1 - spare - lengths
    return _selected(x, g.where(steps < lengths, first + steps, -1))


@op("sequence_concat", "X* XLod*", "Out OutLod")
def concat(pieces: list[Value], tables: list[Value]) -> tuple[Value, Value]:
    steps = g.iota([sum(table.shape[1] for table in tables)])
    numbers, done, rows = g.full((), -1, g.INT64), g.full((), 0, g.INT64), 0
    for x, table in zip(pieces, tables, strict=True):
        lengths = leading(lengths_in(_one_for_each(table, tables[0], "each table")), 2)
        own = part(table, 1, 0, 1) + steps - done + g.full((), rows, g.INT64)
        numbers = g.where((steps >= done) & (steps < done + lengths), own, numbers)
        done, rows = done + lengths, rows + x.shape[0]
    return _selected(g.concat(pieces, 0), numbers)


@op("sequence_reshape", "X XLod", "Out OutLod")
def reshape(x: Value, table: Value, *, new_dim: int) -> tuple[Value, Value]:
    width = _matrix(x).shape[1]
    counts = lengths_in(table) * width
    lengths = counts / new_dim
    lengths = lengths + g.checked_indices(counts - lengths * new_dim, 1)  # Each must divide.
    longest = table.shape[1] * width // new_dim
    return g.reshape(x, (x.type.size // new_dim, new_dim)), table_for(lengths, longest)


@op("sequence_scatter", "X Ids Updates IdsLod")
def scatter(x: Value, ids: Value, updates: Value, table: Value) -> Value:
    count, width = _matrix(_one_for_each(x, table, "the input")).shape
    columns = g.checked_indices(padded(flattened(ids), table), width)
    places = g.iota((count, 1)) * width + columns
    return g.reshape(add_rows(flattened(x), places, padded(flattened(updates), table)), x.shape)


@op("lod_reset", "X Y? YLod?", "Out OutLod")
def regroup(
    x: Value, offsets: Value | None, table: Value | None, *, target_lod: Sequence[int] = ()
) -> tuple[Value, Value]:
    if table is not None:
        return x, table
    if offsets is None:
        if list(target_lod[:1]) != [0] or not g.sizes_agree(target_lod[-1], x.shape[0]):
            raise ValueError(f"the offsets {target_lod} must run from 0 to the number of rows")
        offsets = g.vector_of(target_lod, g.INT64)
    offsets = g.checked_indices(flattened(offsets), x.shape[0] + 1)
    count = offsets.shape[0] - 1
    lengths = part(offsets, 0, 1, count) - part(offsets, 0, 0, count)
    (longest,) = g.sizes_of(g.maximum(g.reduce_max(lengths), 1))
    return x, table_for(g.checked_indices(lengths, x.shape[0] + 1), longest)


@op("im2sequence", "X", "Out OutLod")
def patches(
    x: Value, *, kernels: Sequence[int], strides: Sequence[int], paddings: Sequence[int]
) -> tuple[Value, Value]:
    """Each image becomes the sequence of its patches. The paddings are top, left, bottom, right."""
    if x.ndim != 4:
        raise ValueError("the input must be [batch, channels, height, width]")
    top, left, bottom, right = paddings
    x = g.pad(x, [(0, 0), (0, 0), (top, bottom), (left, right)])
    x = g.transpose(g.unfold(x, map(g.Window, (2, 3), kernels, strides)), (0, 2, 3, 1, 4, 5))
    rows = g.reshape(x, (math.prod(x.shape[:3]), math.prod(x.shape[3:])))
    return rows, g.iota((x.shape[0], x.shape[1] * x.shape[2]))


def _is_named(table: Value, rows: int) -> Value:
    return g.iota([rows]) < g.reduce_sum(lengths_in(table))


@op("reduce_named_rows", "X XLod")
def reduce_named_rows(
    x: Value, table: Value, *, reduction: str, dim: Sequence[int] = (), keep_dim: bool = False
) -> Value:
    """Do `reduce_<reduction>` over axes that include the first, but for the table's rows only."""
    counts, (lowest, highest) = (
        leading(_is_named(table, x.shape[0]), x.ndim),
        g.value_range(x.dtype),
    )
    axes = g.normalize_axes(dim or None, x.ndim)
    if reduction == "max":
        return g.reduce_max(g.where(counts, x, lowest), axes, keep_dim)
    if reduction == "min":
        return g.reduce_min(g.where(counts, x, highest), axes, keep_dim)
    total = g.reduce_sum(g.where(counts, x, 0), axes, keep_dim)
    if reduction == "sum":
        return total
    terms = g.reduce_sum(lengths_in(table)) * math.prod(x.shape[axis] for axis in axes[1:])
    return total / g.cast(terms, x.dtype)


@op("accuracy_of_named_rows", "Indices Label IndicesLod", "Accuracy Correct Total")
def accuracy_of_named_rows(guesses: Value, label: Value, table: Value) -> tuple[Value, ...]:
    rows = guesses.shape[0]
    is_right = g.equal(guesses, g.cast(g.reshape(label, (rows, 1)), guesses.dtype))
    correct = g.reduce_sum(g.cast(is_right & leading(_is_named(table, rows), 2), g.INT32))
    total = g.cast(g.reduce_sum(lengths_in(table)), g.INT32)
    return g.cast(correct, g.FLOAT32) / g.cast(g.maximum(total, 1), g.FLOAT32), correct, total
