"""The environment variables that choose the engine, and the cores that the process may use."""

from __future__ import annotations

import ctypes
import functools
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

MAX_THREADS = 1024

_getenv = ctypes.PyDLL(None).getenv  # Five times as fast as os.environ for a name that is unset.
_getenv.restype = ctypes.c_char_p


class Engine(NamedTuple):
    """The variables as they are written. Reading them is on every step's path; parsing is not."""

    backend: str | None
    thread_count: str | None

    @staticmethod
    def current() -> Engine:
        return _decoded(_getenv(b"STATICFLOW_BACKEND"), _getenv(b"STATICFLOW_NUM_THREADS"))

    @property
    def is_native(self) -> bool:
        name = (self.backend or "native").strip().lower()
        if name not in ("native", "reference"):
            raise ValueError(
                f"STATICFLOW_BACKEND must be native or reference, not {self.backend!r}"
            )
        return name == "native"

    @property
    def threads(self) -> int:
        text = (self.thread_count or "").strip()
        if not text:
            return available_cores()
        if not (text.isdecimal() and 1 <= int(text) <= MAX_THREADS):
            raise ValueError(
                f"STATICFLOW_NUM_THREADS must be a count from 1 to {MAX_THREADS}, not {text!r}"
            )
        return int(text)


@functools.cache
def _decoded(*variables: bytes | None) -> Engine:
    return Engine(*[None if text is None else os.fsdecode(text) for text in variables])


def available_cores(root: Path = Path("/")) -> int:
    """Count the cores that both the affinity mask and a container's CPU quota allow."""
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    return min([cores, *map(math.ceil, _quotas(root))])


def _quotas(root: Path) -> Iterator[float]:
    """Yield the limit, in cores, of this process's control group and of each one above it."""
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
        group = Path(path.lstrip("/"))
        for folder in (group, *group.parents):
            base = root / "sys/fs/cgroup" / controllers / folder
            words = " ".join(_text(base / name) for name in files).split()
            if len(words) == 2 and all(word.isdecimal() and int(word) for word in words):
                yield int(words[0]) / int(words[1])


def _text(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
