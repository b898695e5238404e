"""Groups ops into loop nests, so that most values never reach memory.

An op can feed another in the same nest if the write and the read are equal accesses. Fusing
never changes the order in which a reduction adds its terms.
"""

from __future__ import annotations

import functools
import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import staticflow._engine.graph as g
from staticflow._engine.loops.loop_ops import (
    AddInto,
    LoopOp,
    PartialReduce,
    columns_of,
    tables_of,
)
from staticflow._engine.loops.loops import WIDEST_VECTOR
from staticflow._engine.loops.views import Access, Base, Buffer, Dims, cuts_of, volume
from staticflow._engine.sizes import decided, for_all_shapes

MAX_STEPS = 96
MAX_SERIAL_ROW = 8192
MIN_PARALLEL_ROWS = 16
NEARBY = 8
"""How many groups back one may join a group of another phase. Any further keeps results long."""


class LoopConstraints(NamedTuple):
    """What ops demand of the loop nest around them. All sizes count iterations."""

    cuts: frozenset[int]
    """Periods at which some access needs an inner loop to end."""
    row: int = 0
    """The innermost iterations that give, or share, one value."""
    min_unit: int = 1
    """Iterations that one chunk must run together."""
    split: tuple[int, int] | None = None
    """The unit and grain that a partial reduction prescribes."""
    fixed_cuts: frozenset[int] | None = None
    """The row's inner loops as a reduction has them alone."""
    columns: int = 0
    """The width of the matrix product that the other ops follow."""
    accumulates: bool = False

    def merged(self, other: LoopConstraints) -> LoopConstraints | None:
        """Return a nest that suits both, if there is one."""
        cuts = self.cuts | other.cuts
        row, split = self.row or other.row, self.split or other.split
        columns, accumulates = self.columns or other.columns, self.accumulates or other.accumulates
        min_unit = max(self.min_unit, other.min_unit)
        fixed = other.fixed_cuts if self.fixed_cuts is None else self.fixed_cuts
        if other.row not in (0, row) or other.split not in (None, split):
            return None
        if other.fixed_cuts not in (None, fixed) or (split and split[0] < min_unit):
            return None
        if columns and (row or accumulates or min(cuts, default=columns) < columns):
            return None
        if (self.columns and other.columns) or (split and split[0] == 1 and cuts):
            return None
        if fixed is not None and any(c < row and c % WIDEST_VECTOR for c in cuts - fixed):
            return None
        if any(outer % inner for inner, outer in itertools.pairwise(sorted(cuts))):
            return None
        return LoopConstraints(cuts, row, min_unit, split, fixed, columns, accumulates)


def _constraints_of(op: LoopOp) -> LoopConstraints:
    operation, dims = op.operation, op.result.dims
    cuts = frozenset(cuts_of(dims).union(*[cuts_of(x.dims) for x in op.operands]))
    if columns := columns_of(operation):
        return LoopConstraints(frozenset({columns}), columns=columns)
    if isinstance(operation, AddInto):
        unit = op.size if operation.rows else _overlapping(dims)
        return LoopConstraints(cuts, min_unit=unit, accumulates=True)
    if not isinstance(operation, g.Reduce | PartialReduce):
        return LoopConstraints(cuts)
    row, split, unit = 0 if dims[-1].stride else dims[-1].size, None, _overlapping(dims)
    if isinstance(operation, PartialReduce):
        split, unit = (operation.unit, operation.grain), operation.unit
        row = min(row, unit) if unit > 1 else row
    fixed = frozenset(cut for cut in cuts if cut < row) if row else None
    return LoopConstraints(cuts, row, unit, split, fixed, accumulates=True)


def _overlapping(dims: Dims) -> int:
    """Count the innermost iterations among which two may write the same element."""
    return volume(dims[_first_overlapping(dims) :])


@decided
def _first_overlapping(dims: Dims) -> int:
    for i, (_, stride) in enumerate(dims):
        if abs(stride) <= sum((n - 1) * abs(s) for n, s in dims[i + 1 :]):
            return i
    return len(dims)


class Group:
    """Ops that become one kernel, keyed by their places in the unfused order."""

    def __init__(self, position: int, op: LoopOp, constraints: LoopConstraints, size: int) -> None:
        self.position, self.constraints, self.size = position, constraints, size
        self.phase = op.provenance.site.phase
        self.ops: dict[int, LoopOp] = {}
        self.reads: dict[Buffer, set[Access | None]] = {}
        """The accesses that read each buffer, with None for a read as a table."""
        self.add(position, op)

    def add(self, position: int, op: LoopOp) -> None:
        self.ops[position], tables = op, tables_of(op.operation)
        for i, operand in enumerate(op.operands):
            if isinstance(operand.base, Buffer):
                self.reads.setdefault(operand.base, set()).add(operand if i >= tables else None)


