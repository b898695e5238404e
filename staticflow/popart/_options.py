"""SessionOptions and Patterns, and the IpuStrategy that they amount to."""

from __future__ import annotations

import copy
import difflib
from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import Any, ClassVar

from staticflow._engine.strategy.ipu_strategy import IpuStrategy
from staticflow._engine.strategy.options import HARDWARE_HINTS, OPTIONS, PATTERNS_OFF
from staticflow.popart import _enums as enums
from staticflow.popart._errors import popart_exception


def _camel(name: str) -> str:
    first, *rest = name.rpartition(".")[2].split("_")
    return (
        (first + "".join(map(str.title, rest))).replace("Matmuls", "MatMuls").replace("IoT", "IOT")
    )


def _defaults(names: Sequence[str]) -> dict[str, Any]:
    return {_camel(name): OPTIONS[name].default for name in names}


class _Record:
    """Has the attributes in `_DEFAULTS` and no others, so that a misspelt one is an error."""

    _DEFAULTS: ClassVar[Mapping[str, Any]]

    def __init__(self, *values: Any, **named: Any) -> None:
        if len(values) > len(self._DEFAULTS):
            raise TypeError(f"{type(self).__name__} takes {len(self._DEFAULTS)} values at most")
        vars(self).update(copy.deepcopy(self._DEFAULTS))
        for name, value in (dict(zip(self._DEFAULTS, values, strict=False)) | named).items():
            setattr(self, name, value)

    def __setattr__(self, name: str, value: Any) -> None:
        getattr(self, name)
        vars(self)[name] = value

    def __getattr__(self, name: str) -> Any:
        hint = "".join(
            f" (is '{x}' meant?)" for x in difflib.get_close_matches(name, self._DEFAULTS, 1)
        )
        raise AttributeError(f"{type(self).__name__} has no option '{name}'{hint}")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({vars(self)})"


_SCALING = "automatic_loss_scaling_settings."
_SCALING_OPTIONS = [
    _SCALING + name
    for name in (
        *("enabled", "to_track_tensors", "bin_edge_location", "threshold_upper_count_proportion"),
        *("update_period", "gradient_tensor_tracking_method"),
    )
]


class AutomaticLossScalingSettings(_Record):
    _DEFAULTS = _defaults(_SCALING_OPTIONS) | {
        "gradientTensorTrackingMethod": enums.GradientTensorTrackingMethod(0)
    }


class BatchSerializationSettings(_Record):
    _DEFAULTS = _defaults(
        sorted(
            (x for x in OPTIONS if x.startswith("batch_seri")), key=lambda x: x in HARDWARE_HINTS
        )
    )


class AccumulateOuterFragmentSettings(_Record):
    _DEFAULTS: ClassVar = {
        "schedule": enums.AccumulateOuterFragmentSchedule.Serial,
        "excludedVirtualGraphs": [],
    }


class TensorLocation(_Record):
    _DEFAULTS: ClassVar = {
        "storage": enums.TensorStorage.OnChip,
        "loadTileSet": enums.TileSet.Compute,
        "storageTileSet": enums.TileSet.Compute,
        "replicatedTensorSharding": enums.ReplicatedTensorSharding.Off,
    }


class TensorLocationSettings(_Record):
    _DEFAULTS: ClassVar = {
        "location": TensorLocation(),
        "minElementsForOffChip": 2,
        "minElementsForReplicatedTensorSharding": 8192,
    }


_PASSED_ON = (
    *("enable_gradient_accumulation", "accumulation_factor", "enable_replicated_graphs"),
    *("replicated_graph_count", "virtual_graph_mode", "enable_pipelining", "auto_recomputation"),
    "accumulation_and_replication_reduction_type",
    "mean_accumulation_and_replication_reduction_strategy",
    *("enable_stochastic_rounding", "partials_type_matmuls", "enable_non_stable_softmax"),
    *("enable_stable_norm", "group_norm_strided_channel_grouping", "enable_serialized_matmuls"),
    *("enable_floating_point_checks", "synthetic_data_mode", "convolution_options"),
    *("compilation_progress_logger", "compilation_progress_total", "global_replica_offset"),
    *("enable_distributed_replicated_graphs", "global_replication_factor"),
)
_OTHER_HINTS = {
    "enableLoadAndOffloadRNGState": False,
    "enableVariablesCaching": True,
    "enableInplaceAmbiguityChecking": False,
    "ensureFp32LossScaleTensor": False,
    "rearrangeStreamsOnHost": False,
    "defaultBufferingDepth": 1,
    "bufferingDepthMap": {},
    "prefetchBufferingDepthMap": {},
    "matmulOptions": {},
    "accumulateOuterFragmentSettings": AccumulateOuterFragmentSettings(),
    **{
        f"{kind}TensorLocationSettings": TensorLocationSettings()
        for kind in ("activation", "weight", "optimizerState", "accumulator")
    },
    "tensorLocationSettingsOverride": {},
}


