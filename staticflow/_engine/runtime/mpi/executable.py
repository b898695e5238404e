"""An Executable whose virtual IPUs are spread over the ranks of a job."""

from __future__ import annotations

import zlib
from collections.abc import Mapping, Sequence

import numpy as np

from staticflow._engine.backends.runner import Backend, Progress, Runner, located
from staticflow._engine.graph import Array, TensorType
from staticflow._engine.locks import ForkSafeLock
from staticflow._engine.plan.fingerprint import fingerprint
from staticflow._engine.plan.plan import Plan
from staticflow._engine.plan.ranks import Layout
from staticflow._engine.plan.shares import share_of
from staticflow._engine.plan.slots import Slot, SlotKind
from staticflow._engine.plan.state_sharding import keepers_of
from staticflow._engine.program.random_stream import RandomStream
from staticflow._engine.program.scope import (
    Scope,
    lock_of,
)
from staticflow._engine.program.store import Ledger
from staticflow._engine.runtime.executable import Executable
from staticflow._engine.runtime.mpi.custody import Custody
from staticflow._engine.runtime.mpi.exchanges import Exchanges
from staticflow._engine.runtime.mpi.world import Ballot, raw, world
from staticflow._engine.strategy.settings import Distribution, Settings
from staticflow._launcher import get_world_size

_FETCHES = SlotKind.FETCH, SlotKind.LATE_FETCH
_taking_turns = ForkSafeLock()
"""All scopes talk to the other ranks through the same communicators."""


class DistributedExecutable(Executable):
    def __init__(
        self,
        plan: Plan,
        feed_names: Sequence[str],
        backend: Backend,
        progress: Progress | None,
        settings: Settings,
    ) -> None:
        if plan.is_probe:
            raise NotImplementedError(
                "sizes that depend on data, as those of x[mask] do, need a single rank; "
                "use `where` and fixed sizes"
            )
        self._settings = settings
        self._shares_data = settings.distribution is Distribution.SPREAD
        self._fingerprint = fingerprint(plan, settings.distribution, settings.optimizer_sharding)
        super().__init__(plan, feed_names, backend, progress)
        self._fetch_types = [self._runner.type_of(slot) for slot in self.fetches]

    def _make_runner(
        self, streams: Sequence[Slot], backend: Backend, progress: Progress | None
    ) -> Runner:
        self._runner = _RankRunner(self.plan, streams, backend, progress, self._settings)
        return self._runner

    def run(
        self, feeds: Sequence[Array], scope: Scope, stream: RandomStream, trains: bool = True
    ) -> list[Array]:
        with lock_of(scope), _taking_turns, world().in_step():
            key = self._meet(feeds, scope, stream, trains)
            common = RandomStream.at(key)
            try:
                return super().run(feeds, scope, common, trains)
            finally:
                stream.advance(int(common.peek(1)[0]) - key)

    def _meet(
        self, feeds: Sequence[Array], scope: Scope, stream: RandomStream, trains: bool
    ) -> int:
        """Check that all ranks are about to do the same, and return rank 0's next random key."""
        plan, data, rank = self._fingerprint + trains, 0, world().rank
        for array in feeds if self._shares_data else ():
            data = zlib.crc32(raw(array).data, data)
        is_unbound = self._bound != (lock_of(scope), lock_of(scope).replacements)
        ballot = Ballot(False, plan, -plan, data, -data, is_unbound)
        own_key = {} if rank else {"key": int(stream.peek(1).view(np.int64)[0])}
        outcome = world().vote(ballot._replace(**own_key))
        if not outcome.negated_plan:
            raise world().refusal(
                f"rank {rank} is starting a run, but another is at a barrier or in a collective"
            )
        if outcome.plan != -outcome.negated_plan:
            other = outcome.plan if outcome.plan != plan else -outcome.negated_plan
            raise world().refusal(
                f"the ranks hold different plans: rank {rank} is about to run {plan:014x}, and "
                f"another rank {other:014x}. All must build the same Program and strategy, and "
                "run their compiled programs in the same order"
            )
        if outcome.data != -outcome.negated_data:
            raise world().refusal(
                f"rank {rank} was fed other data than some other rank. With enable_distribution "
                "all feed the same whole batch, so seed any shuffling; for data of its own on each "
                "rank, set enable_distributed_replicated_graphs"
            )
        if outcome.wants_state:
            self._bound = None
        return outcome.key % 2**64

    def _bind(self, scope: Scope) -> None:
        ledger = lock_of(scope)
        self.runner.bind(self._runner.custody.settle(scope), ledger)
        self._bound = ledger, ledger.replacements


