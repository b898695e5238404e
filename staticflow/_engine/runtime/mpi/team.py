"""The ranks of a job as a Team."""

from __future__ import annotations

import json
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np

from staticflow._engine.runtime.mpi.startup import MPI
from staticflow._engine.runtime.mpi.world import Ballot, world
from staticflow._engine.runtime.team import Team


class JobTeam(Team):
    def __init__(self) -> None:
        self._world = world()
        self.rank, self.size = self._world.rank, self._world.size

    @contextmanager
    def meeting(self, purpose: str, flag: bool = False) -> Iterator[bool]:
        code = 1 + zlib.crc32(ascii(purpose).encode())  # A barrier votes with 0.
        with self._world.in_step():
            outcome = self._world.vote(Ballot(data=code, negated_data=-code, wants_state=flag))
            if outcome.plan or outcome.data != -outcome.negated_data:
                raise self._world.refusal(
                    f"rank {self.rank} is about to {purpose}, but another rank is not; "
                    "all must make this call, at the same step and with the same arguments"
                )
            yield bool(outcome.wants_state)

    def together(self) -> AbstractContextManager[object]:
        return self._world.together()

    def shared(self, value: Any) -> list[Any]:
        everyone, finish = self._world.everyone, self._world.finish
        own = np.frombuffer(json.dumps(value).encode(), np.uint8)
        length, lengths = np.array([len(own)], np.int64), np.empty(self.size, np.int64)
        finish([everyone.Iallgather(length, lengths)])
        texts = np.empty(lengths.sum(), np.uint8)
        finish([everyone.Iallgatherv(own, [texts, lengths.tolist(), MPI.BYTE])])
        return [json.loads(x.tobytes()) for x in np.split(texts, lengths.cumsum()[:-1])]
