"""The two Programs that the API appends to."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from staticflow._engine.program.program import Program

_main, _startup = Program(), Program()


def default_main_program() -> Program:
    """Return the Program that gets the model's ops."""
    return _main


def default_startup_program() -> Program:
    """Return the Program that gets the ops that initialise parameters and other state."""
    return _startup


@contextmanager
def program_guard(main_program: Program, startup_program: Program | None = None) -> Iterator[None]:
    """Make these the default Programs inside the block."""
    global _main, _startup
    chosen = main_program, _startup if startup_program is None else startup_program
    for program in chosen:
        if not isinstance(program, Program):
            raise TypeError(f"program_guard takes Programs, not {type(program).__name__}")
    previous = _main, _startup
    _main, _startup = chosen
    try:
        yield
    finally:
        _main, _startup = previous
