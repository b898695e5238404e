"""A program compiled under a strategy, which lays out the feeds and fetches of its runs."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from staticflow._engine.graph import Array, TensorType
from staticflow._engine.plan.ranks import in_this_job
from staticflow._engine.plan.slots import SlotKind
from staticflow._engine.program import Program
from staticflow._engine.program.random_stream import GLOBAL_STREAM, RandomStream
from staticflow._engine.program.scope import Scope, lock_of
from staticflow._engine.runtime.executable import Executable
from staticflow._engine.runtime.feeds import Inputs
from staticflow._engine.strategy.ipu_strategy import IpuStrategy, only_evaluates
from staticflow._engine.strategy.options import UNSET_SEED
from staticflow._engine.strategy.settings import Settings

Finder = Callable[[Sequence[Array], Scope, RandomStream], Executable]


class Compilation:
    def __init__(
        self,
        program: Program,
        scope: Scope,
        strategy: IpuStrategy,
        executable: Executable,
        types: Mapping[str, TensorType],
        fetches: Sequence[str],
        find: Finder | None = None,
    ) -> None:
        """The `types` are those of one micro-batch's inputs.

        If sizes depend on data, `find` gives the executable that suits a run.
        """
        self._find, self.has_probes = find, find is not None
        self.scope, self.executable, self.types = scope, executable, types
        self._live_strategy, self.strategy = strategy, in_this_job(strategy)
        self.settings = settings = Settings.of(self.strategy)
        self.inputs, self.fetches = Inputs(program, types), dict.fromkeys(fetches)
        option = self.strategy.get_option
        self._replicas = option("replicated_graph_count")
        self.count = settings.batches * settings.accumulation * self._replicas
        self._sizes = [self.count * type.size for type in types.values()]

        seed = option("random_seed")
        self.stream = GLOBAL_STREAM if seed == UNSET_SEED else RandomStream(seed)
        # Paddle lists these axes in the reverse of their order in memory.
        self.leading_axes = (
            *([self._replicas] if option("enable_replicated_graphs") else []),
            *([settings.accumulation] if option("enable_gradient_accumulation") else []),
            *([settings.batches] if settings.batches > 1 else []),
        )

    def executable_for(
        self, arrays: Sequence[Array], scope: Scope, stream: RandomStream
    ) -> Executable:
        if [array.size for array in arrays] != self._sizes:
            self._refuse_sizes(arrays)
        return self._find(arrays, scope, stream) if self._find else self.executable

    def run(
        self, feed: Mapping[str, Any], fetches: Sequence[str], scope: Scope | None
    ) -> dict[str, Array]:
        if not all(map(self.fetches.__contains__, fetches)):
            raise ValueError(
                f"cannot fetch {sorted(set(fetches) - set(self.fetches))}: the program was "
                f"compiled to fetch {sorted(self.fetches)}; give compile a longer fetch_list"
            )
        return self.run_on(self.inputs.arrays(feed), scope)

    def run_on(self, arrays: Sequence[Array], scope: Scope | None = None) -> dict[str, Array]:
        """Run on what `inputs` has made of a feed, and return every fetch."""
        scope, fetched = scope or self.scope, {}
        evaluates = only_evaluates(self._live_strategy)
        with lock_of(scope):
            executable = self.executable = self.executable_for(arrays, scope, self.stream)
            results = executable.run(arrays, scope, self.stream, not evaluates)
        for slot, array in zip(executable.fetches, results, strict=True):
            if slot.kind is SlotKind.LATE_FETCH:  # Every micro-batch reports its update's value.
                array = np.repeat(array, self.count // len(array), axis=0)
            fetched[slot.name] = array.reshape(self.leading_axes + slot.type.shape)
        return fetched

    def _refuse_sizes(self, arrays: Sequence[Array]) -> None:
        settings = self.settings
        for (name, type), array in zip(self.types.items(), arrays, strict=True):
            rows = math.prod(type.shape[:1])
            if array.size != self.count * type.size:
                raise ValueError(
                    f"input '{name}' needs {self.count * rows} rows of shape "
                    f"{list(type.shape[1:])} ({self.count * type.size} elements): "
                    f"batches_per_step {settings.batches} x "
                    f"accumulation_factor {settings.accumulation} x "
                    f"replicated_graph_count {self._replicas} x micro-batch size {rows}. "
                    f"It was fed shape {list(array.shape)} ({array.size} elements); "
                    "drop or fill a short batch"
                )
