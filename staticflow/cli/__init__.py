"""The `staticflow` command."""

from __future__ import annotations

import importlib
import os
import sys
import warnings

from staticflow._launcher import get_world_size
from staticflow.cli import launch
from staticflow.cli.arguments import make_parser

_MODULES = {
    "compile": "compiling",
    "inspect": "inspecting",
    "predict": "predicting",
    "merge": "merging",
    "verify": "verifying",
    "profile": "profiling",
    "tune": "tuning",
}
_IN_ONE_PROCESS = "compile", "merge", "verify", "tune"
_MISTAKES = OSError, ValueError, TypeError, LookupError, ArithmeticError, RuntimeError, MemoryError
_INTERRUPTED = 130


def main() -> None:
    """Run the command in `sys.argv`."""
    # argparse would interpret some of a program's own arguments, so it never sees them.
    match sys.argv[1:]:
        case ["run", "-m", module, *arguments]:
            return launch.run_module(module, arguments)
        case ["run", script, *arguments] if not script.startswith("-"):
            return launch.run_script(script, arguments)

    options = make_parser().parse_args()
    warnings.showwarning = lambda message, *_, **__: _say("warning", message)
    try:
        if options.command in _IN_ONE_PROCESS and get_world_size() > 1:
            raise RuntimeError(f"{options.command} needs one process; start it without a launcher")
        if options.command == "demo":
            from staticflow.cli import demo

            demo.main(options.output)
        else:
            importlib.import_module(f"{__name__}.{_MODULES[options.command]}").main(options)
        sys.stdout.flush()
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)
    except BrokenPipeError:  # The reader has had enough, so the last flush must not fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except _MISTAKES as error:
        _say("error", error)
        sys.exit(1)


def _say(kind: str, message: object) -> None:
    print(f"staticflow: {kind}:", *str(message).split(), file=sys.stderr)
