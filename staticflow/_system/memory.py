"""Memory that Python does not manage: machine code, and pages to hand back to the system."""

from __future__ import annotations

import ctypes
import mmap
import os
import re
import sys
import weakref
from contextlib import suppress
from ctypes import c_int, c_size_t, c_void_p
from pathlib import Path

from staticflow._system.libc import address_of, function

_READ_ONLY_LLVM = re.compile(
    rb"^([0-9a-f]+)-([0-9a-f]+) r-[-x]p .*/libllvmlite\.so\n(?:[A-Z].*\n)*?Anonymous: +(\d+) kB",
    re.MULTILINE,
)

if sys.platform == "win32":
    _RESERVE_AND_COMMIT, _RELEASE = 0x3000, 0x8000
    _NO_ACCESS, _WRITABLE, _EXECUTABLE = 0x01, 0x04, 0x20
    _allocate = function("VirtualAlloc", c_void_p, c_void_p, c_size_t, c_int, c_int)
    _virtual_protect = function("VirtualProtect", c_int, c_void_p, c_size_t, c_int, c_void_p)
    _free = function("VirtualFree", c_int, c_void_p, c_size_t, c_int)

    def _map(nbytes: int) -> int | None:
        return _allocate(None, nbytes, _RESERVE_AND_COMMIT, _WRITABLE)

    def _protect(start: int, nbytes: int, access: int) -> bool:
        return bool(_virtual_protect(start, nbytes, access, ctypes.byref(c_int())))

    def _unmap(start: int, nbytes: int) -> None:
        _free(start, 0, _RELEASE)

    def physical_bytes() -> int:
        status = (ctypes.c_uint64 * 8)(64)  # MEMORYSTATUSEX: its own size, and then the total.
        function("GlobalMemoryStatusEx", c_int, c_void_p)(status)
        return int(status[1])

else:
    _NO_ACCESS, _WRITABLE = 0, mmap.PROT_READ | mmap.PROT_WRITE
    _EXECUTABLE = mmap.PROT_READ | mmap.PROT_EXEC
    _mmap = function("mmap", ctypes.c_ssize_t, c_void_p, c_size_t, *[c_int] * 3, ctypes.c_long)
    _mprotect = function("mprotect", c_int, c_void_p, c_size_t, c_int)
    _unmap = function("munmap", c_int, c_void_p, c_size_t)

    def _map(nbytes: int) -> int | None:
        start: int = _mmap(None, nbytes, _WRITABLE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0)
        return None if start == -1 else start

    def _protect(start: int, nbytes: int, access: int) -> bool:
        return not _mprotect(start, nbytes, access)

    def physical_bytes() -> int:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def executable_copy(code: bytes, owner: object) -> int:
    """Return the address of x86 code that can run, and never be written, while `owner` lives."""
    if (start := _map(len(code))) is None:
        raise MemoryError(f"cannot allocate {len(code)} bytes for machine code")
    # Not at exit, when the threads of a pool may still be in this code.
    weakref.finalize(owner, _unmap, start, len(code)).atexit = False
    ctypes.memmove(start, code, len(code))
    if not _protect(start, len(code), _EXECUTABLE):
        raise NotImplementedError("memory cannot be made executable")
    return start


def forbid_access(start: int, nbytes: int) -> None:
    """Make whole pages end the process that touches them."""
    if not _protect(start, nbytes, _NO_ACCESS):
        raise OSError(f"cannot protect {nbytes} bytes at {start:#x}")


def lasting_zeros(nbytes: int) -> int:
    """Return the address of memory that is never freed, not even as the interpreter ends."""
    if not (start := function("calloc", c_void_p, c_size_t, c_size_t)(nbytes, 1)):
        raise MemoryError(f"cannot allocate {nbytes} bytes")
    return int(start)


def offer_pages(start: int, nbytes: int) -> int:
    """Let the system take the whole pages of a range if it is short, and return their bytes."""
    skipped = -start % mmap.PAGESIZE
    length = max(nbytes - skipped, 0) // mmap.PAGESIZE * mmap.PAGESIZE
    is_offered = hasattr(mmap, "MADV_FREE") and _advise(start + skipped, length, mmap.MADV_FREE)
    return length if is_offered else 0


def release_leftovers() -> None:
    """Trim the heap, and unmap LLVM's code, which pages in again if it is needed. Linux only."""
    if address_of("malloc_trim"):
        function("malloc_trim", c_int, c_size_t)(0)
    with suppress(OSError):
        mappings = Path("/proc/self/smaps").read_bytes() if sys.platform == "linux" else b""
        for start, end, changed in _READ_ONLY_LLVM.findall(mappings):
            if not int(changed):  # A page that differs from its file would be lost.
                _advise(int(start, 16), int(end, 16) - int(start, 16), mmap.MADV_DONTNEED)


def _advise(start: int, nbytes: int, advice: int) -> bool:
    return not function("madvise", c_int, c_void_p, c_size_t, c_int)(start, nbytes, advice)
