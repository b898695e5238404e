"""What the forward pass keeps alive, op by op: the facts by which a program is cut."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import NamedTuple

import numpy as np

import staticflow._engine.graph as g
from staticflow._engine.graph import Array, Phase, Value


class Liveness(NamedTuple):
    """Counts of bytes, indexed by the position of an op."""

    stashed: Array
    """The bytes that the op makes and the backward pass reads."""
    crossing: Array
    """The bytes that this op or an earlier one makes, and a later forward op reads."""


def owner_of(value: Value) -> Value:
    """Return the value whose memory a view or a copy stands for."""
    while isinstance(value.primitive, g.Rearrangement | g.Identity):
        value = value.operands[0]
    return value


def is_free(value: Value, inputs: Collection[Value]) -> bool:
    """Whether the value costs nothing to make wherever it is read, as a view of an input does."""
    while isinstance(value.primitive, g.Rearrangement) and value not in inputs:
        value = value.operands[0]
    return value in inputs or not (value.operands or isinstance(value.primitive, g.Bundle))


def liveness_of(nodes: Iterable[Value], ops: int) -> Liveness:
    stashed: set[Value] = set()
    last_read: dict[Value, int] = {}
    for node in nodes:
        for x in map(owner_of, node.operands):
            if x.site.phase is not Phase.FORWARD or x.type is g.BUNDLE or not x.operands:
                continue
            if node.site.phase is Phase.FORWARD:
                last_read[x] = max(last_read.get(x, 0), node.site.position)
            else:
                stashed.add(x)
    kept, changes = np.zeros(ops, np.int64), np.zeros(ops, np.int64)
    for value in stashed:
        kept[value.site.position] += value.type.nbytes
    for value, last in last_read.items():
        if last > value.site.position:
            changes[value.site.position] += value.type.nbytes
            changes[last] -= value.type.nbytes
    return Liveness(kept, changes.cumsum())
