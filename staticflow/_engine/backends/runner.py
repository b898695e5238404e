"""What a backend offers, and the errors that all of them word alike."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

from staticflow._engine.graph import Array, Origin, TensorType, reworded
from staticflow._engine.plan.estimate import Estimate
from staticflow._engine.plan.plan import Exchange, Plan, Run, Task
from staticflow._engine.plan.slots import Slot
from staticflow._engine.program.store import Ledger

Progress = Callable[[int, int], object]


class Runner(Protocol):
    """Executes a Plan over arrays that its caller owns."""

    committed: int
    """How many updates the last run completed, also if it failed."""

    def bind(self, state: Mapping[Slot, Array], ledger: Ledger) -> None:
        """Take the arrays that later runs read and update in place, and their scope's ledger."""

    def run(self, arrays: Sequence[Array]) -> None:
        """Run with an array for each of the streams that the runner was made for."""


class TaskRunner(Protocol):
    """Executes a Plan for one worker and one micro-batch, without state, a task at a time."""

    @property
    def kept_bytes(self) -> int:
        """How much memory holds what the tasks leave for each other."""

    def run_task(self, task: Task, arrays: Mapping[Slot, Array], kept: Array) -> None:
        """Run with an array for each stream of the task. It uses up what it reads of `kept`."""


class OpenRunner(Runner, Protocol):
    """Executes a Plan with open sizes."""

    def sized(self, values: Sequence[Any]) -> Callable[[], None]:
        """Return a function that readies it for the shape whose recording has these values."""


class Link(Protocol):
    """Connects a rank's share of a plan to the other ranks."""

    first_replica: int
    """The number that its first replica has in the whole plan."""
    background: int
    """The address of a record whose first word is a function, to call with it between kernels."""

    def record_of(self, exchange: Exchange, replica: int) -> int:
        """Return the address of a record whose first word is the function that carries it out."""

    def failure(self, exchange: Exchange, replica: int) -> Exception:
        """Return why that function has failed."""

    def check(self) -> None:
        """Raise if the run should stop."""


class LinkedRunner(Runner, Protocol):
    """Executes a rank's share of a plan."""

    locate: Callable[[Exception, Run, int, int], Exception]
    """Words an error, as `located` does."""

    def memory_of(self, exchange: Exchange, replica: int) -> list[Array]:
        """Return the bytes of each of its copies."""


class Backend(Protocol):
    """A way to run Plans. The `streams` are the slots whose arrays each run is given."""

    @property
    def threads(self) -> int: ...

    @property
    def takes_open_sizes(self) -> bool:
        """Whether, for now, it loads a plan with open sizes, as an `OpenRunner`."""

    def estimate(self, plan: Plan) -> Estimate: ...

    def load(self, plan: Plan, streams: Sequence[Slot], progress: Progress | None) -> Runner: ...

    def load_share(
        self, plan: Plan, streams: Sequence[Slot], progress: Progress | None, link: Link, cores: int
    ) -> LinkedRunner:
        """Load a rank's share of a plan, which has so many of the host's cores to itself."""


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
