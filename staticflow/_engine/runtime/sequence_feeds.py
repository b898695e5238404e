"""Lays out sequences for a run of one or more micro-batches, and restores those that it fetches."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from staticflow._engine.graph import Array
from staticflow._engine.ops.lod import TABLE_SLOT
from staticflow._engine.program import Operator, Program, Role
from staticflow._engine.program.feeding import (
    FED_TABLE,
    feeding_of,
    is_sequence_op,
    row_sources,
)
from staticflow._engine.program.operator import desc_of, role_of, sub_blocks_of, with_nested
from staticflow._engine.program.scope import Tensor, loose_tensor

_REDUCTIONS = ("reduce_sum", "reduce_mean", "reduce_max", "reduce_min")
_WITH_STATISTICS = ("batch_norm", "data_norm")


def lengths_of(name: str, given: object) -> list[int] | None:
    """Return the lengths of the sequences in a feed, or None if it has none."""
    if not isinstance(given, Tensor) or not (levels := given.recursive_sequence_lengths()):
        return None
    if len(levels) > 1:
        raise NotImplementedError(f"input '{name}' has nested LoD, and one level is supported")
    if not given.has_valid_recursive_sequence_lengths():
        raise ValueError(
            f"the lengths of input '{name}' add up to {sum(levels[0])}, "
            f"but its shape is {given.shape()}"
        )
    return levels[0]


def with_lengths(name: str, rows: Array, lengths: Sequence[int] | None) -> Tensor:
    tensor = loose_tensor(name, rows)
    tensor.set_recursive_sequence_lengths([] if lengths is None else [lengths])
    return tensor


def with_tables(program: Program, feed: Mapping[str, Any], count: int) -> dict[str, Any]:
    """Add the table of each input that is fed sequences, which `count` micro-batches share out.

    A micro-batch with fewer rows than another is filled up with rows that no table names.
    """
    laid_out, tables = dict(feed), feeding_of(program).tables
    for name, given in feed.items():
        if tables.get(name) != f"{name}{FED_TABLE}" or not (listed := lengths_of(name, given)):
            continue
        if len(listed) % count:
            raise ValueError(
                f"input '{name}' has {len(listed)} sequences, which {count} micro-batches cannot "
                "share; drop or fill a short batch"
            )
        lengths = np.array(listed, np.int64).reshape(count, -1, 1)
        steps, starts = np.arange(max(lengths.max(), 1)), lengths.cumsum(1) - lengths
        table = np.where(steps < lengths, starts + steps, -1)
        laid_out[tables[name]] = table.reshape(len(listed), -1)
        if count > 1:
            totals = lengths.sum(1)
            numbers = totals.cumsum(0) - totals + np.arange(totals.max())
            laid_out[name] = np.take(np.asarray(given), numbers.ravel(), 0, mode="clip")
    return laid_out


def computed_tables(program: Program, names: Sequence[str]) -> tuple[str, ...]:
    """Return the tables of these variables that a run must fetch, because it is not fed them."""
    tables = feeding_of(program).tables
    found = dict.fromkeys(tables[name] for name in names if name in tables)
    return tuple(table for table in found if not table.endswith(FED_TABLE))


def restored(name: str, rows: Array, table: Array, row_rank: int) -> Tensor:
    """Return the sequences of all micro-batches as one tensor, given the rank of a row."""
    lengths = (table >= 0).sum(-1).ravel()
    *batches, height = rows.shape[: rows.ndim - row_rank]
    if batches:
        totals = lengths.reshape(*batches, -1).sum(-1, keepdims=True)
        rows = rows[np.arange(height) < totals]
    return with_lengths(name, rows, lengths.tolist())


def hide_filler_rows(ops: Sequence[Operator]) -> None:
    """Edit the ops so that rows which no table names change no result, or raise."""
    for op in (x for outer in ops for x in with_nested(outer) if role_of(x) is Role.FORWARD):
        desc, tables = desc_of(op), feeding_of(op.block.program).tables
        read = [name for name in op.input_arg_names if name in tables]
        if not read or is_sequence_op(op) or sub_blocks_of(op) or _is_row_by_row(op, read):
            continue
        if op.type in _REDUCTIONS and list(desc.inputs) == ["X"]:
            desc.attrs["reduction"] = op.type.removeprefix("reduce_")
            op.type, slot = "reduce_named_rows", "X"
        elif op.type == "accuracy":
            op.type, slot = "accuracy_of_named_rows", "Indices"
        else:
            raise NotImplementedError(
                f"{op.type} ({desc.source}) combines the rows of the sequences in '{read[0]}', "
                "whose number differs between micro-batches. Pool or pad the sequences first, "
                "or run one micro-batch on one replica"
            )
        desc.inputs[slot + TABLE_SLOT] = [tables[read[0]]]


def _is_row_by_row(op: Operator, read: Sequence[str]) -> bool:
    if op.type in _WITH_STATISTICS:
        return any(desc_of(op).attrs.get(name) for name in ("is_test", "use_global_stats"))
    return all(set(row_sources(op, name)) == set(read) for name in op.output_arg_names)
