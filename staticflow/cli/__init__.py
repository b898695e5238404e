"""The `staticflow` command."""

from __future__ import annotations

import argparse
import sys

from staticflow._version import VERSION
from staticflow.cli import launch


def main() -> None:
    """Run the command in `sys.argv`."""
    parser = argparse.ArgumentParser(
        prog="staticflow", description="A static-program dataflow engine with Paddle's API."
    )
    parser.add_argument("--version", action="version", version=f"staticflow {VERSION}")
    commands = parser.add_subparsers(dest="command", required=True)
    run = commands.add_parser(
        "run",
        help="run a Python program, with `paddle` resolving to staticflow",
        usage="staticflow run SCRIPT [ARGS ...]\n       staticflow run -m MODULE [ARGS ...]",
        description="Run a script or a module as `python` would, but with `paddle` and its "
        "submodules resolving to staticflow. ARGS reach the program untouched.",
    )
    commands.add_parser(
        "demo",
        help="train a small CNN on handwritten digits, as 2 stages x 2 replicas",
        description="Train a small CNN on handwritten digits, as 2 pipeline stages x 2 replicas, "
        "and compare it with the same training on CPUPlace.",
    )

    # argparse would interpret some of a program's own arguments, so it never sees them.
    match sys.argv[1:]:
        case ["run", "-m", module, *arguments]:
            launch.run_module(module, arguments)
        case ["run", script, *arguments] if not script.startswith("-"):
            launch.run_script(script, arguments)
        case ["run"] | ["run", "-m"]:
            run.error("name a SCRIPT, or a MODULE after -m")
        case _:
            parser.parse_args()  # Exits unless the command is `demo`.
            from staticflow.cli import demo

            demo.main()
