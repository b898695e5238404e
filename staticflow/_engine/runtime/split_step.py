"""A step whose backward pass runs in a later call, for a caller with an autograd of its own."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import cast

import numpy as np

from staticflow._engine.backends.environment import current_backend
from staticflow._engine.backends.runner import TaskRunner
from staticflow._engine.compiler.request import Request
from staticflow._engine.compiler.tracing.selection import inputs_of, needed_by, with_effects
from staticflow._engine.graph import Array
from staticflow._engine.locks import ForkSafeLock
from staticflow._engine.plan.plan import Task, Work
from staticflow._engine.plan.slots import Slot, SlotKind
from staticflow._engine.program import Program, Scope
from staticflow._engine.program.random_stream import RandomStream
from staticflow._engine.program.variable import type_of
from staticflow._engine.runtime.executable import Executable
from staticflow._engine.runtime.executables import Executables
from staticflow._engine.strategy.numerics import Numerics, Rewrites
from staticflow._engine.strategy.options import Schedule
from staticflow._engine.strategy.settings import Settings


class Pass:
    """The forward or the backward task of a plan."""

    def __init__(self, task: Task, runner: TaskRunner, lock: ForkSafeLock) -> None:
        self._task, self._runner, self._lock = task, runner, lock
        slots = [x for x in (*task.sources, *task.destinations) if isinstance(x, Slot)]
        self.streams = {x.name: x for x in slots if x.kind in (SlotKind.FEED, SlotKind.FETCH)}
        """What it reads of the feeds and writes of the fetches."""
        self._keys = [x for x in slots if x.kind is SlotKind.KEY]
        self.is_random = bool(self._keys)

    def run(self, arrays: Mapping[str, Array], kept: Array, key: int) -> None:
        """Run on the caller's own arrays. Both passes of a step get the same `kept` and `key`."""
        given = {slot: arrays[name] for name, slot in self.streams.items()}
        given.update((slot, np.array(key, slot.type.dtype)) for slot in self._keys)
        with self._lock:
            self._runner.run_task(self._task, given, kept)


class SplitStep:
    """One plan for a Program that has fixed sizes and no state, and is fed its gradients' seeds.

    What the forward pass leaves for the backward pass lies, in the layouts that the kernels chose,
    in `kept_bytes` of the caller's. The backward pass uses them up.
    """

    def __init__(self, program: Program, fetches: Sequence[str], rewrites: Rewrites) -> None:
        block = program.global_block()
        ops = needed_by(block.ops, fetches, with_effects(block.ops))
        types = {name: type_of(block.vars[name]) for name in inputs_of(block, ops, fetches)}
        # GPipe is the schedule that keeps the passes of the last stage apart.
        settings = Settings(
            schedule=Schedule.GPIPE, feeds_weights=True, numerics=Numerics(rewrites=rewrites)
        )
        request = Request(block, ops, types, fetches, settings)
        examples = [np.broadcast_to(np.zeros((), x.dtype), x.shape) for x in types.values()]
        executables = Executables(current_backend())
        executable = executables.find(lambda: request, examples, Scope(), RandomStream(0))
        assert isinstance(executable, Executable)
        runner, lock = cast(TaskRunner, executable.runner), ForkSafeLock()
        passes = {task.work: Pass(task, runner, lock) for task in executable.plan.tasks}
        self.forward, self.backward = passes.get(Work.FORWARD), passes.get(Work.BACKWARD)
        self.kept_bytes = runner.kept_bytes if passes else 0
