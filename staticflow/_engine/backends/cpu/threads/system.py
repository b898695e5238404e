"""What depends on the operating system: the cores that the process may use, and is using."""

from __future__ import annotations

import ctypes
import math
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from staticflow._engine.strategy.limits import MAX_IPUS_IN_A_PROCESS

MAX_THREADS = MAX_IPUS_IN_A_PROCESS
COARSE_CLOCK = 6 if sys.platform == "linux" else time.CLOCK_MONOTONIC
"""Linux's CLOCK_MONOTONIC_COARSE is right to a few milliseconds, and much quicker to read."""


def available_cores(root: Path = Path("/")) -> int:
    """Count the cores that both the affinity mask and a container's CPU quota allow."""
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    return min([cores, *map(math.ceil, _quotas(root))])


def core_function() -> str | None:
    """Name the C function that tells a thread which core it is on, if there is one."""
    return "sched_getcpu" if hasattr(ctypes.CDLL(None), "sched_getcpu") else None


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
