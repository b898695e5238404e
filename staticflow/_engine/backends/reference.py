"""Runs a Plan on one thread with the NumPy oracle: for debugging, tests and startup programs."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate
from typing import NoReturn

import numpy as np

import staticflow._engine.graph as g
from staticflow._engine.backends.cpu.backend import CPU
from staticflow._engine.backends.runner import Link, Progress, Runner, located
from staticflow._engine.graph import Array, Value
from staticflow._engine.plan.estimate import Estimate
from staticflow._engine.plan.plan import AllReduce, Plan, Run, Task, Work
from staticflow._engine.plan.slots import Slot, SlotKind, count_for
from staticflow._engine.program.store import Ledger


class ReferenceBackend:
    threads = 1
    takes_open_sizes = False

    def estimate(self, plan: Plan) -> Estimate:
        """Placement goes by the estimate, and an oracle must get the same plan as the kernels."""
        return CPU.estimate(plan)

    def load(self, plan: Plan, streams: Sequence[Slot], progress: Progress | None) -> Runner:
        return ReferenceRunner(plan, streams)

    def load_share(
        self, plan: Plan, streams: Sequence[Slot], progress: Progress | None, link: Link, cores: int
    ) -> NoReturn:
        raise RuntimeError("several ranks need the native backend; unset STATICFLOW_BACKEND")


REFERENCE = ReferenceBackend()


class ReferenceRunner:
    def __init__(self, plan: Plan, streams: Sequence[Slot]) -> None:
        self._plan, self._streams = plan, streams
        self._state: Mapping[Slot, Array] = {}
        self.committed = 0
        self.evaluate: Callable[[Task, tuple[int, ...], Sequence[Array]], list[Array]] = (
            lambda task, _, inputs: g.evaluate(task.graph, inputs)
        )
        """Computes a task for an update, a micro-batch and a replica. `verify` steps in here."""

    def bind(self, state: Mapping[Slot, Array], ledger: Ledger) -> None:
        self._state = state

    def run(self, arrays: Sequence[Array]) -> None:
        streams = {
            slot: array.reshape(self._plan.copies(slot) + slot.type.shape)
            for slot, array in zip(self._streams, arrays, strict=True)
        }
        self.committed = 0
        for update in range(self._plan.updates):
            for slot, array in self._one_update(update, streams).items():
                self._state[slot][...] = array
            self.committed += 1

    @functools.cached_property
    def _offsets(self) -> dict[Value, int]:
        kept = [x for task in self._plan.tasks for x in task.kept]
        return dict(zip(kept, accumulate([x.type.nbytes for x in kept], initial=0), strict=False))

    @property
    def kept_bytes(self) -> int:
        return sum(x.type.nbytes for x in self._offsets)

    def run_task(self, task: Task, arrays: Mapping[Slot, Array], kept: Array) -> None:
        def home(x: Value, slot: Slot | Task | None) -> Array:
            if isinstance(slot, Slot):
                return arrays[slot] if slot in arrays else np.empty(*slot.type)  # An effect.
            return np.ndarray(x.shape, x.dtype, kept, self._offsets[x])

        outputs = g.evaluate(task.graph, list(map(home, task.graph.inputs, task.sources)))
        for value, slot, array in zip(task.graph.outputs, task.destinations, outputs, strict=True):
            home(value, slot)[...] = array

    def _one_update(self, update: int, streams: Mapping[Slot, Array]) -> dict[Slot, Array]:
        """Fill this update's part of the fetches, and return the new state."""
        plan = self._plan
        carries = [
            {slot: np.zeros(*slot.type) for slot in plan.slots(SlotKind.CARRY)}
            for _ in range(plan.replicas)
        ]
        results: dict[tuple[Value, int], Array] = {}
        new_state: dict[Slot, Array] = {}

        def read(slot: Slot, micro_batch: int, replica: int) -> Array:
            if slot.kind is SlotKind.COUNTER:
                return np.array(count_for(slot, micro_batch, replica), slot.type.dtype)
            if slot in streams:
                return np.asarray(
                    streams[slot][(update, micro_batch, replica)[: len(plan.copies(slot))]]
                )
            return self._state[slot] if slot.kind is SlotKind.STATE else carries[replica][slot]

        def execute(run: Run, replica: int) -> None:
            task, m = run
            inputs = [
                read(source, m, replica) if isinstance(source, Slot) else results[value, replica]
                for value, source in zip(task.graph.inputs, task.sources, strict=True)
            ]
            try:
                outputs = self.evaluate(task, (update, m, replica), inputs)
            except Exception as error:
                located(plan, error, run, replica, update)
                raise
            state = [
                self._state[x] for x in task.sources if isinstance(x, Slot) and x in self._state
            ]
            for value, slot, array in zip(
                task.graph.outputs, task.destinations, outputs, strict=True
            ):
                if slot is None:
                    results[value, replica] = array
                elif slot.kind is SlotKind.STATE:
                    is_state = any(np.may_share_memory(array, operand) for operand in state)
                    new_state[slot] = array.copy() if is_state else array
                elif slot.kind is SlotKind.CARRY:
                    carries[replica][slot] = array
                else:
                    streams[slot][(update, m, replica)[: len(plan.copies(slot))]] = array

        # One micro-batch at a time, whatever the schedule. The update reads the first's results.
        passes = [task for task in plan.tasks if not task.work.is_per_update]
        first: dict[tuple[Value, int], Array] = {}
        for m in range(plan.micro_batches):
            for task, replica in itertools.product(passes, range(plan.replicas)):
                execute(Run(task, m), replica)
            first = first or dict(results)
        results.update(first)
        for action in itertools.chain(*plan.actions):
            for slot in action.slots if isinstance(action, AllReduce) else ():
                carries[0][slot] = functools.reduce(np.add, [own[slot] for own in carries])
        for work, task in itertools.product((Work.PREPARE, Work.UPDATE), plan.tasks):
            if task.work is work:
                execute(Run(task), 0)
        return new_state
