"""A program compiled under a strategy, which lays out the feeds and fetches of its runs."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from staticflow._engine.backends.runner import Backend
from staticflow._engine.compiler.request import Request
from staticflow._engine.graph import Array, Shape, TensorType, known
from staticflow._engine.plan.ranks import in_this_job
from staticflow._engine.plan.slots import SlotKind
from staticflow._engine.program import Program
from staticflow._engine.program.random_stream import GLOBAL_STREAM, RandomStream
from staticflow._engine.program.scope import Scope, lock_of
from staticflow._engine.program.transaction import warn_user
from staticflow._engine.runtime.batches import looks_transposed, rows_in
from staticflow._engine.runtime.compiling import compile_program
from staticflow._engine.runtime.executable import Executable
from staticflow._engine.runtime.executables import Executables, Runnable
from staticflow._engine.runtime.feeds import Inputs, refuse_training_on_nothing
from staticflow._engine.runtime.short_batches import ShortBatches
from staticflow._engine.strategy.ipu_strategy import IpuStrategy, only_evaluates
from staticflow._engine.strategy.options import UNSET_SEED
from staticflow._engine.strategy.settings import Settings


class Source:
    """The ops behind a compiled program, which can be compiled for other sizes."""

    def __init__(
        self, request: Request, inputs: Mapping[str, TensorType], backend: Backend
    ) -> None:
        """The `inputs` are the request's feeds, or those that synthetic data stands in for."""
        self.request, self.inputs, self.backend = request, inputs, backend
        self.executables = Executables(backend)

    def request_for(self, shapes: Sequence[Shape]) -> Request:
        pairs = zip(self.request.feeds.items(), shapes, strict=True)
        feeds = {name: type.with_shape(shape) for (name, type), shape in pairs}
        refuse_training_on_nothing(feeds, self.request.ops)
        return replace(self.request, feeds=feeds)


