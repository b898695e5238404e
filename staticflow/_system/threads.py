"""Native threads, which run machine code and never end."""

from __future__ import annotations

import ctypes
import errno
import os
import sys
from ctypes import c_int, c_size_t, c_uint, c_void_p

from staticflow._system.libc import function

STACK_BYTES = 8 << 20
"""Linux's usual size. Host calls run Python on these stacks, and macOS would give 512 KiB."""

if sys.platform == "win32":
    _ONLY_RESERVE_THE_STACK = 0x10000

    def start_thread(entry: int, argument: int) -> int:
        """Call the code at `entry` on a new thread. Return 0, or else an `errno`."""
        parameters = c_void_p, c_size_t, c_void_p, c_void_p, c_uint, c_void_p
        create = function("CreateThread", c_void_p, *parameters)
        if not (handle := create(None, STACK_BYTES, entry, argument, _ONLY_RESERVE_THE_STACK, 0)):
            return errno.EAGAIN
        function("CloseHandle", c_int, c_void_p)(handle)
        return 0

    def prepare_sleep(mutex: int, condition: int) -> None:
        """A slim lock and a condition variable begin as zeros."""

    def yield_core() -> None:
        function("SwitchToThread", c_int)()

else:
    _Attributes = ctypes.c_int64 * 16  # Twice the room that a `pthread_attr_t` takes.

    def start_thread(entry: int, argument: int) -> int:
        """Call the code at `entry` on a new thread. Return 0, or else an `errno`."""
        attributes, handle = _Attributes(), ctypes.byref(c_void_p())
        function("pthread_attr_init", c_int, c_void_p)(attributes)
        function("pthread_attr_setstacksize", c_int, c_void_p, c_size_t)(attributes, STACK_BYTES)
        create = function("pthread_create", c_int, *[c_void_p] * 4)
        code: int = create(handle, attributes, entry, argument)
        function("pthread_attr_destroy", c_int, c_void_p)(attributes)
        return code

    def prepare_sleep(mutex: int, condition: int) -> None:
        """Make a mutex and a condition variable at these addresses, in 128 zero bytes each."""
        function("pthread_mutex_init", c_int, c_void_p, c_void_p)(mutex, None)
        function("pthread_cond_init", c_int, c_void_p, c_void_p)(condition, None)

    yield_core = os.sched_yield
