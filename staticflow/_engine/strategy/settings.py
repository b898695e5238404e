"""What the passes need to know of a strategy. The defaults are how CPUPlace runs a Program."""

from __future__ import annotations

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from staticflow._engine.strategy.ipu_strategy import IpuStrategy, check_strategy
from staticflow._engine.strategy.numerics import Numerics
from staticflow._engine.strategy.options import GROUP_SIZES, MIN_SHARDED, OPTIONS, SHARDS, Schedule

_MEAN, _RUNNING, _AUTOMATIC = 1, 0, 2


class Recomputation(enum.IntEnum):
    OFF = 0
    STANDARD = 1
    NORMS = 2
    STAGES = 3
    ALL = 4


class Distribution(enum.Enum):
    OFF = enum.auto()
    SPREAD = enum.auto()
    """The ranks divide the virtual IPUs among them, and all feed the whole batch."""
    COPIED = enum.auto()
    """Each rank adds replicas of its own, and feeds only those."""


class Sharding(NamedTuple):
    """Over how many replicas each large tensor is divided."""

    parts: int = 1
    min_elements: int = OPTIONS["location_optimizer"].default[MIN_SHARDED]

    @staticmethod
    def of(location: Mapping[str, int], replicas: int) -> Sharding:
        group = max(location[key] for key in GROUP_SIZES) or replicas
        return Sharding(group if location[SHARDS] else 1, location[MIN_SHARDED])


@dataclass(frozen=True)
class Settings:
    training: bool = True
    batches: int = 1
    accumulation: int = 1
    replicas: int = 1
    """Over all ranks."""
    distribution: Distribution = Distribution.OFF
    ipus_per_replica: int = 1
    sharded: bool = False
    evenly_sharded: bool = False
    placed_by_cost: bool = False
    pipelined: bool = False
    schedule: Schedule = Schedule.ONE_F_ONE_B
    recomputation: Recomputation = Recomputation.OFF
    serializes_matmuls: bool = True
    batch_slices: int = 1
    memory_limit: int = 0
    """Bytes for each IPU, or 0 for no limit."""
    weight_sharding: Sharding = field(default_factory=Sharding)
    optimizer_sharding: Sharding = field(default_factory=Sharding)
    averages: bool = True
    keeps_running_mean: bool = False
    merges_all_reduces: bool = False
    checks_floats: bool = False
    heeds_chips: bool = True
    """Whether to warn of what a chip would refuse."""
    feeds_weights: bool = False
    """Whether the weights are fed, so that nothing derived from them lasts between runs."""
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
        check_strategy(strategy)
        option = strategy.get_option
        averages = option("accumulation_and_replication_reduction_type") == _MEAN
        running = option("mean_accumulation_and_replication_reduction_strategy") == _RUNNING
        own_replicas = option("replicated_graph_count")
        replicas = max(own_replicas, option("global_replication_factor"))
        distribution = Distribution.SPREAD if option("enable_distribution") else Distribution.OFF
        if option("enable_distributed_replicated_graphs"):
            distribution = Distribution.COPIED
        collectives = option("replicated_collectives_settings")
        return Settings(
            training=option("is_training"),
            batches=option("batches_per_step"),
            accumulation=option("accumulation_factor"),
            replicas=replicas,
            distribution=distribution,
            ipus_per_replica=option("num_ipus") // own_replicas,
            sharded=option("virtual_graph_mode") != 0,
            placed_by_cost=option("virtual_graph_mode") == _AUTOMATIC
            and not option("need_avg_shard"),
            evenly_sharded=option("need_avg_shard"),
            pipelined=option("enable_pipelining"),
            schedule=Schedule(option("pipeline_schedule")),
            recomputation=Recomputation(option("auto_recomputation")),
            serializes_matmuls=option("enable_serialized_matmuls"),
            batch_slices=max(option("batch_serialization_settings.factor"), 1),
            memory_limit=option("device_memory_limit"),
            weight_sharding=Sharding.of(option("location_weight"), replicas),
            optimizer_sharding=Sharding.of(option("location_optimizer"), replicas),
            averages=averages,
            keeps_running_mean=averages and running,
            merges_all_reduces=collectives["merge_all_reduce_collectives"],
            checks_floats=option("enable_floating_point_checks"),
            numerics=Numerics.of(strategy._values),
        )
