"""A step whose backward pass runs in a later call, for a caller with an autograd of its own."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import cast

import numpy as np

from staticflow._engine.backends.environment import current_backend
from staticflow._engine.backends.runner import Backend, TaskRunner
from staticflow._engine.graph import Array
from staticflow._engine.locks import ForkSafeLock
from staticflow._engine.plan.plan import Task, Work
from staticflow._engine.plan.slots import Slot, SlotKind
from staticflow._engine.program import Program
from staticflow._engine.program.transaction import warn_user
from staticflow._engine.runtime.executable import Executable
from staticflow._engine.runtime.executables import MAX_EXECUTABLES, Runnable
from staticflow._engine.runtime.templates import Sketch, Template
from staticflow._engine.strategy.numerics import Numerics, Rewrites
from staticflow._engine.strategy.options import Schedule
from staticflow._engine.strategy.settings import Settings

_Hold = Callable[[], AbstractContextManager[TaskRunner]]


class Pass:
    """The forward or the backward task of a plan."""

    def __init__(self, task: Task, constants: Mapping[str, Array], hold: _Hold) -> None:
        self._task, self._hold = task, hold
        slots = [x for x in (*task.sources, *task.destinations) if isinstance(x, Slot)]
        self.streams = {x.name: x for x in slots if x.kind in (SlotKind.FEED, SlotKind.FETCH)}
        """The feeds that the pass reads, and the fetches that it writes."""
        self._constants = {
            self.streams.pop(x): constants[x] for x in constants if x in self.streams
        }
        self._keys = [x for x in slots if x.kind is SlotKind.KEY]
        self.is_random = bool(self._keys)

    def run(self, arrays: Mapping[str, Array], kept: Array, key: int) -> None:
        """Run on the caller's own arrays. Both passes of a step get the same `kept` and `key`."""
        given = {slot: arrays[name] for name, slot in self.streams.items()} | self._constants
        given.update((slot, np.array(key, slot.type.dtype)) for slot in self._keys)
        with self._hold() as runner:
            runner.run_task(self._task, given, kept)


class SplitStep:
    """One plan for a Program that has fixed sizes and no state, and is fed its gradients' seeds.

    What the forward pass leaves for the backward pass lies, in the layouts that the kernels chose,
    in `kept_bytes` of the caller's. The backward pass uses them up.
    """

    def __init__(
        self, executable: Runnable, constants: Mapping[str, Array], lock: ForkSafeLock
    ) -> None:
        self._executable, self._lock = executable, lock
        passes = {x.work: Pass(x, constants, self._held) for x in executable.plan.tasks}
        self.forward, self.backward = passes.get(Work.FORWARD), passes.get(Work.BACKWARD)
        self.constant_bytes = sum(x.nbytes for x in constants.values())
        with self._held() as runner:
            self.kept_bytes = int(runner.kept_bytes) if passes else 0

    @property
    def is_worth_specializing(self) -> bool:
        """Whether asking for this step again would now give code for its shape alone."""
        executable = self._executable
        return not isinstance(executable, Executable) and executable.is_worth_specializing

    @contextmanager
    def _held(self) -> Iterator[TaskRunner]:
        with self._lock:
            if isinstance(self._executable, Executable):
                yield cast(TaskRunner, self._executable.runner)
            else:
                with self._executable.held() as runner:
                    yield cast(TaskRunner, runner)


class SplitSteps:
    """Compiles what one piece of code gives for various shapes. The steps' runs take turns."""

    def __init__(self, rewrites: Rewrites) -> None:
        # GPipe is the schedule that keeps the passes of the last stage apart.
        self._settings = Settings(
            schedule=Schedule.GPIPE, feeds_weights=True, numerics=Numerics(rewrites=rewrites)
        )
        self._templates: OrderedDict[tuple[bytes, Backend], Template] = OrderedDict()
        self._lock = ForkSafeLock()

    def step_for(self, program: Program, fetches: Sequence[str]) -> SplitStep:
        """Return the step for a Program. The Program may be rewritten, so do not use it again."""
        sketch, backend = Sketch(program, fetches), current_backend()
        with self._lock:
            template = self._templates.pop((sketch.form, backend), None)
            if not (template and template.fits(sketch.numbers)):
                template = Template(
                    sketch, template.history if template else (), self._settings, backend
                )
            self._templates[sketch.form, backend] = template
            if len(self._templates) > MAX_EXECUTABLES:
                self._templates.popitem(last=False)
                warn_user(
                    f"a compiled graph has taken more than {MAX_EXECUTABLES} forms, so some will "
                    "be compiled again; pass numbers that keep changing as tensors"
                )
            executable = template.executable_for(sketch)
        return SplitStep(executable, template.constants_of(sketch), self._lock)