class _RankRunner:
    """Runs this rank's share an update at a time, on its part of the feeds."""

    def __init__(
        self,
        plan: Plan,
        streams: Sequence[Slot],
        backend: Backend,
        progress: Progress | None,
        settings: Settings,
    ) -> None:
        self._plan, self._streams, self.committed = plan, streams, 0
        self._shares_data = settings.distribution is Distribution.SPREAD
        self._layout = layout = Layout.of(plan, get_world_size(), self._shares_data)
        self._world, rank = world(), world().rank
        keepers = keepers_of(plan, layout, settings.optimizer_sharding)
        self._share = share = share_of(plan, layout, rank, keepers)
        self.custody = Custody(self._world, keepers, set(plan.read_slots))
        self._own_streams = share.plan.slots(
            SlotKind.FEED, SlotKind.KEY, SlotKind.SWITCH, *_FETCHES
        )
        self._exchanges = Exchanges(self._world, share, layout)
        self.native = backend.load_share(
            share.plan, self._own_streams, progress, self._exchanges, self._world.cores
        )
        self._exchanges.attach(self.native)
        self.native.locate = lambda error, run, replica, _: located(
            plan, error, run, layout.replicas(rank)[replica], self.committed
        )
        self._fetches_by_rank = [self._fetches_of(rank) for rank in range(self._world.size)]

    def type_of(self, slot: Slot) -> TensorType:
        """Return the type of the caller's array for a stream."""
        is_whole = self._shares_data or slot.kind is SlotKind.KEY
        return self._part(slot, None if is_whole else self._world.rank)

    def bind(self, state: Mapping[Slot, Array], ledger: Ledger) -> None:
        self._ledger = ledger
        self.native.bind(state, ledger)

    def run(self, arrays: Sequence[Array]) -> None:
        world, exchanges, self.committed = self._world, self._exchanges, 0
        pairs = zip(self._streams, arrays, strict=True)
        given = {slot: array.reshape(self.type_of(slot).shape) for slot, array in pairs}
        own = {slot: self._own_part(slot, given) for slot in self._own_streams}
        if self._plan.writes_state:
            self.custody.level_scalars()
        world.is_updating = True
        try:
            for update in range(self._plan.updates):
                with world.together(exchanges.clear_up) as vote:
                    exchanges.begin(vote)
                    try:
                        self.native.run([array[update : update + 1] for array in own.values()])
                    finally:
                        exchanges.leave_tapes()
                self.committed += 1
                exchanges.end()
                self.custody.refresh()
                self._ledger.changes += self._plan.writes_state
        finally:
            world.is_updating = False
        if self._shares_data:
            self._gather(own, given)

    def _part(self, slot: Slot, rank: int | None) -> TensorType:
        copies = self._plan.copies(slot)
        if rank is not None and len(copies) > 1:
            copies = *copies[:2], len(self._layout.replicas(rank))
        return slot.type.with_shape(copies + slot.type.shape)

    def _region(self, slot: Slot, rank: int) -> tuple[slice, ...]:
        replicas = self._layout.replicas(rank)
        whole = slice(None), slice(None), slice(replicas.start, replicas.stop)
        return whole[: len(self._plan.copies(slot))]

    def _own_part(self, slot: Slot, given: Mapping[Slot, Array]) -> Array:
        if original := self._share.first_replicas.get(slot):
            return given[original][:, :, :1].repeat(self._share.plan.replicas, axis=2)
        if self._shares_data or slot.kind is SlotKind.KEY:
            return np.ascontiguousarray(given[slot][self._region(slot, self._world.rank)])
        return given[slot]

    def _fetches_of(self, rank: int) -> dict[Slot, TensorType]:
        tasks = [task for task in self._plan.tasks if task.ipu in self._layout.ipus(rank)]
        slots = [x for task in tasks for x in task.destinations if x and x.kind in _FETCHES]
        return {slot: self._part(slot, rank) for slot in slots}

    def _gather(self, own: Mapping[Slot, Array], given: Mapping[Slot, Array]) -> None:
        """Give every rank all the fetches."""
        world, by_rank = self._world, self._fetches_by_rank
        sizes = [sum(type.nbytes for type in types.values()) for types in by_rank]
        parts = [raw(own[slot]) for slot in by_rank[world.rank]]
        gathered = world.joined(np.concatenate([np.empty(0, np.uint8), *parts]), sizes)
        offset = 0
        for rank, types in enumerate(by_rank):
            for slot, (shape, dtype) in types.items():
                part = np.ndarray(shape, dtype, gathered, offset)
                given[slot][self._region(slot, rank)] = part
                offset += part.nbytes
