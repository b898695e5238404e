"""The functions of the system's own libraries."""

from __future__ import annotations

import ctypes
import functools
import sys
from collections.abc import Callable
from typing import Any

_NAMES = ("ucrtbase", "vcruntime140", "kernel32", "ntdll") if sys.platform == "win32" else (None,)


@functools.cache
def _libraries() -> list[ctypes.CDLL]:
    return [ctypes.CDLL(name) for name in _NAMES]


def address_of(name: str) -> int | None:
    """Return None if this system has no such function."""
    for library in _libraries():
        if hasattr(library, name):
            return ctypes.cast(library[name], ctypes.c_void_p).value
    return None


def function(name: str, result: Any, *parameters: Any) -> Callable[..., Any]:
    """Return a C function with these ctypes. Other threads go on while it runs."""
    if (address := address_of(name)) is None:
        raise OSError(f"this system has no function {name}")
    return ctypes.CFUNCTYPE(result, *parameters)(address)


getenv = ctypes.PyDLL(_NAMES[0]).getenv
"""From bytes to bytes or None. It is five times as fast as `os.environ` for an unset name."""
getenv.restype = ctypes.c_char_p
