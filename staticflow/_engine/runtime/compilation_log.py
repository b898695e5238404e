"""Counts this process's compilations, and keeps the reasons for the latest."""

from __future__ import annotations

import itertools
import logging
import time
from collections import deque
from typing import NamedTuple

from staticflow._engine.program.transaction import user_line

MAX_RECORDS = 1000


class CompilationRecord(NamedTuple):
    """A compilation's number from 1, why and at which line it happened, and how long it took."""

    number: int
    reason: str
    source: str
    seconds: float


_records: deque[CompilationRecord] = deque(maxlen=MAX_RECORDS)
_numbers = itertools.count(1)
_logger = logging.getLogger("staticflow.compilations")


def log_compilation(reason: str, start: float) -> None:
    """Record a successful compilation, which began when `time.perf_counter` read `start`."""
    record = CompilationRecord(next(_numbers), reason, user_line(), time.perf_counter() - start)
    _records.append(record)
    _logger.info("compilation %d: %s (%s, %.2f s)", *record)


def compilation_count() -> int:
    """Return how often this process has compiled a program."""
    return _records[-1].number if _records else 0


def compilations() -> list[CompilationRecord]:
    """Return the `number`, `reason`, `source` line and `seconds` of the last compilations."""
    return list(_records)
