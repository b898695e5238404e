"""What tests need of the operating system, and Windows lacks."""

import os
import signal
import sys
import unittest

IS_WINDOWS = sys.platform == "win32"
needs_posix = unittest.skipIf(IS_WINDOWS, "it needs forks, signals, limits or modes of files")

if IS_WINDOWS:
    resource = None
else:
    import resource


def press_ctrl_c():
    if IS_WINDOWS:  # There `os.kill` would end the process.
        signal.raise_signal(signal.SIGINT)
    else:
        os.kill(os.getpid(), signal.SIGINT)


def cap_memory(nbytes):
    """Make a runaway allocation fail. Only Linux keeps such a limit."""
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_AS, (nbytes, nbytes))
