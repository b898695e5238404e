"""Fluid's switches for `paddle.profiler.profile`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from staticflow._engine.program.transaction import warn_user
from staticflow.profiler import Profile, profile

__all__ = ["profiler", "reset_profiler", "start_profiler", "stop_profiler"]

_recording = ExitStack()
_reports: list[Profile] = []


def start_profiler(state: str, tracer_option: str = "Default") -> None:
    """Record the kernels of the coming runs."""
    if not _reports:
        _reports.append(_recording.enter_context(profile()))


def reset_profiler() -> None:
    """Forget what has been recorded."""
    if _reports:
        _recording.close()
        _reports[:] = [_recording.enter_context(profile())]


def stop_profiler(sorted_key: str | None = None, profile_path: str = "/tmp/profile") -> None:
    """Print the kernels, the slowest first. No file is written: `paddle.profiler` has traces."""
    _recording.close()
    if sorted_key not in (None, "default", "total"):
        warn_user(f"the kernels are sorted by their total time, and not by {sorted_key!r}")
    if profile_path != "/tmp/profile":
        warn_user(f"{profile_path!r} is not written; paddle.profiler.profile can save a trace")
    if _reports:
        print(_reports.pop())


@contextmanager
def profiler(
    state: str,
    sorted_key: str | None = None,
    profile_path: str = "/tmp/profile",
    tracer_option: str = "Default",
) -> Iterator[None]:
    """Start before the block, and stop after it."""
    start_profiler(state)
    try:
        yield
    finally:
        stop_profiler(sorted_key, profile_path)
