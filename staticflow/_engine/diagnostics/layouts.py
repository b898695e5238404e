"""The ways to spread one batch over virtual IPUs, among which `tune` chooses."""

from __future__ import annotations

import enum
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from staticflow._engine.diagnostics.trials import changed
from staticflow._engine.program import Program
from staticflow._engine.program.operator import desc_of
from staticflow._engine.strategy.ipu_strategy import IpuStrategy
from staticflow._engine.strategy.options import Schedule
from staticflow._engine.strategy.settings import Recomputation, Settings


class Cut(enum.Enum):
    """What divides the ops among a replica's IPUs."""

    NONE = ""
    ANNOTATIONS = "as annotated"
    COST = "by cost"
    COUNT = "evenly"


class Layout(NamedTuple):
    ipus: int
    """Of one replica."""
    cut: Cut
    replicas: int
    rows: int
    """Of one micro-batch."""
    micro_batches: int
    """That each replica takes for one update, or for one run of inference."""
    schedule: Schedule | None
    """None without pipelining."""
    recomputation: Recomputation

    @property
    def batch(self) -> int:
        return self.rows * self.micro_batches * self.replicas

    @staticmethod
    def of(strategy: IpuStrategy, rows: int) -> Layout:
        settings, cut = Settings.of(strategy), Cut.NONE
        if settings.sharded:
            cut = Cut.COUNT if settings.evenly_sharded else Cut.ANNOTATIONS
        return Layout(
            settings.ipus_per_replica if settings.sharded else 1,
            Cut.COST if settings.placed_by_cost else cut,
            settings.replicas,
            rows,
            settings.micro_batches,
            settings.schedule if settings.pipelined else None,
            settings.recomputation,
        )

    def applied_to(self, strategy: IpuStrategy) -> IpuStrategy:
        counts: dict[str, object] = {"batches_per_step": self.micro_batches}
        if strategy.is_training:
            counts = {
                "enable_gradient_accumulation": self.micro_batches > 1,
                "accumulation_factor": self.micro_batches,
            }
        return changed(
            strategy,
            num_ipus=self.ipus * self.replicas,
            virtual_graph_mode={Cut.NONE: 0, Cut.COST: 2}.get(self.cut, 1),
            need_avg_shard=self.cut is Cut.COUNT,
            enable_replicated_graphs=self.replicas > 1,
            replicated_graph_count=self.replicas,
            micro_batch_size=self.rows,
            enable_pipelining=self.schedule is not None,
            pipeline_schedule=(self.schedule or Schedule.ONE_F_ONE_B).value,
            auto_recomputation=self.recomputation.value,
            **counts,
        )

    def distance(self, other: Layout) -> float:
        """Count one for each doubling of a size, and two for each choice that differs."""
        sizes = [(x.ipus * x.replicas, x.ipus, x.rows) for x in (self, other)]
        choices = [(x.schedule or Schedule.ONE_F_ONE_B, x.recomputation) for x in (self, other)]
        doublings = sum(abs(math.log2(a / b)) for a, b in zip(*sizes, strict=True))
        return doublings + 2 * sum(a != b for a, b in zip(*choices, strict=True))


def layouts(batch: int, most_ipus: int, annotated_ipus: int, training: bool) -> Iterator[Layout]:
    """Yield each layout of `batch` rows that has no more than `most_ipus` in all."""
    for replicas, rows in itertools.product(range(1, most_ipus + 1), _divisors(batch)):
        count, rest = divmod(batch, replicas * rows)
        for ipus in range(1, most_ipus // replicas + 1) if not rest else ():
            cuts = [Cut.ANNOTATIONS] * (ipus == annotated_ipus) + [Cut.COST]
            for cut in cuts if ipus > 1 else [Cut.NONE]:
                for schedule, recomputation in _orders(ipus > 1, training):
                    yield Layout(ipus, cut, replicas, rows, count, schedule, recomputation)


def _orders(pipelined: bool, training: bool) -> list[tuple[Schedule | None, Recomputation]]:
    off, stages = Recomputation.OFF, Recomputation.STAGES
    if not training:
        return [(Schedule.ONE_F_ONE_B if pipelined else None, off)]
    if pipelined:
        return [(schedule, mode) for mode in (off, stages) for schedule in Schedule]
    return [(None, mode) for mode in Recomputation if mode is not stages]


def _divisors(number: int) -> list[int]:
    small = [x for x in range(1, math.isqrt(number) + 1) if not number % x]
    return sorted({*small, *(number // x for x in small)})


def annotated_ipus(program: Program) -> int:
    labels = (
        desc_of(op).attrs.get("ipu_index", -1) for block in program.blocks for op in block.ops
    )
    return 1 + int(max(labels, default=-1))
