"""PopTorch's two log channels. Both write to whatever `sys.stderr` is at the time."""

from __future__ import annotations

import logging
import os
import sys

_LEVELS = {
    "TRACE": logging.DEBUG - 1,
    "DEBUG": logging.DEBUG,
    "INFO": logging.INFO,
    "WARN": logging.WARNING,
    "ERR": logging.ERROR,
    "OFF": logging.CRITICAL + 1,
}
_SYNONYMS = {"TRACE_ALL": "TRACE", "DEBUG_IR": "DEBUG"} | {str(i): x for i, x in enumerate(_LEVELS)}

python = logging.getLogger("poptorch::python")
device = logging.getLogger("poptorch::device")


class _CurrentStderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(
            f"[{record.name}] [{record.levelname.lower()}] {record.getMessage()}", file=sys.stderr
        )


def setLogLevel(level: str | int) -> None:
    """Log from this level up: TRACE, DEBUG, INFO, WARN, ERR or OFF, or its position from 0."""
    name = _SYNONYMS.get(str(level).upper(), str(level).upper())
    if name not in _LEVELS:
        raise ValueError(f"the log level must be one of {', '.join(_LEVELS)}, not {level!r}")
    for channel in python, device:
        channel.setLevel(_LEVELS[name])


def is_debugging() -> bool:
    return device.isEnabledFor(logging.DEBUG)


python.addHandler(_CurrentStderr())
device.addHandler(_CurrentStderr())
device.propagate = False
setLogLevel(os.environ.get("POPTORCH_LOG_LEVEL") or "WARN")
