"""Checkpoints that each rank writes a part of, and the signal that it is time for one."""

from __future__ import annotations

import os
import signal
from typing import Any

from staticflow._engine.formats.files import PathLike, as_path
from staticflow._engine.program import Program, Scope, builder
from staticflow._engine.program.random_stream import GLOBAL_STREAM, RandomStream
from staticflow._engine.runtime.build_strategy import CompiledProgram, program_of
from staticflow._engine.runtime.ipu_program import IpuProgram, compilation_of, own_scope
from staticflow._engine.runtime.team import Team
from staticflow._launcher import get_world_size


def _team() -> Team:
    if get_world_size() == 1:
        return Team()
    from staticflow._engine.runtime.mpi.team import JobTeam  # Loads MPI.

    return JobTeam()


def _with_its_state(given: object) -> tuple[Program, Scope, RandomStream]:
    program = program_of(given) if isinstance(given, CompiledProgram) else given
    if not isinstance(program, Program):
        raise TypeError(f"expected a Program, not {type(given).__name__}")
    stream = compilation_of(program).stream if isinstance(program, IpuProgram) else GLOBAL_STREAM
    return program, own_scope(program), stream


def _folder(path: object) -> str:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"a path must be a string or a Path, not {type(path).__name__}")
    if not os.fspath(path):
        raise ValueError("the path is empty; name the checkpoint's folder")
    return os.fsdecode(path)


@builder
def save_checkpoint(
    program: Program | CompiledProgram, path: PathLike, extra: object = None
) -> None:
    """Write all that training resumes from to the folder `path`, a part from each rank.

    Every rank calls it. `extra` is rank 0's arrays and plain data, such as the step's number.
    """
    from staticflow._engine.formats import sharded_checkpoints

    sharded_checkpoints.save(*_with_its_state(program), extra, _folder(path), _team())


@builder
def load_checkpoint(program: Program | CompiledProgram, path: PathLike) -> Any:
    """Resume from `save_checkpoint` under any strategy and number of ranks, and return `extra`.

    Every rank calls it. If it raises, nothing has changed.
    """
    from staticflow._engine.formats import sharded_checkpoints

    return sharded_checkpoints.load(*_with_its_state(program), _folder(path), _team())


@builder
def has_checkpoint(path: PathLike) -> bool:
    """Return whether a `save_checkpoint` to this folder has finished."""
    from staticflow._engine.formats import shard_files

    return shard_files.has_manifest(_folder(path))


@builder
def merge_checkpoint(path: PathLike, output: PathLike) -> list[str]:
    """Join a checkpoint's parts, a tensor at a time, and return the paths of the new files.

    `output` is a `.safetensors` file, or else the prefix of a `.pdparams` and a `.pdopt`.
    """
    from staticflow._engine.formats import shard_files, sharded_checkpoints

    return sharded_checkpoints.merge(shard_files.read_manifest(_folder(path)), as_path(output))


class StopSignal:
    """Notes SIGTERM, or the signals given, so that a script can finish its step and save.

    It listens from now until `close`, or the end of its `with` block.
    """

    def __init__(self, *signals: int) -> None:
        self._has_come = False
        numbers = dict.fromkeys(signals or [signal.SIGTERM])
        self._previous = {number: signal.signal(number, self._note) for number in numbers}

    def _note(self, *details: object) -> None:
        self._has_come = True

    @builder
    def received(self) -> bool:
        """Return whether any rank has had the signal. All call it, and all get the same answer."""
        with _team().meeting("ask for a stop signal", self._has_come) as has_come:
            return has_come

    def close(self) -> None:
        """Give the signals back to the handlers that had them."""
        while self._previous:
            number, handler = self._previous.popitem()
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def __enter__(self) -> StopSignal:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()
