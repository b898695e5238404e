"""The processor, and how many of its cores this process may use."""

from __future__ import annotations

import ctypes
import itertools
import math
import os
import platform
import re
import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from staticflow._system import libc

_ROOT = Path("/" if sys.platform == "linux" else os.devnull)
"""Where Linux shows `proc` and `sys`. Nothing lies below the null device."""
_QUOTA_FILES = {"cgroup": ("cpu.cfs_quota_us", "cpu.cfs_period_us"), "cgroup2": ("cpu.max",)}
_CORES_IN_A_WINDOWS_GROUP = 64


def available_cores(root: Path = _ROOT) -> int:
    """Count the cores that both the affinity mask and a container's CPU quota allow."""
    return min([len(allowed_cores()), *map(math.ceil, _quotas(root))])


def allowed_cores() -> set[int]:
    """Return the numbers of the cores in the affinity mask. macOS has none, and allows all."""
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    cores = range(os.cpu_count() or 1)
    if sys.platform == "win32" and len(cores) <= _CORES_IN_A_WINDOWS_GROUP:
        own, every, this_process = ctypes.c_uint64(), ctypes.c_uint64(), -1
        ask = libc.function("GetProcessAffinityMask", ctypes.c_int, *[ctypes.c_void_p] * 3)
        if ask(this_process, ctypes.byref(own), ctypes.byref(every)) and own.value:
            return {core for core in range(own.value.bit_length()) if own.value >> core & 1}
    return set(cores)


def x86_identity() -> list[str]:
    """Identify an x86 processor under Linux, and return nothing for any other."""
    try:
        with open(_ROOT / "proc/cpuinfo", encoding="utf-8") as file:
            first = list(itertools.takewhile(str.strip, file))
    except OSError:
        return []
    lines = [x for x in first if x.startswith(("vendor_id", "cpu family", "model", "flags"))]
    return [platform.machine(), *lines] if any(x.startswith("flags") for x in lines) else []


def l2_bytes() -> int | None:
    """Return the size of a core's second cache, which only Linux is asked for."""
    size = _text(_ROOT / "sys/devices/system/cpu/cpu0/cache/index2/size").strip().removesuffix("K")
    return int(size) << 10 if size.isdecimal() else None


def _quotas(root: Path) -> Iterator[float]:
    """Yield the limit, in cores, of this process's control group and of each one above it."""
    groups = {}
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    for kind, top, mount_point in _group_mounts(root):
        if group := groups.get(kind):
            # A container may see only its own group, under another name than the host's for it.
            below = group.relative_to(top) if group.is_relative_to(top) else PurePosixPath()
            for folder in (below, *below.parents):
                base = root / mount_point.lstrip("/") / folder
                words = " ".join(_text(base / name) for name in _QUOTA_FILES[kind]).split()
                if len(words) == 2 and all(word.isdecimal() and int(word) for word in words):
                    yield int(words[0]) / int(words[1])


def _group_mounts(root: Path) -> Iterator[tuple[str, str, str]]:
    """Yield the version, the topmost group and the folder of each mount that may hold quotas."""
    for line in _text(root / "proc/self/mountinfo").splitlines():
        mount, _, source = line.partition(" - ")
        kind, options = source.partition(" ")[0], source.rpartition(" ")[2]
        if kind == "cgroup2" or (kind == "cgroup" and "cpu" in options.split(",")):
            top, mount_point = map(_unescaped, mount.split(" ")[3:5])
            yield kind, top, mount_point


def _unescaped(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), path)


def _text(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""
