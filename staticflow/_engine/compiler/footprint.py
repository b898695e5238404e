"""The memory that each virtual IPU holds, and the error when it is more than it may have."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from staticflow._engine.plan.estimate import Estimate, carries_of
from staticflow._engine.plan.plan import Plan, Task
from staticflow._engine.plan.slots import Slot, SlotKind
from staticflow._engine.strategy.options import Schedule
from staticflow._engine.strategy.settings import Recomputation, Settings

_TENSORS_NAMED = 3


class _Listed(NamedTuple):
    nbytes: int
    description: str


class Footprint(NamedTuple):
    """The bytes on one IPU of a replica. Feeds and fetches are the caller's."""

    state: int
    """The IPU's weights and optimizer state, or its share of those that are sharded."""
    gradients: int
    in_flight: int
    """The results that wait for another task."""
    temporaries: int
    """The temporaries that do not fit in the memory of results in flight."""

    @property
    def total(self) -> int:
        return sum(self)


def footprints(plan: Plan, estimate: Estimate, settings: Settings) -> list[Footprint]:
    found = []
    for ipu, working in enumerate(estimate.ipu_bytes):
        tasks = [task for task in plan.tasks if task.ipu == ipu]
        memories = [estimate.memory[task] for task in tasks]
        state = sum(_state(tasks, settings).values()) + sum(x.prepared_bytes for x in memories)
        carries = sum(slot.type.nbytes for slot in carries_of(tasks))
        rings = min(sum(x.kept_bytes for x in memories), working - carries)
        found.append(Footprint(state, carries, rings, working - carries - rings))
    return found


def _state(tasks: list[Task], settings: Settings) -> dict[Slot, int]:
    shares: dict[Slot, int] = {}
    for task in reversed(tasks):
        is_optimizers = task.work.is_per_update  # Unless a pass, which comes earlier, reads it too.
        sharding = settings.optimizer_sharding if is_optimizers else settings.weight_sharding
        for slot in (*task.sources, *task.destinations):
            if isinstance(slot, Slot) and slot.kind is SlotKind.STATE:
                parts = sharding.parts if slot.type.size >= sharding.min_elements else 1
                shares[slot] = math.ceil(slot.type.nbytes / parts)
    return shares


def over_the_limit(plan: Plan, estimate: Estimate, settings: Settings) -> MemoryError:
    """Return the error that describes the fullest IPU, and what would help."""
    ipu, held = max(enumerate(footprints(plan, estimate, settings)), key=lambda x: x[1].total)
    tasks = [task for task in plan.tasks if task.ipu == ipu]
    stages = " and ".join(sorted({f"stage {task.stage}" for task in tasks}))
    largest = sorted(_tensors(tasks, estimate, settings), reverse=True)[:_TENSORS_NAMED]
    return MemoryError(
        f"IPU {plan.ipu_numbers[ipu]} ({stages}) needs {held.total:,} bytes, but "
        f"device_memory_limit is {settings.memory_limit:,}: {held.state:,} for weights and "
        f"optimizer state, {held.gradients:,} for gradient sums, {held.in_flight:,} for results "
        f"in flight and {held.temporaries:,} for temporaries.\nThe largest tensors:\n"
        + "".join(f"  {nbytes:,} bytes: {description}\n" for nbytes, description in largest)
        + f"What would help: {'; '.join(_remedies(held, settings))}."
    )


def _tensors(tasks: list[Task], estimate: Estimate, settings: Settings) -> Iterator[_Listed]:
    lasting = _state(tasks, settings) | {slot: slot.type.nbytes for slot in carries_of(tasks)}
    yield from (_Listed(nbytes, f"'{slot.name}', {slot.type}") for slot, nbytes in lasting.items())
    for memory in map(estimate.memory.__getitem__, tasks):
        for type, origin, copies in (*memory.temporaries, *memory.kept):
            times = f", for {copies} micro-batches" if copies > 1 else ""
            yield _Listed(type.nbytes * copies, f"{type} of {origin}{times}")


def _remedies(held: Footprint, settings: Settings) -> Iterator[str]:
    lasting = held.state + held.gradients
    if lasting < settings.memory_limit:
        if settings.training and settings.recomputation is Recomputation.OFF:
            yield f"set auto_recomputation to {3 if settings.pipelined else 1}"
        if settings.schedule is not Schedule.ONE_F_ONE_B:
            yield "set pipeline_schedule to '1f1b'"
        yield "use a smaller micro-batch, with more of them"
    if settings.ipus_per_replica > 1 and not settings.placed_by_cost:
        yield "move layers to another IPU, as virtual_graph_mode 2 does by itself"
    yield "spread the model over more IPUs"
    yield "store tensors in 16 bits"
