"""Groups ops into loop nests, so that most values never reach memory.

An op can feed another in the same nest if the write and the read are equal accesses. Fusing
never changes the order in which a reduction adds its terms.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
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
"""In groups. Moving backward work further up would keep its results for long."""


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


@dataclass(eq=False)
class Group:
    """Steps that become one kernel, keyed by their places in the unfused order."""

    ops: dict[int, LoopOp]
    constraints: LoopConstraints
    size: int
    position: int

    @property
    def phase(self) -> g.Phase:
        return self.ops[self.position].provenance.site.phase

    def reads(self, base: Base) -> set[Access | None]:
        """Return the accesses that read `base`, with None for a read as a table."""
        return {
            operand if i >= tables_of(op.operation) else None
            for op in self.ops.values()
            for i, operand in enumerate(op.operands)
            if operand.base is base
        }

    def absorb(self, ops: dict[int, LoopOp], constraints: LoopConstraints) -> bool:
        merged = (
            self.constraints.merged(constraints) if len(self.ops) + len(ops) <= MAX_STEPS else None
        )
        if merged is not None:
            self.constraints = merged
            self.ops.update(ops)
        return merged is not None


def fuse(ops: Sequence[LoopOp]) -> list[Group]:
    """Return groups in an order that they can run in."""
    with for_all_shapes():
        return _merge_neighbours(_sink_into_readers(ops))


def _sink_into_readers(ops: Sequence[LoopOp]) -> list[Group]:
    """Going backwards, let each op join the first group that reads it. Other readers follow."""
    groups: list[Group] = []
    first_reader: dict[Base, Group] = {}
    for position, op in reversed(list(enumerate(ops))):
        group = first_reader.get(op.buffer)
        if group is None or not _sink(position, op, group):
            group = Group({position: op}, _constraints_of(op), op.size, position)
            groups.append(group)
        for operand in op.operands:
            if group.position < first_reader.setdefault(operand.base, group).position:
                first_reader[operand.base] = group
    return groups[::-1]


def _sink(position: int, op: LoopOp, group: Group) -> bool:
    if not op.is_local or group.size % op.size:
        return False
    row = group.size // op.size
    if row > 1:  # A value for each row, such as a norm's statistics.
        serializes = row > MAX_SERIAL_ROW and op.size < MIN_PARALLEL_ROWS
        if not isinstance(op.operation, g.Elementwise) or (
            serializes and row != group.constraints.row
        ):
            return False
        op = op.repeated(row)
    if group.reads(op.buffer) != {op.result}:
        return False
    constraints = _constraints_of(op)
    return group.absorb(
        {position: op}, constraints._replace(row=row, min_unit=row) if row > 1 else constraints
    )


def _merge_neighbours(groups: Sequence[Group]) -> list[Group]:
    """Move a group up into an earlier one that passes over the same tensor."""
    kept: list[Group] = []
    last_writer: dict[Base, Group] = {}
    visitors: dict[Access, list[Group]] = defaultdict(list)
    for group in groups:
        ops = group.ops.values()
        operands = {x for op in ops for x in op.operands if isinstance(x.base, Buffer)}
        ready = max(
            (last_writer[x.base].position for x in operands if x.base in last_writer), default=0
        )
        hosts = {host for x in operands for host in visitors[x][-2:] if host.position >= ready}
        hosts = {host for host in hosts if host.phase == group.phase or host in kept[-NEARBY:]}
        if group.constraints.columns or any(op.shares_buffer for op in ops):
            hosts.clear()
        for host in sorted(hosts, key=lambda host: -host.position):
            if _can_follow(group, host) and host.absorb(group.ops, group.constraints):
                break
        else:
            host = group
            kept.append(group)
        for op in ops:
            last_writer[op.buffer] = host
        for access in operands.union(op.result for op in ops):
            if access.dims and all(dim.stride for dim in access.dims):
                visitors[access].append(host)
    return kept


def _can_follow(group: Group, host: Group) -> bool:
    return all(
        group.reads(op.buffer) <= ({op.result} if op.is_local else set())
        for op in host.ops.values()
    )
