"""Hands back to the system what compiling has left in memory, before a step takes its own."""

from __future__ import annotations

import ctypes
import mmap
import re
from contextlib import suppress
from pathlib import Path

WORTHWHILE_BYTES = 1 << 24
"""A step that takes less memory than this is not worth the milliseconds."""

_libc = ctypes.CDLL(None)
_READ_ONLY_LLVM = re.compile(
    rb"^([0-9a-f]+)-([0-9a-f]+) r-[-x]p .*/libllvmlite\.so\n(?:[A-Z].*\n)*?Anonymous: +(\d+) kB",
    re.MULTILINE,
)


def release_leftovers() -> None:
    """Trim the heap, and unmap LLVM's code, which pages in again if it is needed. Linux only."""
    if trim := getattr(_libc, "malloc_trim", None):
        trim(ctypes.c_size_t(0))
    with suppress(OSError):
        for start, end, changed in _READ_ONLY_LLVM.findall(Path("/proc/self/smaps").read_bytes()):
            if not int(changed):  # A page that differs from its file would be lost.
                first, length = int(start, 16), int(end, 16) - int(start, 16)
                _libc.madvise(ctypes.c_void_p(first), ctypes.c_size_t(length), mmap.MADV_DONTNEED)
