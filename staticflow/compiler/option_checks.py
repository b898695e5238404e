"""What compiling requires of an IpuStrategy's options, taken together."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from staticflow.compiler import numerics
from staticflow.compiler.option_kinds import one_of
from staticflow.compiler.options import OPTIONS, Schedule

Values = Mapping[str, Any]

_COUNTS = (
    "num_ipus",
    "micro_batch_size",
    "batches_per_step",
    "accumulation_factor",
    "replicated_graph_count",
)
_STATE_TYPES = ("accl1_type", "accl2_type", "accl3_type")
_PARTIALS = ("", "half", "float")
_CHOICES = {
    **dict.fromkeys(_STATE_TYPES, ("FLOAT", "FLOAT16")),
    "partials_type_matmuls": _PARTIALS,
    "pipeline_schedule": tuple(schedule.value for schedule in Schedule),
    "weight_decay_mode": ("", "decay", "l2_regularization"),
}
_PROPORTIONS = (
    "available_memory_proportion",
    "automatic_loss_scaling_settings.bin_edge_location",
    "automatic_loss_scaling_settings.threshold_upper_count_proportion",
)
_UNIMPLEMENTED = (
    "is_dynamic",
    "enable_non_stable_softmax",
    "group_norm_strided_channel_grouping",
    "synthetic_data_mode",
)
_SHARDING_KEYS = (
    "min_elements_for_replicated_tensor_sharding",
    "sharding_domain_with_all",
    "sharding_domain_with_consecutive",
    "sharding_domain_with_orthogonal",
)


def out_of_range(values: Values) -> Iterator[str]:
    """Describe each value that has the right type, yet means nothing."""
    for name in _COUNTS:
        if values[name] < 1:
            yield f"{name} must be at least 1, but is {values[name]}."
    for name, choices in _CHOICES.items():
        if values[name] not in choices:
            yield f"{name} must be {one_of(choices)}, but is {values[name]!r}."
    if (partials := _convolution_partials(values)) not in _PARTIALS:
        name = "convolution_options['partialsType']"
        yield f"{name} must be {one_of(_PARTIALS)}, but is {partials!r}."
    for name in _PROPORTIONS:
        if not 0 <= values[name] <= 1:
            yield f"{name} must be from 0 to 1, but is {values[name]}."
    if values["max_weight_norm"] < 0:
        yield f"max_weight_norm must be at least 0, but is {values['max_weight_norm']}."


def conflicts(values: Values) -> Iterator[str]:
    """Describe each contradiction between options that are in range."""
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
    """Name each setting that would change this compilation, and that the engine lacks."""
    yield from numerics.unimplemented(values)
    would_matter = {name: values[name] != OPTIONS[name].default for name in _UNIMPLEMENTED}
    would_matter |= {
        "virtual_graph_mode": values["virtual_graph_mode"] > 2,
        "batch_serialization_settings.factor": values["batch_serialization_settings.factor"] > 1,
    }
    yield from (f"{name}={values[name]!r}" for name, matters in would_matter.items() if matters)
    if values["replicated_graph_count"] > 1:
        yield from _unimplemented_tensor_sharding(values)


def _unimplemented_tensor_sharding(values: Values) -> Iterator[str]:
    """Replicas share one copy of the state, which meets only the default request."""
    switch = "use_replicated_tensor_sharding"
    in_training = ["location_accumulator", "location_optimizer"] if values["is_training"] else []
    for name in ["location_weight", *in_training]:
        location = values[name]
        if location[switch]:
            for key in (switch, *_SHARDING_KEYS):
                if location[key] != OPTIONS[name].default[key]:
                    yield f"{name}[{key!r}]={location[key]}"


def _convolution_partials(values: Values) -> object:
    return values["convolution_options"].get("partialsType", "")
