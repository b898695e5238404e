"""What the compiler is asked for."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from staticflow._engine.compiler.placement import Placement, place
from staticflow._engine.graph import Array, TensorType
from staticflow._engine.program import Block, Operator
from staticflow._engine.strategy.settings import Settings


@dataclass(frozen=True)
class Request:
    block: Block
    ops: Sequence[Operator]
    """The ops of the block that are to run."""
    feeds: Mapping[str, TensorType]
    """The type of each feed, for one micro-batch."""
    fetches: Sequence[str]
    settings: Settings = field(default_factory=Settings)
    answers: Sequence[Array] = ()
    """The results of the probes so far. A plan that `is_probe` gives one more."""
    chosen_placement: Placement | None = None

    @cached_property
    def placement(self) -> Placement:
        return self.chosen_placement or place(self.ops, self.settings)

    @property
    def stages(self) -> int:
        return len(self.placement.ipus)
