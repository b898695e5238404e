"""A whole step as one graph, with the places that its inputs come from and its results go to."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

from staticflow._engine.graph import DType, Graph, TensorType, Value, originating, pruned_values

PROBE = "@PROBE"
"""The one fetch of a plan that only finds a value which the real plan's sizes depend on."""
TRACKED = "@TRACKED"
"""A write that marks a gradient which the user wants automatic loss scaling to watch."""
LOSS_SCALE = "finalLossScale"
"""A fetch that a training strategy adds to the Program's variables."""
SHARED_KEY = "shared key"
"""A random key that is the same for all replicas."""


class SlotKind(enum.Enum):
    FEED = enum.auto()
    """One for each micro-batch."""
    KEY = enum.auto()
    """A random key for each micro-batch."""
    COUNTER = enum.auto()
    """The number of the micro-batch within its update."""
    SWITCH = enum.auto()
    """For each update, whether it trains, or else only evaluates."""
    FETCH = enum.auto()
    """One for each micro-batch."""
    LATE_FETCH = enum.auto()
    """One for each update."""
    STATE = enum.auto()
    """A variable of the scope, which only a committed update writes."""
    CARRY = enum.auto()
    """One for each replica, passed from micro-batch to micro-batch."""


@dataclass(frozen=True, eq=False)
class Slot:
    kind: SlotKind
    name: str
    type: TensorType
    declared: DType | None = None
    """For state that a strategy keeps in fewer bits, its dtype in the Program."""


@dataclass(frozen=True)
class Dataflow:
    reads: Mapping[Value, Slot]
    writes: Mapping[Slot, Value]
    gradients: Mapping[Value, str]
    """The values that may be summed over micro-batches, with their names."""

    @cached_property
    def graph(self) -> Graph:
        return Graph(tuple(self.reads), tuple(self.writes.values()))

    @property
    def is_probe(self) -> bool:
        return any(slot.name == PROBE for slot in self.writes)

    def with_effects(self, effects: Iterable[Value]) -> Dataflow:
        """Have these values computed, although nobody reads them."""
        sinks = {Slot(SlotKind.CARRY, "@EFFECT", effect.type): effect for effect in effects}
        return Dataflow(self.reads, {**self.writes, **sinks}, self.gradients)

    def pruned(self) -> Dataflow:
        """Drop the work in loops and branches that no write depends on."""
        new = pruned_values(self.graph)
        return self.renamed(new) if new else self

    def rewritten(self, rule: Callable[[Value], Value]) -> Dataflow:
        """Replace each node by what `rule` makes of it, once its operands are replaced."""
        new = {value: value for value in self.reads}
        for node in self.graph.nodes:
            with originating(node.provenance):
                new[node] = rule(node.rebuilt([new[x] for x in node.operands]))
        return self.renamed(new)

    def renamed(self, new: Mapping[Value, Value]) -> Dataflow:
        """Return the flow after a rewrite that has kept its inputs."""
        writes = {slot: new[value] for slot, value in self.writes.items()}
        gradients = {new[value]: name for value, name in self.gradients.items() if value in new}
        return Dataflow(self.reads, writes, gradients)
