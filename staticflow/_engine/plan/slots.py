"""The places that a step's inputs come from and its results go to."""

from __future__ import annotations

import enum
from dataclasses import dataclass

from staticflow._engine.graph import INT32, DType, TensorType

GRADIENT_SUM = "@SUM"
EACH_REPLICA = "@REPLICAS"
"""The suffix of a state's name for the variable with a row for each replica's own value of it."""
COUNTER = TensorType((), INT32)
REPLICA = "replica"
"""The counter that numbers the replicas, over all ranks."""
PROBE = "@PROBE"
"""The one fetch of a plan that only finds a value which the real plan's sizes depend on."""
LOSS_SCALE = "finalLossScale"
"""A fetch that a training strategy adds to the Program's variables."""
SHARED_KEY = "shared key"
"""A random key that is the same for all replicas."""


class SlotKind(enum.Enum):
    FEED = enum.auto()
    """An input, with a value for each micro-batch."""
    KEY = enum.auto()
    """A random key for each micro-batch."""
    COUNTER = enum.auto()
    """The number of the micro-batch within its update, or that of the `REPLICA`."""
    SWITCH = enum.auto()
    """For each update, whether it trains, or else only evaluates."""
    FETCH = enum.auto()
    """An output, with a value for each micro-batch."""
    LATE_FETCH = enum.auto()
    """An output that the update computes, and so has one value for each update."""
    STATE = enum.auto()
    """A variable of the scope, which only a committed update writes."""
    CARRY = enum.auto()
    """A value of one replica that is passed from micro-batch to micro-batch."""


@dataclass(frozen=True, eq=False)
class Slot:
    kind: SlotKind
    name: str
    type: TensorType
    declared: DType | None = None
    """For state that a strategy keeps in fewer bits, its dtype in the Program."""

    def __str__(self) -> str:
        return f"{self.kind.name.lower()} {self.name!r}"


def is_gradient_sum(slot: Slot) -> bool:
    return slot.kind is SlotKind.CARRY and slot.name.endswith(GRADIENT_SUM)


def count_for(counter: Slot, micro_batch: int, replica: int) -> int:
    return replica if counter.name == REPLICA else micro_batch
