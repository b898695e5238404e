"""The one way from a Program to an Executable, and the one cache of those."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace

from staticflow._engine.backends.runner import Backend, Progress
from staticflow._engine.compiler.fitting import fitted_plan
from staticflow._engine.compiler.request import Request
from staticflow._engine.dumps import dumping
from staticflow._engine.garbage import collector_paused
from staticflow._engine.graph import Array
from staticflow._engine.locks import ForkSafeLock
from staticflow._engine.plan.plan import Plan
from staticflow._engine.program.random_stream import RandomStream
from staticflow._engine.program.scope import Scope
from staticflow._engine.program.transaction import warn_user
from staticflow._engine.progress import showing_progress
from staticflow._engine.runtime.executable import Executable
from staticflow._engine.strategy.settings import Distribution, Settings
from staticflow._launcher import get_world_size

MAX_EXECUTABLES = 32

_Path = tuple[Hashable, ...]
"""The shapes of the feeds, and then the answer of each probe."""


def compile_program(
    request: Request, backend: Backend, progress: Progress | None = None
) -> Executable:
    with dumping(), showing_progress(), collector_paused():
        plan = fitted_plan(request, backend.estimate)
        return load_plan(plan, list(request.feeds), request.settings, backend, progress)


def load_plan(
    plan: Plan,
    feed_names: Sequence[str],
    settings: Settings,
    backend: Backend,
    progress: Progress | None = None,
) -> Executable:
    with dumping(), showing_progress(), collector_paused():
        if settings.distribution is Distribution.OFF or get_world_size() == 1:
            return Executable(plan, feed_names, backend, progress)
        from staticflow._engine.runtime.mpi.executable import DistributedExecutable  # Loads MPI.

        return DistributedExecutable(plan, feed_names, backend, progress, settings)


class Executables:
    """Those that were used last, as a tree: each probe's value chooses the next executable."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._probes: dict[_Path, Executable] = {}
        self._leaves: OrderedDict[_Path, Executable] = OrderedDict()
        self._lock = ForkSafeLock()
        self._has_evicted = False

    def known(self, feeds: Sequence[Array]) -> Executable | None:
        """Return the executable for these feeds if their shapes alone decide it."""
        path = (tuple([array.shape for array in feeds]),)
        with self._lock:
            if executable := self._leaves.get(path):
                self._leaves.move_to_end(path)
        return executable

    def find(
        self,
        request: Callable[[], Request],
        feeds: Sequence[Array],
        scope: Scope,
        stream: RandomStream,
    ) -> Executable:
        """Probes write no state and take no random keys, so the run itself sees what they saw."""
        path: _Path = (tuple([array.shape for array in feeds]),)
        answers: list[Array] = []
        while True:
            with self._lock:
                if executable := self._leaves.get(path):
                    self._leaves.move_to_end(path)
                    return executable
                executable = self._probes.get(path) or compile_program(
                    replace(request(), answers=answers), self._backend
                )
                if not executable.plan.is_probe:
                    self._add(path, executable)
                    return executable
                self._probes[path] = executable
            (answer,) = executable.run(feeds, scope, stream.copy())
            answers.append(answer.reshape(executable.fetches[0].type.shape))
            path += (answer.tobytes(),)

    def _add(self, path: _Path, executable: Executable) -> None:
        self._leaves[path] = executable
        if len(self._leaves) <= MAX_EXECUTABLES:
            return
        self._leaves.popitem(last=False)
        used = {leaf[:length] for leaf in self._leaves for length in range(len(leaf))}
        self._probes = {key: probe for key, probe in self._probes.items() if key in used}
        if not self._has_evicted:
            self._has_evicted = True
            warn_user(
                f"sizes that depend on data have taken more than {MAX_EXECUTABLES} different "
                "values, and each new one is compiled; keep the sizes fixed, and use a mask"
                if len(path) > 1
                else f"this Program has been fed more than {MAX_EXECUTABLES} different shapes, so "
                "some will be compiled again; pad the inputs to a few sizes"
            )
