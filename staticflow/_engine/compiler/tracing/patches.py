"""Lets a branch in a loop give the rows that it changes, where it would give a whole table."""

from __future__ import annotations

from collections.abc import Container, Iterator
from typing import NamedTuple

import staticflow._engine.graph as g
from staticflow._engine.graph import Value


class Patch(NamedTuple):
    """A table, and the writes of rows that make another of it."""

    base: Value
    writes: tuple[Value, ...]

    @staticmethod
    def of(x: Value, bases: Container[Value]) -> Patch | None:
        base, writes = x, []
        while base not in bases:
            if type(base.primitive) not in (g.SetRows, g.Reshape, g.Identity):
                return None
            writes += [base] * isinstance(base.primitive, g.SetRows)
            base = base.operands[0]
        return Patch(base, tuple(reversed(writes))) if base.type == x.type else None

    @property
    def parts(self) -> list[Value]:
        """The index and the rows of each write."""
        return [x for write in self.writes for x in write.operands[1:]]

    def applied(self, table: Value, flag: Value, parts: Iterator[Value]) -> Value:
        """Return `table` with such `parts` written, if `flag` is set."""
        for write in self.writes:
            table, index, rows = g.reshape(table, write.shape), next(parts), next(parts)
            table = g.SetRows()(table, index, g.where(flag, rows, g.Take()(table, index)))
        return g.reshape(table, self.base.shape)


def either(flag: Value, if_true: Patch | None, if_false: Patch | None) -> Value | None:
    """Choose between two patches of one table."""
    if not (if_true and if_false and if_true.base is if_false.base):
        return None
    table = if_true.applied(if_true.base, flag, iter(if_true.parts))
    return if_false.applied(table, g.logical_not(flag), iter(if_false.parts))