class Compilation:
    def __init__(
        self,
        program: Program,
        scope: Scope,
        strategy: IpuStrategy,
        executable: Executable | None,
        types: Mapping[str, TensorType],
        fetches: Sequence[str],
        source: Source | None = None,
    ) -> None:
        """`types` are one micro-batch's inputs. If any size is open, there is no executable yet."""
        self.scope, self.types, self.source = scope, types, source
        self._executable: Runnable | None = executable
        self.is_fixed = executable is not None and not executable.plan.is_probe
        """Whether one plan serves every run."""
        self._live_strategy, self.strategy = strategy, in_this_job(strategy)
        self.settings = settings = Settings.of(self.strategy)
        self.inputs, self.fetches = Inputs(program, types), dict.fromkeys(fetches)
        option = self.strategy.get_option
        self.own_replicas = option("replicated_graph_count")
        self.count = settings.batches * settings.accumulation * self.own_replicas
        self._last_shapes: tuple[list[Shape] | None, list[Shape]] = None, []
        """The shapes of the last feed that was accepted, and those of one of its micro-batches."""
        self._suspected: set[str] = set()

        waits = option("enable_model_runtime_executor") and option("timeout_ms") > 0
        self._short_batches = (
            ShortBatches(source.request, self.count) if waits and source and self.is_fixed else None
        )

        seed = option("random_seed")
        self.stream = GLOBAL_STREAM if seed == UNSET_SEED else RandomStream(seed)
        # Paddle lists these axes in the reverse of their order in memory.
        self.leading_axes = (
            *([self.own_replicas] if option("enable_replicated_graphs") else []),
            *([settings.accumulation] if option("enable_gradient_accumulation") else []),
            *([settings.batches] if settings.batches > 1 else []),
        )

    @property
    def can_plan_unfed(self) -> bool:
        return all(known(*type.shape[1:]) for type in self.types.values())

    @property
    def executable(self) -> Executable:
        """The last run's executable. Before any, an open first size is `micro_batch_size`."""
        if isinstance(self._executable, Executable):
            return self._executable
        if not (self.source and (self._executable or self.can_plan_unfed)):
            raise RuntimeError("this program has open sizes, and no plan before its first run")
        rows = self.strategy.get_option("micro_batch_size")
        unfed = [with_rows(type, rows).shape for type in self.types.values()]
        request = self.source.request_for(self._last_shapes[1] if self._executable else unfed)
        self._executable = compile_program(request, self.source.backend)
        return self._executable

    def executable_for(
        self, arrays: Sequence[Array], scope: Scope, stream: RandomStream
    ) -> Runnable:
        fed, (accepted, shapes) = [array.shape for array in arrays], self._last_shapes
        if fed != accepted:
            shapes = list(map(self._micro_batch_shape, self.types, fed))
            self._last_shapes = fed, shapes
        if self.is_fixed and self._executable:
            return self._executable
        source = self.source
        assert source
        # Only a run of one micro-batch may have probes, so the first stands for all.
        pairs = zip(arrays, shapes, strict=True)
        firsts = [array.reshape(self.count, *shape)[0, ...] for array, shape in pairs]
        return source.executables.find(lambda: source.request_for(shapes), firsts, scope, stream)

    def run(
        self, feed: Mapping[str, Any], fetches: Sequence[str], scope: Scope | None
    ) -> dict[str, Array]:
        if not all(map(self.fetches.__contains__, fetches)):
            raise ValueError(
                f"cannot fetch {sorted(set(fetches) - set(self.fetches))}: the program was "
                f"compiled to fetch {sorted(self.fetches)}; give compile a longer fetch_list"
            )
        arrays, short = self.inputs.arrays(feed, scope or self.scope), self._short_batches
        if short and (rows := short.rows_of(arrays)):
            return short.cut(self.run_on(short.filled(arrays), scope), len(self.leading_axes), rows)
        return self.run_on(arrays, scope)

    def run_on(self, arrays: Sequence[Array], scope: Scope | None = None) -> dict[str, Array]:
        """Run on what `inputs` has made of a feed, and return every fetch."""
        scope, fetched = scope or self.scope, {}
        evaluates = only_evaluates(self._live_strategy)
        with lock_of(scope):
            executable = self._executable = self.executable_for(arrays, scope, self.stream)
            results = executable.run(arrays, scope, self.stream, not evaluates)
        for slot, array in zip(executable.fetches, results, strict=True):
            if slot.kind is SlotKind.LATE_FETCH:  # Every micro-batch reports its update's value.
                array = np.repeat(array, self.count // len(array), axis=0)
            fetched[slot.name] = array.reshape(self.leading_axes + slot.type.shape)
        return fetched

    def _micro_batch_shape(self, name: str, fed: Shape) -> Shape:
        shape = self.types[name].shape
        if not known(*shape):
            shape = self._with_open_sizes(name, fed)
        if math.prod(fed) != self.count * math.prod(shape):
            rows = math.prod(shape[:1])
            raise ValueError(
                f"input '{name}' needs {self.count * rows} rows of shape {list(shape[1:])} "
                f"({self.count * math.prod(shape)} elements): {self._factors} x micro-batch size "
                f"{rows}. It was fed shape {list(fed)} ({math.prod(fed)} elements); "
                "drop or fill a short batch"
            )
        if name not in self._suspected and looks_transposed(fed, shape, self.count):
            self._suspected.add(name)
            warn_user(
                f"input '{name}' takes rows of shape {list(shape[1:])}, but was fed shape "
                f"{list(fed)}, which looks transposed. Its elements are read in the order in which "
                "they lie; transpose it, or reshape it if that order is meant"
            )
        return shape

    def _with_open_sizes(self, name: str, fed: Shape) -> Shape:
        rows, *row = self.types[name].shape
        if not (found := rows_in(fed, tuple(row))):
            raise ValueError(
                f"input '{name}' takes rows of shape {row}, but was fed shape {list(fed)}"
            )
        total, fed_row = found
        if not known(rows) and total % self.count:
            raise ValueError(
                f"input '{name}' needs a multiple of {self.count} rows: {self._factors}. "
                f"It was fed shape {list(fed)}; drop or fill a short batch"
            )
        return rows if known(rows) else total // self.count, *fed_row

    @property
    def _factors(self) -> str:
        return (
            f"batches_per_step {self.settings.batches} x accumulation_factor "
            f"{self.settings.accumulation} x replicated_graph_count {self.own_replicas}"
        )


def with_rows(type: TensorType, rows: int) -> TensorType:
    """Bind the first size, if it is open."""
    return type if known(*type.shape[:1]) else type.with_shape((rows, *type.shape[1:]))
