"""The one way from a Program to an Executable."""

from __future__ import annotations

import time
from collections.abc import Sequence

from staticflow._engine.backends.runner import Backend, Progress
from staticflow._engine.compiler.fitting import fitted_plan
from staticflow._engine.compiler.request import Request
from staticflow._engine.dumps import dumping
from staticflow._engine.garbage import collector_paused
from staticflow._engine.plan.plan import Plan
from staticflow._engine.progress import showing_progress
from staticflow._engine.runtime.compilation_log import log_compilation
from staticflow._engine.runtime.executable import Executable
from staticflow._engine.strategy.settings import Distribution, Settings
from staticflow._launcher import get_world_size


class UnwantedProbe(Exception):
    """A size depends on data, and the caller would then ask for something else."""


def compile_program(
    request: Request,
    backend: Backend,
    progress: Progress | None = None,
    reason: str = "compile was called",
    may_probe: bool = True,
) -> Executable:
    start = time.perf_counter()
    with dumping(), showing_progress(), collector_paused():
        plan = fitted_plan(request, backend.estimate)
        if plan.is_probe and not may_probe:
            raise UnwantedProbe
        executable = load_plan(plan, list(request.feeds), request.settings, backend, progress)
    log_compilation(reason, start)
    return executable


def spans_ranks(settings: Settings) -> bool:
    return settings.distribution is not Distribution.OFF and get_world_size() > 1


def load_plan(
    plan: Plan,
    feed_names: Sequence[str],
    settings: Settings,
    backend: Backend,
    progress: Progress | None = None,
) -> Executable:
    with dumping(), showing_progress(), collector_paused():
        if not spans_ranks(settings):
            return Executable(plan, feed_names, backend, progress)
        from staticflow._engine.runtime.mpi.executable import DistributedExecutable  # Loads MPI.

        return DistributedExecutable(plan, feed_names, backend, progress, settings)
