"""A whole step as one graph, with the places that its inputs come from and its results go to."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

from staticflow._engine.graph import (
    Graph,
    Phase,
    Value,
    pruned_values,
    rewritten_values,
    verify,
)
from staticflow._engine.plan.slots import PROBE, Slot, SlotKind

TRACKED = "@TRACKED"
"""A write that marks a gradient which the user wants automatic loss scaling to watch."""


@dataclass(frozen=True)
class Dataflow:
    reads: Mapping[Value, Slot]
    writes: Mapping[Slot, Value]
    gradients: Mapping[Value, str]
    """The values that may be summed over micro-batches, with their names."""

    @cached_property
    def graph(self) -> Graph:
        return Graph(tuple(self.reads), tuple(self.writes.values()))

    @cached_property
    def used_gradients(self) -> list[Value]:
        """The gradients that the update reads, in the order that it reads them."""
        updating = [x for x in self.graph.nodes if x.site.phase is Phase.UPDATE]
        return list({x: None for node in updating for x in node.operands if x in self.gradients})

    @property
    def is_probe(self) -> bool:
        return any(slot.name == PROBE for slot in self.writes)

    def verified(self) -> Dataflow:
        verify(self.graph)
        for value, slot in (*self.reads.items(), *((x, slot) for slot, x in self.writes.items())):
            if value.type != slot.type:
                raise ValueError(f"{value} does not fit {slot}, a {slot.type}")
        return self

    def __str__(self) -> str:
        reads, writes = (", ".join(map(str, x)) for x in (self.reads.values(), self.writes))
        return f"reads {reads}\nwrites {writes}\n{self.graph}"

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
        new = rewritten_values(self.graph, rule)
        return self.renamed(new) if new else self

    def renamed(self, new: Mapping[Value, Value]) -> Dataflow:
        """Return the flow after a rewrite that has kept its inputs."""
        writes = {slot: new[value] for slot, value in self.writes.items()}
        gradients = {new[value]: name for value, name in self.gradients.items() if value in new}
        return Dataflow(self.reads, writes, gradients)