class _Fit(NamedTuple):
    """An op as it runs in a nest of some size."""

    op: LoopOp
    constraints: LoopConstraints


class Fuser:
    """Groups ops into nests, and reuses what it has found about an op for that op's copies."""

    def __init__(self) -> None:
        self._alone = functools.cache(lambda op: (_constraints_of(op), op.size))
        self._fitted = functools.cache(_fitted)
        self._never_repeats = functools.cache(lambda dims: dims and all(x.stride for x in dims))
        self._merged = functools.cache(LoopConstraints.merged)

    def fuse(self, ops: Sequence[LoopOp]) -> list[Group]:
        """Return groups in an order that they can run in."""
        with for_all_shapes():
            return self._merge_neighbours(self._sink_into_readers(ops))

    def _sink_into_readers(self, ops: Sequence[LoopOp]) -> list[Group]:
        """Going backwards, each op joins the first group that reads it. Other readers follow."""
        groups: list[Group] = []
        first_reader: dict[Base, Group] = {}
        for position, op in reversed(list(enumerate(ops))):
            group = first_reader.get(op.result.base)
            if group is None or not self._sink(position, op, group):
                group = Group(position, op, *self._alone(op.original))
                groups.append(group)
            for base, _, _, _ in op.operands:
                if group.position < first_reader.setdefault(base, group).position:
                    first_reader[base] = group
        return groups[::-1]

    def _sink(self, position: int, op: LoopOp, group: Group) -> bool:
        original, buffer = op.original, op.buffer
        if not (fit := self._fitted(original, group.size, group.constraints.row)):
            return False
        if fit.op is not original:
            op = fit.op.on([x.base for x in op.accesses], op.provenance)
        if group.reads[buffer] != {op.result}:
            return False
        return self._absorb(group, {position: op}, fit.constraints)

    def _absorb(self, group: Group, ops: dict[int, LoopOp], constraints: LoopConstraints) -> bool:
        has_room = len(group.ops) + len(ops) <= MAX_STEPS
        if not (merged := has_room and self._merged(group.constraints, constraints)):
            return False
        group.constraints = merged
        for position, op in ops.items():
            group.add(position, op)
        return True

    def _merge_neighbours(self, groups: Sequence[Group]) -> list[Group]:
        """Move a group up into an earlier one that passes over the same tensor."""
        kept: list[Group] = []
        last_writer: dict[Base, Group] = {}
        visitors: dict[Access, list[Group]] = defaultdict(list)
        for group in groups:
            ops = group.ops.values()
            operands = {x for op in ops for x in op.operands if x.dims and x.base in group.reads}
            ready = max([0, *[last_writer[x].position for x in group.reads if x in last_writer]])
            hosts = {h for x in operands for h in visitors.get(x, ())[-2:] if h.position >= ready}
            hosts = {host for host in hosts if host.phase == group.phase or host in kept[-NEARBY:]}
            if hosts and (group.constraints.columns or any(op.shares_buffer for op in ops)):
                hosts.clear()
            for host in sorted(hosts, key=lambda host: -host.position):
                if _can_follow(group, host) and self._absorb(host, group.ops, group.constraints):
                    break
            else:
                host = group
                kept.append(group)
            for op in ops:
                last_writer[op.result.base] = host
                operands.add(op.result)
            for access in operands:
                if self._never_repeats(access.dims):
                    visitors[access].append(host)
        return kept


def _fitted(op: LoopOp, size: int, present_row: int) -> _Fit | None:
    if not op.is_local or size % op.size:
        return None
    row = size // op.size
    if row <= 1:
        return _Fit(op, _constraints_of(op))
    # A value for each row, such as a norm's statistics.
    serializes = row > MAX_SERIAL_ROW and op.size < MIN_PARALLEL_ROWS
    if not isinstance(op.operation, g.Elementwise) or (serializes and row != present_row):
        return None
    op = op.repeated(row)
    return _Fit(op, _constraints_of(op)._replace(row=row, min_unit=row))


def _can_follow(group: Group, host: Group) -> bool:
    return all(
        op.is_local and group.reads[op.buffer] == {op.result}
        for op in host.ops.values()
        if op.result.base in group.reads
    )
