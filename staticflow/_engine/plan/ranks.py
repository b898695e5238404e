"""Which process runs which of a Plan's virtual IPUs."""

from __future__ import annotations

import copy
from typing import NamedTuple

from staticflow._engine.plan.plan import Plan
from staticflow._engine.strategy.ipu_strategy import IpuStrategy
from staticflow._launcher import get_rank, get_world_size

OWN_DATA = "enable_distributed_replicated_graphs"
_FACTOR, _OFFSET = "global_replication_factor", "global_replica_offset"


class Layout(NamedTuple):
    """A grid of ranks: a row for each run of replicas, and a column for each run of IPUs."""

    rows: list[range]
    columns: list[range]

    @staticmethod
    def of(plan: Plan, ranks: int, splits_stages: bool) -> Layout:
        """Spread a Plan over ranks, with as many columns as possible.

        Separating the stages divides the memory, and moves no gradients between ranks.
        """
        ipus = len(plan.actions)
        for columns in range(min(ipus, ranks) if splits_stages else 1, 0, -1):
            if ranks % columns == 0 and ranks // columns <= plan.replicas:
                return Layout(_runs(plan.replicas, ranks // columns), _runs(ipus, columns))
        raise ValueError(
            f"enable_distribution cannot spread {ipus} IPU(s) with work x {plan.replicas} "
            f"replica(s) over {ranks} ranks. The ranks must be a count of at most {ipus} times "
            f"a count of at most {plan.replicas}; change the launcher's -n or the strategy"
        )

    def row(self, rank: int) -> int:
        return rank // len(self.columns)

    def replicas(self, rank: int) -> range:
        return self.rows[self.row(rank)]

    def ipus(self, rank: int) -> range:
        return self.columns[rank % len(self.columns)]

    def rank(self, row: int, ipu: int) -> int:
        return row * len(self.columns) + next(i for i, x in enumerate(self.columns) if ipu in x)


def _runs(count: int, parts: int) -> list[range]:
    return [range(count * i // parts, count * (i + 1) // parts) for i in range(parts)]


def in_this_job(strategy: IpuStrategy) -> IpuStrategy:
    """Return a copy in which `global_replication_factor` is filled in."""
    result = copy.copy(strategy)
    if strategy.get_option(OWN_DATA):
        own = strategy.get_option("replicated_graph_count")
        rank, ranks = get_rank(), get_world_size()
        for name, default, count in (_FACTOR, 1, ranks), (_OFFSET, 0, rank):
            if (given := strategy.get_option(name)) not in (default, own * count):
                raise ValueError(
                    f"{name} is {given}, but must be {own * count} on rank {rank} of {ranks}, "
                    f"with {own} replica(s) on each; leave it unset to take it from MPI"
                )
        result.set_options({_FACTOR: own * ranks, _OFFSET: 0})
    return result


def regrouped(strategy: IpuStrategy) -> IpuStrategy:
    """Return a copy in which the ranks of this job share the replicas of an earlier one."""
    result, ranks = copy.copy(strategy), get_world_size()
    total, before = strategy.get_option(_FACTOR), strategy.get_option("replicated_graph_count")
    if strategy.get_option(OWN_DATA) and total != before * ranks:
        own, remainder = divmod(total, ranks)
        if remainder:
            raise ValueError(f"the plan's {total} replica(s) do not divide among {ranks} ranks")
        result.set_options({"num_ipus": strategy.num_ipus // before * own})
        result.set_options({"enable_replicated_graphs": own > 1, "replicated_graph_count": own})
    return result
