"""Runs that all start from the same state and random keys, and leave the user's alone."""

from __future__ import annotations

import copy
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from staticflow._engine.backends.runner import Backend
from staticflow._engine.compiler.tracing.selection import needed_by, with_effects, without_training
from staticflow._engine.graph import Array, Provenance, Shape
from staticflow._engine.plan.plan import Plan
from staticflow._engine.plan.slots import Slot, SlotKind
from staticflow._engine.program import Program, Scope
from staticflow._engine.program.program import host_values_of
from staticflow._engine.program.scope import lock_of, store_of
from staticflow._engine.program.variable import is_tensor_array
from staticflow._engine.runtime.compiled_program import compile_for_ipus
from staticflow._engine.runtime.executables import Runnable
from staticflow._engine.runtime.ipu_program import IpuProgram, compilation_of
from staticflow._engine.strategy.ipu_strategy import IpuStrategy, with_defaults
from staticflow._engine.strategy.settings import Distribution, Settings
from staticflow._launcher import get_world_size
from staticflow._system.memory import physical_bytes

_DISTRIBUTION = (
    "enable_pipelining",
    "need_avg_shard",
    "virtual_graph_mode",
    "enable_manual_shard",
    "pipeline_schedule",
    "auto_recomputation",
    "device_memory_limit",
    "location_optimizer",
    "location_weight",
    "location_accumulator",
    "replicated_collectives_settings",
    "compilation_progress_logger",
    "enable_distributed_replicated_graphs",
    "global_replication_factor",
)


def changed(strategy: IpuStrategy, **options: object) -> IpuStrategy:
    result = copy.copy(strategy)
    result.set_options(options)
    return result


def serial(strategy: IpuStrategy) -> IpuStrategy:
    """Keep the micro-batches and the arithmetic, and give each replica a single IPU."""
    result = changed(strategy, num_ipus=strategy.get_option("replicated_graph_count"))
    return with_defaults(result, _DISTRIBUTION)


def usable_memory() -> int:
    """Asking is no test: the system grants more than it has, and then ends the process."""
    return physical_bytes() // 2


def provenances_of(plan: Plan) -> dict[Slot, Provenance]:
    return {
        slot: value.provenance
        for task in plan.tasks
        for slot, value in zip(task.destinations, task.graph.outputs, strict=True)
        if slot
    }


class Outcome(NamedTuple):
    plan: Plan
    fetched: dict[str, Array]
    """With the leading axes of `Plan.copies`."""
    state: dict[str, Array]
    """What the run wrote."""


class Trials:
    def __init__(self, program: Program, scope: Scope, shapes: Mapping[str, Shape]) -> None:
        """The `shapes` bind the dynamic sizes of some inputs, for one micro-batch."""
        self.program, self._shapes = program, shapes
        self.scope = self._copy_of(scope)
        for values in host_values_of(program):
            values.write(self.scope)

    def _copy_of(self, scope: Scope) -> Scope:
        result = Scope()
        with lock_of(scope):
            arrays = {name: store_of(scope).array(name) for name in scope.local_var_names()}
            store_of(result).set_all({name: x for name, x in arrays.items() if x is not None})
        return result

    def compile(
        self,
        strategy: IpuStrategy,
        fetches: Sequence[str],
        backend: Backend,
        shapes: Mapping[str, Shape] | None = None,
    ) -> IpuProgram:
        if get_world_size() > 1 and Settings.of(strategy).distribution is not Distribution.OFF:
            raise NotImplementedError("verify needs one process; start it without a launcher")
        variables = self.program.global_block().vars.values()
        inputs = [x.name for x in variables if not x.persistable]
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "this runs here")
            return compile_for_ipus(
                self.program, self.scope, strategy, inputs, fetches, shapes or self._shapes, backend
            )

    def run(
        self,
        compiled: IpuProgram,
        feed: Mapping[str, Any],
        prepare: Callable[[Runnable], object] = lambda _: None,
    ) -> Outcome:
        compilation = compilation_of(compiled)
        arrays, stream = compilation.inputs.arrays(feed), compilation.stream.copy()
        executable = compilation.executable_for(arrays, self.scope, stream)
        plan = executable.plan
        nbytes = sum(math.prod(plan.copies(x)) * x.type.nbytes for x in executable.fetches)
        if nbytes > usable_memory():
            raise MemoryError(
                f"the values to compare take {nbytes:,} bytes; use fewer or smaller micro-batches"
            )
        scope = self._copy_of(self.scope) if plan.writes_state else self.scope
        prepare(executable)
        results = executable.run(arrays, scope, stream)
        written = {
            x.name: store_of(scope).array(x.name)
            for x in plan.written_slots
            if x.kind is SlotKind.STATE
        }
        return Outcome(
            plan,
            {slot.name: x for slot, x in zip(executable.fetches, results, strict=True)},
            {name: x for name, x in written.items() if x is not None},
        )

    def variables(self, compiled: IpuProgram) -> list[str]:
        """Name, in the order of their ops, all the variables that `compiled` computes."""
        block = self.program.global_block()
        ops = block.ops
        if not compilation_of(compiled).settings.training:
            ops = without_training(ops, compiled.fetch_names)
        state = [name for name, x in block.vars.items() if x.persistable]
        ops = needed_by(ops, [*compiled.fetch_names, *state], with_effects(ops))
        names = dict.fromkeys(name for op in ops for name in op.output_arg_names)
        return [name for name in names if not is_tensor_array(block.vars[name])]
