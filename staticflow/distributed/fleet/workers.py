"""What the workers of a job do together, outside a Program."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from staticflow._engine.graph import Array
from staticflow._engine.program import builder
from staticflow._launcher import get_rank, get_world_size
from staticflow.distributed.groups import barrier, whole_job
from staticflow.tensor.arguments import as_choice


class UtilBase:
    """The class of `fleet.util`. All ranks are workers, so `comm_world` is "worker" or "all"."""

    def barrier(self, comm_world: str = "worker") -> None:
        """Return once every rank has called it."""
        as_choice("comm_world", comm_world, ["worker", "all"])
        barrier()

    @builder
    def all_gather(self, input: ArrayLike, comm_world: str = "worker") -> list[Array]:
        """Return each rank's array. They must have one shape and dtype."""
        as_choice("comm_world", comm_world, ["worker", "all"])
        return whole_job().gathered("in fleet.util.all_gather", np.asarray(input))

    @builder
    def all_reduce(self, input: ArrayLike, mode: str = "sum", comm_world: str = "worker") -> Any:
        """Return the "sum", "min" or "max" of the ranks' arrays."""
        reduce = getattr(np, as_choice("mode", mode, ["sum", "min", "max"]))
        return reduce(self.all_gather(input, comm_world), axis=0)

    def get_file_shard(self, files: Sequence[str]) -> list[str]:
        """Return this rank's run of the files. The first ranks take one more, if need be."""
        if isinstance(files, str):
            raise TypeError(f"files must be a list, not the single {files!r}")
        share, extra = divmod(len(files), get_world_size())
        start, stop = (i * share + min(i, extra) for i in (get_rank(), get_rank() + 1))
        return list(files[start:stop])

    def print_on_rank(self, message: str, rank_id: int) -> None:
        """Print on one rank only."""
        if get_rank() == rank_id:
            print(message)
