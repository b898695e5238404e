"""Runs the functions of a test module on the ranks of a real job, and returns their results.

A rank runs `python -m staticflow run -m tests.support.ranks FOLDER MODULE FUNCTION...`.
"""

import importlib
import importlib.util
import os
import pickle
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import unittest
from pathlib import Path

from staticflow.distributed import get_rank

ROOT = Path(__file__).parents[2]
MPIEXEC = shutil.which("mpiexec", path=sysconfig.get_path("scripts")) or shutil.which("mpiexec")
needs_mpi = unittest.skipUnless(
    MPIEXEC and importlib.util.find_spec("mpi4py"), "needs the mpi extra"
)


def launched(ranks, functions, folder, **variables):
    names = [functions[0].__module__, *(x.__name__ for x in functions)]
    python = [sys.executable, "-m", "staticflow", "run", "-m", __name__, folder, *names]
    variables = os.environ | {"PYTHONPATH": str(ROOT), "MPIEXEC_TIMEOUT": "240"} | variables
    command = [MPIEXEC, "-n", str(ranks), *python]
    return subprocess.run(command, env=variables, capture_output=True, text=True, cwd=folder)


def on_ranks(ranks, *functions, **variables):
    """Return, for each function, a list of what it gave on each rank. One job runs them all."""
    with tempfile.TemporaryDirectory() as folder:
        job = launched(ranks, functions, folder, **variables)
        assert job.returncode == 0, job.stdout + job.stderr
        by_rank = [pickle.loads(Path(folder, f"rank {x}").read_bytes()) for x in range(ranks)]
    return {x: [results[i] for results in by_rank] for i, x in enumerate(functions)}


def failure_of(ranks, function, **variables):
    """Return what a job that must fail prints."""
    with tempfile.TemporaryDirectory() as folder:
        job = launched(ranks, [function], folder, **variables)
    assert job.returncode != 0, job.stdout + job.stderr
    return job.stderr


def raised(function, *args, **kwargs):
    """Return the name and the text of an exception, for the test's own process to check."""
    try:
        function(*args, **kwargs)
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return "nothing was raised"


def main(folder, module, *names):
    results = [getattr(importlib.import_module(module), name)() for name in names]
    Path(folder, f"rank {get_rank()}").write_bytes(pickle.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
