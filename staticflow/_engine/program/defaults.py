"""The two Programs that the API appends to."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from staticflow._engine.program.block import Block
from staticflow._engine.program.mode import MODE
from staticflow._engine.program.program import Program


class _Outermost(Program):
    """A default Program outside every guard. A script that looks into it is static."""

    @property
    def blocks(self) -> list[Block]:
        if self is OUTERMOST_MAIN or not MODE.is_guarded:
            MODE.show_static()
        return self._blocks

    @blocks.setter
    def blocks(self, blocks: list[Block]) -> None:
        self._blocks = blocks


OUTERMOST_MAIN: Program = _Outermost()
OUTERMOST_STARTUP: Program = _Outermost()
_main, _startup = OUTERMOST_MAIN, OUTERMOST_STARTUP


def default_main_program() -> Program:
    """Return the Program that gets the model's ops."""
    return _main


def default_startup_program() -> Program:
    """Return the Program that gets the ops that initialise parameters and other state."""
    return _startup


@contextmanager
def program_guard(main_program: Program, startup_program: Program | None = None) -> Iterator[None]:
    """Make these the default Programs inside the block, where the mode is static."""
    global _main, _startup
    chosen = main_program, _startup if startup_program is None else startup_program
    for program in chosen:
        if not isinstance(program, Program):
            raise TypeError(f"program_guard takes Programs, not {type(program).__name__}")
    previous = _main, _startup
    _main, _startup = chosen
    try:
        with MODE.guarded():
            yield
    finally:
        _main, _startup = previous
