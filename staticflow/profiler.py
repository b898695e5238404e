"""Shows where the time of a step goes: by kernel, and by the line of the model behind it.

with staticflow.profiler.profile() as report:
    executor.run(program, feed, fetch_list)
print(report)
"""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from staticflow._engine.backends.environment import current_backend
from staticflow._engine.backends.reference import REFERENCE
from staticflow._engine.diagnostics.kernels import KernelProfile, kernel_profile
from staticflow._engine.diagnostics.page import html_page
from staticflow._engine.diagnostics.perfetto import perfetto_trace
from staticflow._engine.diagnostics.timeline import Recording, Timeline, record, timeline_of
from staticflow._engine.formats.files import PathLike, replacing
from staticflow._engine.loops.instructions import HostCall
from staticflow._engine.loops.nests import Call

if TYPE_CHECKING:
    from staticflow._engine.backends.cpu.runner import NativeRunner

__all__ = ["KernelProfile", "Profile", "profile"]


class Profile:
    """What `profile` has recorded. `print` it for a table."""

    def __init__(self) -> None:
        self.runs = 0
        self.waiting_seconds = 0.0
        """Summed over virtual IPUs: the time spent waiting for, or helping, another."""
        self._threads = 1
        self._calls: dict[int, Call | HostCall] = {}
        self._counts: Counter[int] = Counter()
        self._nanoseconds: Counter[int] = Counter()
        self._latest: Recording | None = None

    def _record(self, runner: NativeRunner) -> None:
        self.runs += 1
        self._latest = record(runner)
        self._threads = max(self._threads, runner.threads, runner.workers)
        for call, nanoseconds, count in runner.timings():
            if call is None:
                self.waiting_seconds += nanoseconds / 1e9
                continue
            self._calls[id(call)] = call
            self._counts[id(call)] += count
            self._nanoseconds[id(call)] += nanoseconds

    @property
    def kernels(self) -> list[KernelProfile]:
        """Every kernel that ran, the slowest first."""
        return [
            kernel_profile(self._calls[key], self._counts[key], nanoseconds / 1e9)
            for key, nanoseconds in self._nanoseconds.most_common()
        ]

    @property
    def peak_gflops_per_second(self) -> float:
        """The float32 rate that the threads in use reach on registers alone, measured once."""
        from staticflow._engine.backends.cpu.peak import peak_flops

        return peak_flops(self._threads) / 1e9

    def table(self, limit: int | None = 20) -> str:
        """Return the `limit` slowest kernels, or all for None. Times and bytes are for one run."""
        kernels = self.kernels
        if not kernels:
            return "No native kernel ran."
        peak, total = self.peak_gflops_per_second, sum(kernel.seconds for kernel in kernels)
        rate = sum(kernel.flops for kernel in kernels) / total / 1e9
        lines = [
            f"{self.runs} run(s), each {total / self.runs * 1e3:.3f} ms in {len(kernels)} kernels "
            f"and {self.waiting_seconds / self.runs * 1e3:.3f} ms waiting; {rate:.1f} GFLOP/s, "
            f"{rate / peak:.0%} of the {peak:.0f} measured on {self._threads} thread(s)",
            f"{'ms':>8} {'share':>6} {'GFLOP/s':>8} {'peak':>5} {'MB':>7}  {'phase':8} "
            f"{'kernel':28} source and ops",
        ]
        for kernel in kernels[:limit]:
            speed = kernel.gflops_per_second
            lines.append(
                f"{kernel.seconds / self.runs * 1e3:8.3f} {kernel.seconds / total:6.1%} "
                f"{speed:8.1f} {speed / peak:5.0%} {kernel.bytes / self.runs / 1e6:7.2f}  "
                f"{kernel.phase:8} {kernel.description:28} "
                f"{os.path.basename(kernel.source)} {'+'.join(kernel.ops)}"
            )
        if limit is not None and (rest := kernels[limit:]):
            seconds = sum(kernel.seconds for kernel in rest)
            lines.append(
                f"{seconds / self.runs * 1e3:8.3f} {seconds / total:6.1%} in {len(rest)} more"
            )
        return "\n".join(lines)

    def __str__(self) -> str:
        return self.table()

    def save_trace(self, path: PathLike) -> None:
        """Write the latest update's schedule, kernels and memory as JSON that Perfetto opens."""
        _write(path, perfetto_trace(latest_timeline(self)))

    def save_html(self, path: PathLike, title: str = "Profile") -> None:
        """Write a self-contained page: the latest update's schedule and memory, and the kernels."""
        _write(path, html_page(title, latest_timeline(self), self.kernels, self.runs))


def latest_timeline(report: Profile) -> Timeline:
    if report._latest is None:
        raise RuntimeError("no native kernel ran; call Executor.run inside the profile() block")
    return timeline_of(report._latest)


def _write(path: PathLike, text: str) -> None:
    with replacing(path) as stream:
        stream.write(text.encode("utf-8", "backslashreplace"))  # A path need not be Unicode.


@contextmanager
def profile() -> Iterator[Profile]:
    """Record every run inside the block. Each shape is compiled for itself, to count its work."""
    if current_backend() is REFERENCE:
        raise RuntimeError("the profiler times native kernels; unset STATICFLOW_BACKEND")
    from staticflow._engine.backends.cpu.observers import OBSERVERS

    report = Profile()
    OBSERVERS.append(report._record)
    try:
        yield report
    finally:
        OBSERVERS.remove(report._record)
