"""`staticflow run`: hand this process to a program, as the interpreter would."""

from __future__ import annotations

import builtins
import os
import pkgutil
import runpy
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import SourceFileLoader
from types import ModuleType, TracebackType

from staticflow.frontends import alias


def run_module(name: str, arguments: list[str]) -> None:
    """Do what `python -m name arguments` does."""
    with _as_main(["-m", *arguments], first_path=os.getcwd()):
        _run_module_as_main(alias.resolve(name), True)


def run_script(path: str, arguments: list[str]) -> None:
    """Do what `python path arguments` does, for a file, a directory or a zip archive."""
    absolute = os.path.abspath(path)
    if pkgutil.get_importer(absolute) is not None:
        with _as_main([path, *arguments], first_path=absolute):
            _run_module_as_main("__main__", False)
        return
    try:
        with open(absolute, "rb") as file:
            source = file.read()
    except OSError as error:
        print(f"staticflow: can't open file {absolute!r}: {error.strerror}", file=sys.stderr)
        sys.exit(2)
    with _as_main([path, *arguments], first_path=os.path.dirname(os.path.realpath(path))) as main:
        main.__file__ = absolute
        main.__loader__ = SourceFileLoader("__main__", absolute)
        exec(compile(source, absolute, "exec", dont_inherit=True), vars(main))


# The interpreter's own entry point. The public `runpy.run_module` takes `__main__` away again when
# the module returns, from under its threads and exit handlers.
_run_module_as_main = runpy._run_module_as_main  # type: ignore[attr-defined]


@contextmanager
def _as_main(argv: list[str], first_path: str) -> Iterator[ModuleType]:
    """Give the program its arguments, its search path and an empty `__main__`, for good."""
    sys.argv = argv
    launcher_added_a_path = not (sys.flags.isolated or getattr(sys.flags, "safe_path", False))
    sys.path[: int(launcher_added_a_path)] = [first_path]
    alias.install()
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main)["__builtins__"] = builtins
    try:
        yield main
    except BaseException as error:
        # The error still reaches the interpreter, which picks the exit status and calls the hook.
        _report_only(_program_frames(error.__traceback__))
        raise


def _program_frames(traceback: TracebackType | None) -> TracebackType | None:
    while traceback is not None and traceback.tb_frame.f_globals is globals():
        traceback = traceback.tb_next
    return traceback


def _report_only(frames: TracebackType | None) -> None:
    """Make the report of the uncaught exception show `frames`, and not the launcher's."""
    programs_hook = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, _: TracebackType | None) -> None:
        programs_hook(kind, error.with_traceback(frames), frames)
        missing = error.name if isinstance(error, ModuleNotFoundError) else None
        if missing and (target := alias.resolve(missing)) != missing:
            print(f"staticflow runs this program, and has no module {target}.", file=sys.stderr)

    sys.excepthook = hook
