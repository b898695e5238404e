"""Numbered names. The counters belong to the process, not to a Program."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from staticflow.program.transaction import on_failure


class NameGenerator:
    def __init__(self, prefix: str = "") -> None:
        self._prefix = prefix
        self._counts: Counter[str] = Counter()

    def __call__(self, key: str) -> str:
        number = self._counts[key]
        self._counts[key] += 1
        on_failure(lambda: self._counts.subtract([key]))
        return f"{self._prefix}{key}_{number}"


_generator = NameGenerator()


def generate(key: str) -> str:
    """Return `key` with its next number: fc_0, fc_1 and so on."""
    return _generator(key)


@contextmanager
def guard(new_generator: str | bytes | None = None) -> Iterator[None]:
    """Count from 0 inside the block, and put the string, if any, before each name."""
    global _generator
    prefix = new_generator.decode() if isinstance(new_generator, bytes) else new_generator
    if not isinstance(prefix, str | None):
        raise TypeError(f"unique_name.guard takes a prefix, not {type(prefix).__name__}")
    previous, _generator = _generator, NameGenerator(prefix or "")
    try:
        yield
    finally:
        _generator = previous
