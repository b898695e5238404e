"""Whether new ops go to a Program, or are recorded on tensors that hold values.

Until a script chooses, both happen: ops are recorded, and a journal notes how to append them. The
first look into a default Program appends them, and so shows that the script is static.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from staticflow._engine.program import names
from staticflow._engine.program.transaction import unrecorded, user_line


class Mode:
    def __init__(self) -> None:
        self.is_static = False
        self.journal: list[Callable[[], None]] | None = []
        """None once the script has shown which mode it means."""
        self.shown_at = ""
        """The line at which the script proved static, if it did not say so."""
        self.has_given_values = False
        """If so, `enable_static` leaves the tensors so far their values."""
        self._is_chosen = self._is_guarded = self._is_static_outside = False

    def choose(self, is_static: bool) -> None:
        """Obey `enable_static` or `disable_static`, whatever the script does afterwards."""
        if is_static and not self.has_given_values:
            self.show_static()
        self.journal, self._is_chosen, self._is_guarded = None, True, False
        self.is_static = self._is_static_outside = is_static
        self.shown_at = ""

    def show_dynamic(self) -> None:
        """Leave what has been recorded out of the default Programs."""
        self.journal = None

    def show_static(self) -> None:
        if self._is_chosen or self._is_static_outside:
            return
        self.is_static = self._is_static_outside = True
        journal, self.journal, self.shown_at = self.journal, None, user_line()
        with unrecorded():
            for append in journal or ():
                append()

    @property
    def is_surely_dynamic(self) -> bool:
        return not self.is_static and self.journal is None

    @property
    def is_guarded(self) -> bool:
        return self._is_guarded

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """Be static inside the block, which shows nothing about the code around it."""
        outer, self._is_guarded, self.is_static = self._is_guarded, True, True
        try:
            yield
        finally:
            self._is_guarded = outer
            self.is_static = outer or self._is_static_outside

    @contextmanager
    def dynamic(self) -> Iterator[None]:
        """Be dynamic inside the block, and afterwards as before."""
        outer = dict(vars(self))
        self.choose(is_static=False)
        try:
            yield
        finally:
            vars(self).update(outer)


MODE = Mode()


def result_stem(key: str) -> str | None:
    """Number the results of an op. Dynamic ones take no number, which a later layer would miss."""
    return names.generate(key) if MODE.is_static or MODE.journal is not None else None
