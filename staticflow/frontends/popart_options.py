"""PopART's session options, which PopTorch sets too. Those of a record have dotted names."""

from __future__ import annotations

from collections.abc import Mapping
from enum import IntEnum
from typing import Any

from staticflow._engine.strategy.options import HARDWARE_HINTS, OPTIONS

_EXECUTION_PHASES = 3


def _camel(name: str) -> str:
    first, *rest = name.split("_")
    joined = first + "".join(word[0].upper() + word[1:] for word in rest)
    return joined.replace("Matmuls", "MatMuls").replace("IoT", "IOT")


def _within(record: str, /, **defaults: object) -> dict[str, Any]:
    return {f"{record}.{name}": default for name, default in defaults.items()}


_SCALING = (
    *("enabled", "to_track_tensors", "bin_edge_location", "threshold_upper_count_proportion"),
    *("update_period", "gradient_tensor_tracking_method"),
)
PASSED_ON = {
    _camel(name): name
    for name in (
        *("enable_gradient_accumulation", "accumulation_factor", "enable_replicated_graphs"),
        *("replicated_graph_count", "virtual_graph_mode", "enable_pipelining"),
        *("auto_recomputation", "accumulation_and_replication_reduction_type"),
        "mean_accumulation_and_replication_reduction_strategy",
        *("enable_stochastic_rounding", "partials_type_matmuls", "enable_non_stable_softmax"),
        *("enable_stable_norm", "group_norm_strided_channel_grouping", "enable_serialized_matmuls"),
        *("enable_floating_point_checks", "synthetic_data_mode", "convolution_options"),
        *("compilation_progress_logger", "compilation_progress_total", "global_replica_offset"),
        *("enable_distributed_replicated_graphs", "global_replication_factor"),
        "batch_serialization_settings.factor",
        *(f"automatic_loss_scaling_settings.{name}" for name in _SCALING),
    )
}
"""The name that each has in an IpuStrategy."""

LOCATIONS = [
    f"{kind}TensorLocationSettings"
    for kind in ("activation", "weight", "optimizerState", "accumulator")
]
ALIASES = {
    "defaultPrefetchBufferingDepth": "defaultBufferingDepth",
    "prefetchBufferingDepthMap": "bufferingDepthMap",
}

_OFF = (
    *("enableLoadAndOffloadRNGState", "enableInplaceAmbiguityChecking", "rearrangeStreamsOnHost"),
    *("disableOptimizerStateTensorStreams", "useLoopCandidateCreator", "_enableRngStateManagement"),
    *("enableEfficientOverlapIOTopoCons", "createImplicitPipeliningFwdOnlyProgram"),
    "stashAllTensorsInferencePipeline",
    "ensureFp32LossScaleTensor",  # It always is float32.
)
_ON = (
    *("enableVariablesCaching", "throwIfLog2ScaleTensorNotInRange"),
    "enableConstantFoldingOfMultipleConsumers",
)

DEFAULTS: dict[str, Any] = {
    **{name: OPTIONS[own].default for name, own in PASSED_ON.items()},
    **{_camel(name): option.default for name, option in HARDWARE_HINTS.items()},
    **dict.fromkeys(_OFF, False),
    **dict.fromkeys(_ON, True),
    "matmulOptions": {},
    "defaultBufferingDepth": 1,
    "bufferingDepthMap": {},
    "tensorLocationSettingsOverride": {},
    "virtualGraphSplitRatios": [],
    "updatableNamedBuffers": [],
    "serializedPoprithmsAnnealGraphsDir": "",
    **_within("accumulateOuterFragmentSettings", schedule=1, excludedVirtualGraphs=[]),
    **_within(
        "executionPhaseSettings",
        weightIOSchedule=0,
        activationIOSchedule=0,
        optimizerStateIOSchedule=1,
        accumulatorIOSchedule=0,
        schedule=0,
    ),
    **_within(
        "replicatedCollectivesSettings",
        prepareScheduleForMergingCollectives=False,
        mergeAllReduceCollectives=False,
        mergeReduceScatterCollectives=False,
        mergeAllGatherCollectives=False,
    ),
    **_within(
        "experimentalSettings",
        createHostTransferableTensorWithOffset=False,
        customTransformApplierSettings={},
    ),
}
"""Those that `strategy_options` does not pass on are hints, as are the `LOCATIONS`."""


def strategy_options(given: Mapping[str, Any]) -> dict[str, Any]:
    """Return what the session options among these mean to an IpuStrategy."""
    values = {
        PASSED_ON[name]: int(x) if isinstance(x, IntEnum) else x
        for name, x in given.items()
        if name in PASSED_ON and x is not None
    }
    if partials := given.get("matmulOptions", {}).get("partialsType"):
        values["partials_type_matmuls"] = partials
    if values.get("virtual_graph_mode") == _EXECUTION_PHASES:
        values["virtual_graph_mode"] = 0  # Phases only decide when a chip holds which weights.
    return values