class SessionOptions(_Record):
    """The names are those of IpuStrategy's options, in camel case."""

    _DEFAULTS: ClassVar = {
        **_defaults([*(x for x in HARDWARE_HINTS if "." not in x), *_PASSED_ON]),
        **_OTHER_HINTS,
        "virtualGraphMode": enums.VirtualGraphMode.Off,
        "autoRecomputation": enums.RecomputationType.NoRecompute,
        "syntheticDataMode": enums.SyntheticDataMode.Off,
        "accumulationAndReplicationReductionType": enums.ReductionType.Sum,
        "meanAccumulationAndReplicationReductionStrategy": enums.MeanReductionStrategy.Post,
        "automaticLossScalingSettings": AutomaticLossScalingSettings(),
        "batchSerializationSettings": BatchSerializationSettings(),
    }

    def getAccumulationFactor(self) -> int:
        return int(self.accumulationFactor) if self.enableGradientAccumulation else 1

    def getGlobalReplicationFactor(self) -> int:
        if self.enableDistributedReplicatedGraphs:
            return int(self.globalReplicationFactor)
        return int(self.replicatedGraphCount) if self.enableReplicatedGraphs else 1


def strategy_for(options: SessionOptions, ipus: int, batches: int, training: bool) -> IpuStrategy:
    scaling = options.automaticLossScalingSettings
    values = {name: getattr(options, _camel(name)) for name in _PASSED_ON}
    values |= {name: getattr(scaling, _camel(name)) for name in _SCALING_OPTIONS}
    values[_SCALING + "to_track_tensors"] = list(scaling.toTrackTensors or ())
    values["batch_serialization_settings.factor"] = options.batchSerializationSettings.factor
    replicas = options.replicatedGraphCount
    if replicas > ipus:
        raise popart_exception(f"{replicas} replicas need as many IPUs, but the device has {ipus}")
    if (
        ipus < 2 * replicas
        and not options.enablePipelining
        and options.virtualGraphMode == enums.VirtualGraphMode.Auto
    ):
        values["virtual_graph_mode"] = 0
    strategy = IpuStrategy()
    strategy.set_options(
        {
            "is_training": training,
            "num_ipus": ipus - ipus % max(replicas, 1),
            "batches_per_step": batches,
            "max_weight_norm": float("inf"),  # Lamb has its own.
            **{
                k: int(x) if isinstance(x, IntEnum) else x
                for k, x in values.items()
                if x is not None
            },
        }
    )
    return strategy


class Patterns:
    """The rewrites that a chip's compiler may make. They are stored, and change no result."""

    def __init__(
        self, level: int | Sequence[str] = enums.PatternsLevel.Default, **named: Any
    ) -> None:
        given = named.pop("patterns", level)
        if named:
            raise TypeError(f"Patterns has no argument '{next(iter(named))}'")
        self._level = given if isinstance(given, int) else enums.PatternsLevel.NoPatterns
        vars(self).update({} if isinstance(given, int) else dict.fromkeys(given, True))

    def __getattr__(self, name: str) -> bool:
        if not name[:1].isupper():
            raise AttributeError(f"'Patterns' object has no attribute '{name}'")
        least = enums.PatternsLevel.All if name in PATTERNS_OFF else enums.PatternsLevel.Default
        return self._level >= least

    def enablePattern(self, name: str, enabled: bool) -> Patterns:
        setattr(self, name, enabled)
        return self

    def isPatternEnabled(self, name: str) -> bool:
        return bool(getattr(self, name))

    def enableInPlace(self, enabled: bool) -> Patterns:
        return self.enablePattern("InPlace", enabled)

    def enableRuntimeAsserts(self, enabled: bool) -> Patterns:
        return self.enablePattern("RuntimeAsserts", enabled)
