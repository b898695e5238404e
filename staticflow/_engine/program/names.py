"""Numbered names. The counters belong to the process, not to a Program."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from staticflow._engine.program.transaction import on_failure


class UniqueNameGenerator:
    """A set of counters. Calling it with a key gives the prefix, the key and its next number."""

    def __init__(self, prefix: str | None = None) -> None:
        self._prefix = prefix or ""
        self._counts: Counter[str] = Counter()

    def __call__(self, key: str) -> str:
        number = self._counts[key]
        self._counts[key] += 1
        on_failure(lambda: self._counts.subtract([key]))
        return f"{self._prefix}{key}_{number}"


_generator = UniqueNameGenerator()


def generate(key: str) -> str:
    """Return `key` with its next number: fc_0, fc_1 and so on."""
    return _generator(key)


def current_generator() -> UniqueNameGenerator:
    return _generator


def switch(
    new_generator: UniqueNameGenerator | None = None, new_para_name_checker: None = None
) -> tuple[UniqueNameGenerator, None]:
    """Count with `new_generator`, or from 0. Return the arguments that switch back."""
    global _generator
    if not isinstance(new_generator, UniqueNameGenerator | None):
        raise TypeError(f"expected a UniqueNameGenerator, not {type(new_generator).__name__}")
    previous, _generator = _generator, new_generator or UniqueNameGenerator()
    return previous, None


@contextmanager
def guard(new_generator: UniqueNameGenerator | str | bytes | None = None) -> Iterator[None]:
    """Inside the block, count with this generator, or from 0 with this prefix."""
    given = new_generator.decode() if isinstance(new_generator, bytes) else new_generator
    previous = switch(UniqueNameGenerator(given) if isinstance(given, str) else given)
    try:
        yield
    finally:
        switch(*previous)
