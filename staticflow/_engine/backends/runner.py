"""What the two backends have in common."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

from staticflow._engine.compiler.dataflow import Slot
from staticflow._engine.graph import Array, Origin, TensorType, reworded
from staticflow._engine.plan.plan import Plan, Run

Progress = Callable[[int, int], object]


class Runner(Protocol):
    """Executes a Plan over arrays that its caller owns."""

    committed: int
    """How many updates the last run completed, also if it failed."""

    def bind(self, state: Mapping[Slot, Array]) -> None:
        """Take the arrays that later runs read and update in place."""

    def run(self, arrays: Sequence[Array]) -> None:
        """Run with an array for each of the streams that the runner was made for."""


def located(plan: Plan, error: Exception, run: Run, replica: int, update: int) -> Exception:
    """Return `error`, saying which worker met it if there is more than one candidate."""
    if len(plan.actions) * plan.replicas * plan.micro_batches * plan.updates == 1:
        return error
    micro_batch = update * plan.micro_batches + run.micro_batch
    return reworded(
        error, after=f" [stage {run.task.stage}, replica {replica}, micro-batch {micro_batch}]"
    )


def memory_refused(
    nbytes: int, purpose: str, largest: TensorType, origin: Origin | None, stage: int
) -> MemoryError:
    return MemoryError(
        f"cannot allocate {nbytes} bytes for {purpose}. The largest tensor is {largest}, "
        f"{largest.nbytes} bytes, from {origin} on stage {stage}; make it smaller, for example "
        "by smaller micro-batches with gradient accumulation"
    )
