"""What the passes need to know of a strategy. The defaults are how CPUPlace runs a Program."""

from __future__ import annotations

from dataclasses import dataclass, field

from staticflow.compiler.numerics import Numerics
from staticflow.compiler.strategy import IpuStrategy

_MEAN, _RUNNING, _RECOMPUTE_STAGES = 1, 0, 3


@dataclass(frozen=True)
class Settings:
    training: bool = True
    batches: int = 1
    accumulation: int = 1
    replicas: int = 1
    ipus_per_replica: int = 1
    sharded: bool = False
    evenly_sharded: bool = False
    pipelined: bool = False
    recomputes: bool = False
    averages: bool = True
    keeps_running_mean: bool = False
    merges_all_reduces: bool = False
    checks_floats: bool = False
    numerics: Numerics = field(default_factory=Numerics)

    @property
    def updates(self) -> int:
        """How often a run repeats the schedule."""
        return self.batches if self.training else 1

    @property
    def micro_batches(self) -> int:
        """How many the schedule takes on each replica. Inference never has to drain."""
        return self.accumulation if self.training else self.batches

    @staticmethod
    def of(strategy: IpuStrategy) -> Settings:
        strategy._check()
        option = strategy.get_option
        averages = option("accumulation_and_replication_reduction_type") == _MEAN
        running = option("mean_accumulation_and_replication_reduction_strategy") == _RUNNING
        collectives = option("replicated_collectives_settings")
        return Settings(
            training=option("is_training"),
            batches=option("batches_per_step"),
            accumulation=option("accumulation_factor"),
            replicas=option("replicated_graph_count"),
            ipus_per_replica=option("num_ipus") // option("replicated_graph_count"),
            sharded=option("enable_manual_shard"),
            evenly_sharded=option("need_avg_shard"),
            pipelined=option("enable_pipelining"),
            recomputes=option("auto_recomputation") == _RECOMPUTE_STAGES,
            averages=averages,
            keeps_running_mean=averages and running,
            merges_all_reduces=collectives["merge_all_reduce_collectives"],
            checks_floats=option("enable_floating_point_checks"),
            numerics=Numerics.of(strategy._values),
        )
