"""`spawn`, which runs a function as the ranks of an MPI job."""

from __future__ import annotations

import atexit
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from staticflow._engine.program import builder
from staticflow.distributed.launch.jobs import job_command, listed, set_paddles_variables
from staticflow.tensor.arguments import as_choice, as_int

_DEVICES = "gpus", "xpus", "selected_gpus"
_HINTS = "backend", "start_method", "started_port", "print_config"
_RANK = f"import sys; from {__name__} import run_rank; run_rank(sys.argv[1])"
_is_a_rank = False


class SpawnedJob:
    """The processes that `spawn` has started."""

    def __init__(self, command: Sequence[str], folder: tempfile.TemporaryDirectory[str]) -> None:
        self._process, self._folder = subprocess.Popen(command), folder

    def join(self, timeout: float | None = None) -> bool:
        """Return whether the job has ended within so many seconds. Raise if it has failed."""
        try:
            status = self._process.wait(timeout)
        except subprocess.TimeoutExpired:
            return False
        self._folder.cleanup()
        if status:
            raise RuntimeError(f"the spawned job has ended with status {status}; see its output")
        return True

    def _at_exit(self, is_daemon: bool) -> None:
        if is_daemon:
            self._process.terminate()
        self._process.wait()
        self._folder.cleanup()


@builder
def spawn(
    func: Callable[..., object],
    args: Sequence[Any] = (),
    nprocs: int = -1,
    join: bool = True,
    daemon: bool = False,
    **options: Any,
) -> SpawnedJob:
    """Call `func(*args)` on `nprocs` new ranks: by default one, or one for each of `gpus`.

    As under `multiprocessing`, the call travels as a pickle, and each rank imports the script.
    """
    from multiprocessing.spawn import get_preparation_data

    for name in options:
        as_choice("an option", name, [*_DEVICES, *_HINTS])
    devices = [x for name in _DEVICES for x in listed(options.get(name))]
    count = len(devices) or 1 if nprocs == -1 else as_int("nprocs", nprocs, at_least=1)
    if _is_a_rank:
        raise RuntimeError(
            "a spawned rank cannot spawn; each imports the script, so call spawn only under "
            "`if __name__ == '__main__':`"
        )
    command = job_command([sys.executable, "-c", _RANK], count)
    preparation = get_preparation_data("rank")
    del preparation["authkey"]  # It refuses to be pickled, and no rank talks to this process.
    call = pickle.dumps(preparation) + pickle.dumps((func, tuple(args)))
    folder = tempfile.TemporaryDirectory(prefix="staticflow-spawn-")
    (path := Path(folder.name, "call")).write_bytes(call)
    job = SpawnedJob([*command, str(path)], folder)
    atexit.register(job._at_exit, daemon)
    if join:
        job.join()
    return job


def run_rank(path: str) -> None:
    from multiprocessing.spawn import prepare

    global _is_a_rank
    _is_a_rank = True
    set_paddles_variables()
    with open(path, "rb") as file:
        prepare(pickle.load(file))
        func, args = pickle.load(file)
    func(*args)
