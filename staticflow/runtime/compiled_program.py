"""Compiles a Program for virtual IPUs, and lays out the feeds and fetches of its runs."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from staticflow.compiler.dataflow import Kind
from staticflow.compiler.driver import make_plan
from staticflow.compiler.options import UNSET_SEED
from staticflow.compiler.selection import inputs_of, needed_by, with_effects, without_training
from staticflow.compiler.settings import Settings
from staticflow.compiler.simulator import diagram
from staticflow.compiler.strategy import IpuStrategy
from staticflow.graph import Array, TensorType, known
from staticflow.program import Program, Variable, default_main_program
from staticflow.program.random_stream import GLOBAL_STREAM, RandomStream
from staticflow.program.scope import Scope, StateLock, global_scope
from staticflow.runtime.backend import IpuBackend
from staticflow.runtime.environment import Engine
from staticflow.runtime.executable import Executable
from staticflow.runtime.feeds import Inputs, names_of
from staticflow.runtime.runner import Progress
from staticflow.runtime.variants import Variants


class IpuCompiledProgram:
    """Compiles `program` under `ipu_strategy`, to run on the state in `scope`."""

    def __init__(
        self,
        program: Program | None = None,
        scope: Scope | None = None,
        ipu_strategy: IpuStrategy | None = None,
    ) -> None:
        for given, expected in ((program, Program), (scope, Scope), (ipu_strategy, IpuStrategy)):
            if not (given is None or isinstance(given, expected)):
                raise TypeError(f"expected a {expected.__name__}, not {type(given).__name__}")
        self._program = default_main_program() if program is None else program
        self._scope = scope or global_scope()
        self._strategy = ipu_strategy or IpuStrategy()
        self._backend = IpuBackend.get_instance()

    def compile(
        self, feed_list: Sequence[Variable | str], fetch_list: Sequence[Variable | str]
    ) -> IpuProgram:
        """Return a Program for `Executor.run`. The options, and the ops, are fixed from now on."""
        settings, program = Settings.of(self._strategy), self._program
        feeds = names_of(feed_list, program, "feed")
        fetches = list(dict.fromkeys(names_of(fetch_list, program, "fetch")))
        program = program.clone()
        block = program.global_block()
        ops = block.ops if settings.training else without_training(block.ops, fetches)
        state = [name for name, variable in block.vars.items() if variable.persistable]
        essential = needed_by(ops, [*fetches, *state], with_effects(ops))
        needed = inputs_of(block, essential, fetches)
        if missing := [name for name in needed if name not in feeds]:
            raise ValueError(f"the Program reads {missing}, so feed_list must name them")
        unfed = set(inputs_of(block, ops, fetches)) - set(needed)
        ops = essential if unfed else ops

        inputs = Inputs(program, needed)
        rows = self._strategy.get_option("micro_batch_size")
        types = {name: _micro_batch_type(name, type, rows) for name, type in inputs.types.items()}
        plan, engine = make_plan(block, ops, types, fetches, settings), Engine.current()
        progress = _progress_reporter(self._strategy)
        progress(0, 1)
        executable = Executable(plan, needed, engine, progress)
        progress(1, 1)
        if not plan.is_probe:
            return IpuProgram(self, settings, executable, inputs, types)

        def build(answers: Sequence[Array]) -> Executable:
            if not answers:
                return executable
            return Executable(
                make_plan(block, ops, types, fetches, settings, answers), needed, engine
            )

        return _ProbingProgram(
            IpuProgram(self, settings, executable, inputs, types), build, fetches
        )


def _micro_batch_type(name: str, declared: TensorType, rows: int) -> TensorType:
    if not known(*declared.shape[1:]):
        raise ValueError(
            f"input '{name}' has shape {list(declared.shape)}, but only the first size of a "
            "compiled input may be -1; declare the others"
        )
    return declared if known(*declared.shape) else declared.with_shape((rows, *declared.shape[1:]))


def _progress_reporter(strategy: IpuStrategy) -> Progress:
    logger = strategy.get_option("compilation_progress_logger")
    total = strategy.get_option("compilation_progress_total")
    last = -1

    def report(done: int, count: int) -> None:
        nonlocal last
        if logger and done * total // count > last:
            last = done * total // count
            logger(last, total)

    return report


class IpuProgram(Program):
    """What `IpuCompiledProgram.compile` returns. Each run takes B * A * R micro-batches."""

    def __init__(
        self,
        source: IpuCompiledProgram,
        settings: Settings,
        executable: Executable,
        inputs: Inputs,
        types: Mapping[str, TensorType],
    ) -> None:
        vars(self).update(vars(source._program.clone()))
        for block in self.blocks:
            block.program = self
        self._scope, self._strategy = source._scope, source._strategy
        self._settings, self._executable, self._inputs, self._types = (
            settings,
            executable,
            inputs,
            types,
        )
        self._count = settings.batches * settings.accumulation * settings.replicas
        self._sizes = [self._count * type.size for type in types.values()]
        self._fetch_names = {slot.name for slot in executable.fetches}

        option = self._strategy.get_option
        seed = option("random_seed")
        self._stream = GLOBAL_STREAM if seed == UNSET_SEED else RandomStream(seed)
        # Paddle lists these axes in the reverse of their order in memory.
        self._leading_axes = (
            *([settings.replicas] if option("enable_replicated_graphs") else []),
            *([settings.accumulation] if option("enable_gradient_accumulation") else []),
            *([settings.batches] if settings.batches > 1 else []),
        )

    def describe_schedule(self) -> str:
        """Return a diagram of what each virtual IPU does for one update."""
        return diagram(self._executable.plan)

    def describe_host_calls(self) -> list[str]:
        """Return the op, the user's line and the stage of each call that Python must serve."""
        origins = [node.origin for node in self._executable.plan.host_calls]
        return [f"{x}, {x.phase.name.lower()} on stage {x.stage}" for x in origins]

    def _run(
        self, feed: Mapping[str, Any], fetches: Sequence[str], scope: Scope | None
    ) -> dict[str, Array]:
        self._strategy._check_runtime_options()
        if not self._fetch_names.issuperset(fetches):
            raise ValueError(
                f"cannot fetch {sorted(set(fetches) - self._fetch_names)}: the program was "
                f"compiled to fetch {sorted(self._fetch_names)}; give compile a longer fetch_list"
            )
        arrays = self._inputs.arrays(feed)
        if [array.size for array in arrays] != self._sizes:
            self._refuse_sizes(arrays)
        executable, fetched = self._executable, {}
        results = executable.run(arrays, scope or self._scope, self._stream)
        for slot, array in zip(executable.fetches, results, strict=True):
            if slot.kind is Kind.LATE_FETCH:  # Every micro-batch reports its update's value.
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
                    f"replicated_graph_count {settings.replicas} x micro-batch size {rows}. "
                    f"It was fed shape {list(array.shape)} ({array.size} elements); "
                    "drop or fill a short batch"
                )


class _ProbingProgram(IpuProgram):
    """Has sizes that depend on data, so each run first finds the executable that suits it."""

    def __init__(
        self,
        program: IpuProgram,
        build: Callable[[Sequence[Array]], Executable],
        fetches: Sequence[str],
    ) -> None:
        vars(self).update(vars(program))
        self._build, self._variants, self._fetch_names = build, Variants(), set(fetches)

    def _run(
        self, feed: Mapping[str, Any], fetches: Sequence[str], scope: Scope | None
    ) -> dict[str, Array]:
        arrays = self._inputs.arrays(feed)
        self._refuse_sizes(arrays)
        with StateLock.lock:
            chosen = scope or self._scope
            self._executable = self._variants.find(self._build, arrays, chosen, self._stream)
            return super()._run(feed, fetches, scope)
