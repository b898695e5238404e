"""A Plan that is ready to run: binds the scope's state, and holds the transaction around a run."""

from __future__ import annotations

import math
import threading
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from staticflow._engine.backends.initializers import InitializerRunner, is_separable
from staticflow._engine.backends.reference import REFERENCE
from staticflow._engine.backends.runner import Backend, Progress, Runner, memory_refused
from staticflow._engine.graph import Array, TensorType, is_half, wide
from staticflow._engine.plan.plan import Plan
from staticflow._engine.plan.slots import SHARED_KEY, Slot, SlotKind
from staticflow._engine.program import scaling_state
from staticflow._engine.program.random_stream import RandomStream
from staticflow._engine.program.scope import Scope, lock_of, store_of
from staticflow._engine.program.store import Ledger, aligned_empty
from staticflow._engine.runtime.deferral import initialize_lazily
from staticflow._launcher import get_world_size


class Executable:
    def __init__(
        self,
        plan: Plan,
        feed_names: Sequence[str],
        backend: Backend,
        progress: Progress | None = None,
    ) -> None:
        self.plan = plan
        feeds, keys = plan.slots(SlotKind.FEED), plan.slots(SlotKind.KEY)
        self.fetches = plan.slots(SlotKind.FETCH, SlotKind.LATE_FETCH)
        self._feed_order = [feed_names.index(slot.name) for slot in feeds]
        self._key_count = math.prod(plan.copies(keys[0])) if keys else 0
        self._bound: tuple[Ledger, int] | None = None
        self._new_state: dict[str, Array] = {}
        self._keys, switches = keys, plan.slots(SlotKind.SWITCH)
        self._switches = {x: [np.full(plan.updates, x)] * len(switches) for x in (False, True)}
        streams = [*feeds, *self.fetches, *switches, *keys]

        self._starts_afresh = _only_initializes(plan) and is_separable(plan)
        self.runner = self._make_runner(streams, backend, progress)
        self._defers = get_world_size() > 1 and self._starts_afresh
        self.expect(self.fetches)
        self._in_use = threading.Lock()
        self._arguments = feed_names, backend

    def _make_runner(
        self, streams: Sequence[Slot], backend: Backend, progress: Progress | None
    ) -> Runner:
        if self._starts_afresh:
            return InitializerRunner(self.plan)
        chosen = REFERENCE if _only_initializes(self.plan) else backend
        return chosen.load(self.plan, streams, progress)

    def expect(self, fetches: Sequence[Slot]) -> None:
        """Have later runs fetch arrays of these types."""
        self._fetch_types = [(self.plan.copies(x) + x.type.shape, x.type.dtype) for x in fetches]

    @cached_property
    def _twin(self) -> Executable:
        """A second executable, which serves another scope while this one is running."""
        return Executable(self.plan, *self._arguments)

    def run(
        self, feeds: Sequence[Array], scope: Scope, stream: RandomStream, trains: bool = True
    ) -> list[Array]:
        """Return an array for each of `fetches`, with the leading axes of `Plan.copies`."""
        if self._defers:
            initialize_lazily(self.plan, scope, stream.peek(1))
            stream.advance(self._key_count)
            return []
        try:
            fetched = [np.empty(shape, dtype) for shape, dtype in self._fetch_types]
        except MemoryError:
            raise self._refusal(self.fetches, "the fetches") from None
        arrays = [feeds[i] for i in self._feed_order] + fetched + self._switches[trains]
        ledger = lock_of(scope)
        with ledger:
            self._run_alone(arrays, scope, ledger, stream)
        return fetched

    def _run_alone(
        self, arrays: list[Array], scope: Scope, ledger: Ledger, stream: RandomStream
    ) -> None:
        if ledger.is_running:
            raise RuntimeError("a signal handler cannot start a run while another is under way")
        if not self._in_use.acquire(False):
            return self._twin._run_alone(arrays, scope, ledger, stream)
        try:
            ledger.is_running = True
            if self._bound != (ledger, ledger.replacements):
                self._bind(scope)
            self._transact(arrays, scope, ledger, stream)
        finally:
            ledger.is_running = False
            self._in_use.release()

    def _transact(
        self, arrays: list[Array], scope: Scope, ledger: Ledger, stream: RandomStream
    ) -> None:
        if self._key_count:
            keys, replicas = stream.take(self._key_count), self.plan.replicas
            for slot in self._keys:
                is_shared = slot.name == SHARED_KEY
                arrays.append(keys[::replicas].repeat(replicas) if is_shared else keys)
        try:
            self.runner.run(arrays)
        except BaseException as error:
            done, updates = self.runner.committed, self.plan.updates
            if self._key_count:
                stream.give_back(keys[self._key_count // updates * done :])
            if updates > 1:
                note = f"{done} of this run's {updates} updates were committed"
                error.args = (f"{error}; {note}" if str(error) else note,)
            raise
        finally:
            if self.plan.writes_state:
                ledger.changes += 1
            if self._new_state and self.runner.committed:
                self._publish(scope)

    def _bind(self, scope: Scope) -> None:
        state, new_state = {}, {}
        if not self._starts_afresh:
            for slot in self.plan.written_slots:
                if slot.kind is SlotKind.STATE:
                    store_of(scope).detach(slot.name)
            state = state_in(scope, self.plan)
        for slot in self.plan.slots(SlotKind.STATE):
            if slot not in state:
                try:
                    state[slot] = new_state[slot.name] = aligned_empty(slot.type)
                except MemoryError:
                    raise self._refusal([slot], f"'{slot.name}'") from None
        ledger = lock_of(scope)
        self.runner.bind(state, ledger)
        self._bound, self._new_state = (ledger, ledger.replacements), new_state

    def _refusal(self, slots: Sequence[Slot], purpose: str) -> MemoryError:
        nbytes = sum(math.prod(self.plan.copies(slot)) * slot.type.nbytes for slot in slots)
        largest = max(slots, key=lambda slot: slot.type.nbytes)
        task = next(task for task in self.plan.tasks if largest in task.destinations)
        origin = task.graph.outputs[task.destinations.index(largest)].origin
        return memory_refused(nbytes, purpose, largest.type, origin, task.stage)

    def _publish(self, scope: Scope) -> None:
        """Add to the scope the variables that this run has written for the first time."""
        self.runner.bind({}, lock_of(scope))
        self._bound = None
        while self._new_state:
            name = next(iter(self._new_state))
            store_of(scope).cell(name).adopt(self._new_state.pop(name))


def state_in(scope: Scope, plan: Plan) -> dict[Slot, Array]:
    """Return the live arrays of the plan's state. Only one that it never reads may be missing."""
    read = set(plan.read_slots)
    arrays = {slot: live_state(scope, slot, slot in read) for slot in plan.slots(SlotKind.STATE)}
    return {slot: array for slot, array in arrays.items() if array is not None}


def live_state(scope: Scope, slot: Slot, is_read: bool) -> Array | None:
    if scaling_state.part_of(slot.name) and not store_of(scope).has(slot.name):
        store_of(scope).set_all({slot.name: scaling_state.start_of(slot.name)})
    array = store_of(scope).live(slot.name, slot.type.dtype, slot.declared or slot.type.dtype)
    if array is not None and (array.shape, array.dtype) == slot.type:
        return array
    if not is_read:
        return None
    if array is None:
        raise RuntimeError(
            f"'{slot.name}' has no value in the scope; run the startup program first, "
            "in the same scope: executor.run(startup_program)"
        )
    raise state_mismatch(slot, TensorType(array.shape, array.dtype))


def state_mismatch(slot: Slot, found: TensorType) -> ValueError:
    return ValueError(
        f"the Program declares '{slot.name}' as {slot.type}, but the scope holds {found}; "
        + _remedy(slot, found)
    )


def _only_initializes(plan: Plan) -> bool:
    """Whether the plan is a startup program, which runs in less time than compiling takes."""
    reads_nothing = all(slot.kind is SlotKind.KEY for slot in plan.read_slots)
    return reads_nothing and (not plan.tasks or bool(plan.slots(SlotKind.STATE)))


def _remedy(slot: Slot, held: TensorType) -> str:
    if held.shape == slot.type.shape and held.dtype == wide(slot.type.dtype):
        return "call static.amp.cast_parameters_to_fp16, or amp_init, after the startup program"
    if held.shape == slot.type.shape and is_half(held.dtype):
        return "cast this Program with static.amp too, or run the startup program"
    return "set it again or run the startup program"
