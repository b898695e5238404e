"""Those who time the kernels, such as the profiler."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from staticflow._engine.backends.cpu.runner import NativeRunner

OBSERVERS: list[Callable[[NativeRunner], None]] = []
"""Called after each run that succeeds."""
