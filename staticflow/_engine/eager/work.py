"""Finds the nodes that some values need, and describes them in a key that equal work shares."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from operator import attrgetter

from staticflow._engine.eager.values import Lazy, Node

_BY_SERIAL = attrgetter("serial")


def nodes_for(values: Iterable[Lazy]) -> list[Node]:
    """Return, in the order of their making, the nodes to run for values that are not ready."""
    found: set[Node] = set()
    pending = [_maker(x) for x in values]
    while pending:
        node = pending.pop()
        if node not in found:
            found.add(node)
            pending += node.needs
            for x in node.operands:
                if x.array is None and x.cell is None:
                    pending.append(x.node or _maker(x))
    return sorted(found, key=_BY_SERIAL)


def _maker(value: Lazy) -> Node:
    if value.node is None:
        raise RuntimeError(
            "this needs a weight as it was before an update, but an earlier backward pass has let "
            "it go; give that one retain_graph=True"
        )
    return value.node


def kept_for_backward(values: Iterable[Lazy]) -> list[Lazy]:
    """Return what a later backward pass through these values should not have to compute again.

    That is all that its tape reads from outside, and the products with weights on it.
    """
    kept: dict[Lazy, None] = {}
    seen: set[Node] = set()
    pending = [x for x in values if x.is_on_tape]
    while pending:
        value = pending.pop()
        node = value.node
        assert node is not None
        if node.is_done:
            continue
        if node.signature.is_weighted:
            kept[value] = None
        if node not in seen:
            seen.add(node)
            for i, x in enumerate(node.operands):
                if node.flows >> i & 1 and x.is_on_tape:
                    pending.append(x)
                else:
                    kept[x] = None
    return [x for x in kept if not x.is_ready]


class Work:
    """The nodes of one run, with a number for each value.

    The nodes' results count from 0 in their order, and `inputs` from -1 downwards.
    """

    def __init__(
        self, nodes: Sequence[Node], fetches: Sequence[Lazy], writes: Sequence[tuple[Lazy, Lazy]]
    ) -> None:
        """Each of `writes` is a value of state, and the one that is to take its place."""
        self.nodes, self.fetches, self.writes = nodes, fetches, writes
        self.inputs: dict[Lazy, int] = {}
        self.known: dict[int, int] = {}
        """For each result that an earlier run has left, the input that holds it."""
        self.starts: dict[Node | None, int] = {}
        key: list[Hashable] = []
        count, number_of = 0, self.number_of
        for node in nodes:
            key += node.signature.form, node.flows, *map(number_of, node.operands)
            self.starts[node] = count
            count += len(node.signature.types)
        key += "fetches", *map(number_of, fetches), "writes"
        key += [number_of(x) for pair in writes for x in pair]
        key += "inputs", *self.known.items()
        key += [x.type if x.cell else (len(x.type.shape), x.type.dtype, 0) for x in self.inputs]
        self.key = tuple(key)

    def number_of(self, value: Lazy) -> int:
        start = self.starts.get(value.node)
        if start is None:
            return self.inputs.setdefault(value, ~len(self.inputs))
        if value.array is not None:
            self.known[start + value.index] = self.inputs.setdefault(value, ~len(self.inputs))
        return start + value.index
