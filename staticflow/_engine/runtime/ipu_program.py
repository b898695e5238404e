"""A compiled program, which lays out the feeds and fetches of its runs."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from staticflow._engine.compiler.dataflow import SlotKind
from staticflow._engine.graph import Array, TensorType
from staticflow._engine.plan.ranks import in_this_job
from staticflow._engine.plan.simulator import diagram
from staticflow._engine.program import Program
from staticflow._engine.program.random_stream import GLOBAL_STREAM, RandomStream
from staticflow._engine.program.scaling_state import SKIPPED, part_of
from staticflow._engine.program.scope import Scope, StateLock, Tensor
from staticflow._engine.runtime.executable import Executable
from staticflow._engine.runtime.feeds import Inputs
from staticflow._engine.runtime.variants import Variants
from staticflow._engine.strategy.ipu_strategy import IpuStrategy
from staticflow._engine.strategy.options import UNSET_SEED
from staticflow._engine.strategy.settings import Settings


class IpuProgram(Program):
    """What `IpuCompiledProgram.compile` returns. Each run takes B * A * R micro-batches."""

    def __init__(
        self,
        program: Program,
        scope: Scope,
        strategy: IpuStrategy,
        executable: Executable,
        types: Mapping[str, TensorType],
        fetches: Sequence[str],
    ) -> None:
        """Take `program` over. The `types` are those of one micro-batch's inputs."""
        vars(self).update(vars(program))
        for block in self.blocks:
            block.program = self
        self._scope, self._executable, self._types = scope, executable, types
        self._live_strategy, self._strategy = strategy, in_this_job(strategy)
        self._settings = settings = Settings.of(self._strategy)
        self._inputs, self._fetches = Inputs(program, types), dict.fromkeys(fetches)
        option = self._strategy.get_option
        self._replicas = option("replicated_graph_count")
        self._count = settings.batches * settings.accumulation * self._replicas
        self._sizes = [self._count * type.size for type in types.values()]

        seed = option("random_seed")
        self._stream = GLOBAL_STREAM if seed == UNSET_SEED else RandomStream(seed)
        # Paddle lists these axes in the reverse of their order in memory.
        self._leading_axes = (
            *([self._replicas] if option("enable_replicated_graphs") else []),
            *([settings.accumulation] if option("enable_gradient_accumulation") else []),
            *([settings.batches] if settings.batches > 1 else []),
        )

    @property
    def feed_names(self) -> list[str]:
        """The inputs that each run needs."""
        return list(self._types)

    @property
    def fetch_names(self) -> list[str]:
        """What a run can fetch."""
        return list(self._fetches)

    @property
    def skipped_updates(self) -> int:
        """How many updates automatic loss scaling has left out, for gradients that overflowed."""
        names = [x.name for x in self._executable.plan.slots(SlotKind.STATE)]
        counts = [self._scope._array(name) for name in names if part_of(name) == SKIPPED]
        return sum(int(count) for count in counts if count is not None)

    def state_dict(self, mode: str = "all", scope: Scope | None = None) -> dict[str, Tensor]:
        """As a Program's, but of the scope that it was compiled for unless another is given."""
        return super().state_dict(mode, scope or self._scope)

    def set_state_dict(self, state_dict: Mapping[str, Any], scope: Scope | None = None) -> None:
        """As a Program's, but in the scope that it was compiled for unless another is given."""
        super().set_state_dict(state_dict, scope or self._scope)

    def describe_schedule(self) -> str:
        """Return a diagram of what each virtual IPU does for one update."""
        return diagram(self._executable.plan)

    def describe_host_calls(self) -> list[str]:
        """Return the op, the user's line and the stage of each call that Python must serve."""
        calls = self._executable.plan.host_calls
        return [f"{x.origin}, {x.site.phase.name.lower()} on stage {x.site.stage}" for x in calls]

    def _run(
        self, feed: Mapping[str, Any], fetches: Sequence[str], scope: Scope | None
    ) -> dict[str, Array]:
        if not all(map(self._fetches.__contains__, fetches)):
            raise ValueError(
                f"cannot fetch {sorted(set(fetches) - set(self._fetches))}: the program was "
                f"compiled to fetch {sorted(self._fetches)}; give compile a longer fetch_list"
            )
        arrays = self._inputs.arrays(feed)
        if [array.size for array in arrays] != self._sizes:
            self._refuse_sizes(arrays)
        executable, fetched = self._executable, {}
        evaluates = self._live_strategy._values["runtime_options.enable_eval"]
        results = executable.run(arrays, scope or self._scope, self._stream, not evaluates)
        for slot, array in zip(executable.fetches, results, strict=True):
            if slot.kind is SlotKind.LATE_FETCH:  # Every micro-batch reports its update's value.
                array = np.repeat(array, self._count // len(array), axis=0)
            fetched[slot.name] = array.reshape(self._leading_axes + slot.type.shape)
        return fetched

    def _refuse_sizes(self, arrays: Sequence[Array]) -> None:
        settings = self._settings
        for (name, type), array in zip(self._types.items(), arrays, strict=True):
            rows = math.prod(type.shape[:1])
            if array.size != self._count * type.size:
                raise ValueError(
                    f"input '{name}' needs {self._count * rows} rows of shape "
                    f"{list(type.shape[1:])} ({self._count * type.size} elements): "
                    f"batches_per_step {settings.batches} x "
                    f"accumulation_factor {settings.accumulation} x "
                    f"replicated_graph_count {self._replicas} x micro-batch size {rows}. "
                    f"It was fed shape {list(array.shape)} ({array.size} elements); "
                    "drop or fill a short batch"
                )


class ProbingProgram(IpuProgram):
    """Has sizes that depend on data, so each run first finds the executable that suits it."""

    def __init__(self, program: IpuProgram, build: Callable[[Sequence[Array]], Executable]) -> None:
        vars(self).update(vars(program))
        self._build, self._variants = build, Variants()

    def _run(
        self, feed: Mapping[str, Any], fetches: Sequence[str], scope: Scope | None
    ) -> dict[str, Array]:
        arrays = self._inputs.arrays(feed)
        self._refuse_sizes(arrays)
        with StateLock.lock:
            chosen = scope or self._scope
            self._executable = self._variants.find(self._build, arrays, chosen, self._stream)
            return super()._run(feed, fetches, scope)
