"""Paddle's `utils`."""

from staticflow.utils import unique_name
from staticflow.utils.library import deprecated, require_version, try_import
from staticflow.utils.nests import flatten, is_sequence, map_structure, pack_sequence_as

__all__ = [
    "cpp_extension",
    "deprecated",
    "dlpack",
    "download",
    "flatten",
    "is_sequence",
    "map_structure",
    "pack_sequence_as",
    "require_version",
    "run_check",
    "try_import",
    "unique_name",
]


def run_check() -> None:
    """Compile and run a small Program, and say so."""
    from staticflow import tensor
    from staticflow._engine.program import Program, program_guard
    from staticflow._engine.runtime import CPUPlace, Executor

    with program_guard(Program(), Program()), unique_name.guard():
        (total,) = Executor(CPUPlace()).run(fetch_list=[tensor.arange(5).sum()])
    if total != 10:
        raise RuntimeError(f"staticflow adds the numbers below 5 up to {total}")
    print("staticflow is installed, and runs Programs.")
