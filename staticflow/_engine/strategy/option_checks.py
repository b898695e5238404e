"""What compiling requires of an IpuStrategy's options, taken together."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

from staticflow._engine.strategy import numerics
from staticflow._engine.strategy.limits import MAX_IPUS_IN_A_PROCESS, past_the_limit
from staticflow._engine.strategy.option_types import Word, one_of
from staticflow._engine.strategy.options import GROUP_SIZES, OPTIONS, PARTIALS, SHARDS

Values = Mapping[str, Any]

_COUNTS = (
    "num_ipus",
    "micro_batch_size",
    "batches_per_step",
    "accumulation_factor",
    "replicated_graph_count",
)
_CHOICES = {name: x.kind.choices for name, x in OPTIONS.items() if isinstance(x.kind, Word)}
_PROPORTIONS = (
    "available_memory_proportion",
    "automatic_loss_scaling_settings.bin_edge_location",
    "automatic_loss_scaling_settings.threshold_upper_count_proportion",
)
_LOCATIONS = "location_weight", "location_optimizer", "location_accumulator"


def out_of_range(values: Values) -> Iterator[str]:
    """Describe each value that has the right type, yet means nothing."""
    for name in _COUNTS:
        if values[name] < 1:
            yield f"{name} must be at least 1, but is {values[name]}."
    for name, choices in _CHOICES.items():
        if values[name] not in choices:
            yield f"{name} must be {one_of(choices)}, but is {values[name]!r}."
    if (partials := _convolution_partials(values)) not in PARTIALS.choices:
        name = "convolution_options['partialsType']"
        yield f"{name} must be {one_of(PARTIALS.choices)}, but is {partials!r}."
    for name in _PROPORTIONS:
        if not 0 <= values[name] <= 1:
            yield f"{name} must be from 0 to 1, but is {values[name]}."
    if values["max_weight_norm"] < 0:
        yield f"max_weight_norm must be at least 0, but is {values['max_weight_norm']}."


def conflicts(values: Values) -> Iterator[str]:
    """Describe each contradiction between options that are in range."""
    yield from numerics.conflicts(values)
    ipus, replicas = values["num_ipus"], values["replicated_graph_count"]
    for count, switch in [
        ("accumulation_factor", "enable_gradient_accumulation"),
        ("replicated_graph_count", "enable_replicated_graphs"),
    ]:
        if values[count] > 1 and not values[switch]:
            yield f"{count} is {values[count]}, but {switch} is False. Set it to True."
    if values["enable_gradient_accumulation"] and not values["is_training"]:
        yield (
            "enable_gradient_accumulation is True, but is_training is False. "
            "Use batches_per_step to run several micro-batches of inference."
        )
    if ipus % replicas:
        yield (
            f"num_ipus ({ipus}) counts the IPUs of all replicas, "
            f"so it must be a multiple of replicated_graph_count ({replicas})."
        )
    name, together = "num_ipus", ipus
    if values["enable_distribution"]:
        name, together = "num_ipus / replicated_graph_count", ipus // replicas
    if together > MAX_IPUS_IN_A_PROCESS:
        yield f"{past_the_limit(name, together, MAX_IPUS_IN_A_PROCESS)}: each needs a thread."
    is_global = values["enable_distributed_replicated_graphs"]
    for name, default in ("global_replication_factor", 1), ("global_replica_offset", 0):
        if values[name] != default and not is_global:
            yield f"{name} is {values[name]}, but enable_distributed_replicated_graphs is False."
    counted = "global_replication_factor" if is_global else "replicated_graph_count"
    for name, key in itertools.product(_LOCATIONS, GROUP_SIZES):
        if values[name][SHARDS] and (size := values[name][key]) and values[counted] % size:
            yield f"{name}[{key!r}] ({size}) must divide {counted} ({values[counted]})."
    if values["enable_pipelining"] and values["virtual_graph_mode"] == 0:
        yield "enable_pipelining is True, but sharding is off. Set enable_manual_shard to True."
    if values["enable_pipelining"] and ipus == replicas:
        yield (
            "enable_pipelining needs at least 2 IPUs for each replica, "
            f"but num_ipus is {ipus} and replicated_graph_count is {replicas}."
        )
    if values["auto_recomputation"] == 3 and not values["enable_pipelining"]:
        yield "auto_recomputation 3 recomputes pipeline stages, but enable_pipelining is False."
    if (schedule := values["pipeline_schedule"]) != "1f1b" and not values["enable_pipelining"]:
        yield f"pipeline_schedule is {schedule!r}, but enable_pipelining is False."


def unimplemented(values: Values) -> Iterator[str]:
    """Name each setting that would change this compilation and is refused, with the reason."""
    if values["virtual_graph_mode"] == 3:
        yield (
            "virtual_graph_mode=3: execution phases swap weights between a chip and the host's "
            "memory, where a virtual IPU's weights are already; use mode 1 or 2"
        )
    replicates = values["is_training"] and values["replicated_graph_count"] > 1
    if replicates and values["location_accumulator"][SHARDS]:
        yield (
            f"location_accumulator[{SHARDS!r}]=1: the replicas would have to meet after every "
            "micro-batch, and would add their gradients in another order"
        )


def _convolution_partials(values: Values) -> object:
    return values["convolution_options"].get("partialsType", "")
