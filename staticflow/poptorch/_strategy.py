"""Turns Options and the blocks that a trace met into an IpuStrategy."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from staticflow._engine.program import Program
from staticflow._engine.program.operator import desc_of
from staticflow._engine.strategy.ipu_strategy import IpuStrategy
from staticflow._engine.strategy.settings import Recomputation
from staticflow.poptorch._errors import Error
from staticflow.poptorch._options import Options
from staticflow.poptorch._stages import Shard, ShardedExecution

_NORMAL_DATA = 2


class Placer:
    """Numbers the blocks during a trace. Their stages are known only once all have been met."""

    def __init__(self) -> None:
        self._numbers: dict[Any, int] = {}

    def shard_of(self, tag: object) -> tuple[int, int]:
        return 0, self._numbers.setdefault(tag, len(self._numbers))

    def place(self, program: Program, met: Sequence[Any], options: Options) -> list[Shard]:
        """Label the ops with their final places, and return those in order."""
        ops = [op for block in program.blocks for op in block.ops]
        tag_of = {number: tag for tag, number in self._numbers.items()}
        tags = [tag_of.get(desc_of(op).attrs.get("ipu_stage", -1)) for op in ops]
        strategy = copy.deepcopy(options.execution_strategy)
        shards = strategy._shards([None, *met] if None in tags else met)
        places = [shards[tag] for tag in tags]
        stages = sorted({place.stage for place in places})  # A block may hold no op.
        for op, place in zip(ops, places, strict=True):
            op._set_attr("ipu_stage", stages.index(place.stage))
            op._set_attr("ipu_index", place.ipu)
        return sorted(set(places))


def strategy_for(
    options: Options, training: bool, shards: Sequence[Shard], program: Program
) -> IpuStrategy:
    ipus = [ipu for ipu, _ in itertools.groupby(shard.ipu for shard in shards)] or [0]
    pipelined = len(ipus) > 1 and not isinstance(options.execution_strategy, ShardedExecution)
    if pipelined:
        _require_full_pipeline(options, training, len(ipus))
    width = 1 << max(ipus).bit_length() if options.auto_round_num_ipus else max(ipus) + 1
    schedule, precision = options.Training, options.Precision
    partials = "half" if precision.partials_type == torch.float16 else "float"
    seed = torch.initial_seed() if options.random_seed is None else options.random_seed
    has_checkpoints = any(op.type == "checkpointoutput" for op in program.global_block().ops)
    recomputation = Recomputation.STAGES if pipelined else Recomputation.ALL
    spans_ranks = options._replicas(training) > options.replication_factor

    strategy = IpuStrategy()
    strategy.set_options(
        {
            "is_training": training,
            "num_ipus": width * options.replication_factor,
            "enable_manual_shard": len(ipus) > 1,
            "enable_pipelining": pipelined,
            "batches_per_step": options.device_iterations,
            "enable_gradient_accumulation": schedule.gradient_accumulation > 1,
            "accumulation_factor": schedule.gradient_accumulation,
            "enable_replicated_graphs": options.replication_factor > 1,
            "replicated_graph_count": options.replication_factor,
            "enable_distributed_replicated_graphs": spans_ranks,
            "accumulation_and_replication_reduction_type": int(
                schedule.accumulation_and_replication_reduction_type
            ),
            "mean_accumulation_and_replication_reduction_strategy": int(
                schedule.meanAccumulationAndReplicationReductionStrategy
            ),
            "automatic_loss_scaling_settings.enabled": training and schedule.automatic_loss_scaling,
            "auto_recomputation": int(recomputation) if training and has_checkpoints else 0,
            "random_seed": seed % 2**63,
            "synthetic_data_mode": _NORMAL_DATA if options.synthetic_data else 0,
            "enable_stochastic_rounding": precision.stochastic_rounding,
            "enable_floating_point_checks": precision.floating_point_exceptions,
            "partials_type_matmuls": partials,
            "convolution_options": {"partialsType": partials},
            "max_weight_norm": float(np.finfo(np.float32).max),  # LAMB has its own.
        }
    )
    options._Popart._apply_to(strategy)
    return strategy


def _require_full_pipeline(options: Options, training: bool, stages: int) -> None:
    setter, given, needed = "deviceIterations", options.device_iterations, stages
    if training:
        setter, given = "Training.gradientAccumulation", options.Training.gradient_accumulation
        needed = 2 * stages - 1
    if given < needed:
        raise Error(
            f"a pipeline of {stages} stages needs {setter} of at least {needed}, but it is "
            f"{given}; raise it, or use setExecutionStrategy(poptorch.ShardedExecution())"
        )
