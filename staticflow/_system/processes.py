"""Child processes, and the end of this one."""

from __future__ import annotations

import os
import shlex
import signal
import sys
from collections.abc import Callable
from typing import Any, NoReturn

WORKERS_FORK = sys.platform not in ("win32", "darwin")
"""Windows cannot fork, and the libraries of macOS may crash in a forked child."""


def worker_context() -> Any:
    """Return the `multiprocessing` context for workers. Only forked ones need no pickles."""
    import multiprocessing

    return multiprocessing.get_context("fork" if WORKERS_FORK else "spawn")


def at_fork(**hooks: Callable[[], object]) -> None:
    """Take the hooks of `os.register_at_fork`, which a system that cannot fork never calls."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**hooks)


def command_line(words: list[str]) -> str:
    """Quote a command for a person to paste into this system's shell."""
    if sys.platform == "win32":
        import subprocess

        return subprocess.list2cmdline(words)
    return shlex.join(words)


def become(command: list[str]) -> NoReturn:
    """Put a program in this process's place. Windows cannot, so there it is waited for."""
    if sys.platform == "win32":
        import subprocess

        sys.exit(subprocess.call(command))
    os.execv(command[0], command)


def kill_this_process() -> None:
    """Die at once, of a signal where there are any."""
    os.kill(os.getpid(), signal.SIGTERM if sys.platform == "win32" else signal.SIGKILL)
