"""SessionOptions and Patterns, and the IpuStrategy that they amount to."""

from __future__ import annotations

import copy
import difflib
import operator
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from staticflow._engine.strategy.ipu_strategy import IpuStrategy
from staticflow._engine.strategy.options import PATTERNS_OFF
from staticflow.frontends.popart_options import ALIASES, DEFAULTS, LOCATIONS, strategy_options
from staticflow.popart import _enums as enums
from staticflow.popart._errors import popart_exception
from staticflow.popart._settings import CommGroup


def _defaults(record: str, **more: object) -> dict[str, Any]:
    """Return the options of a record, or of the session itself for ""."""
    named = {tuple(name.rpartition(".")[::2]): x for name, x in DEFAULTS.items()}
    return {name: x for (owner, name), x in named.items() if owner == record} | more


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
        vars(self)[ALIASES.get(name, name)] = value

    def __getattr__(self, name: str) -> Any:
        if ALIASES.get(name) in self._DEFAULTS:
            return getattr(self, ALIASES[name])
        hint = "".join(
            f" (is '{x}' meant?)" for x in difflib.get_close_matches(name, self._DEFAULTS, 1)
        )
        raise AttributeError(f"{type(self).__name__} has no option '{name}'{hint}")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({vars(self)})"


class AutomaticLossScalingSettings(_Record):
    _DEFAULTS = _defaults(
        "automaticLossScalingSettings",
        gradientTensorTrackingMethod=enums.GradientTensorTrackingMethod(0),
    )


class BatchSerializationSettings(_Record):
    _DEFAULTS = _defaults(
        "batchSerializationSettings",
        transformContext=enums.BatchSerializationTransformContext.Fwd,
        method=enums.BatchSerializationMethod.UnrollDynamic,
        batchSchedule=enums.BatchSerializationBatchSchedule.Isomorphic,
    )


class AccumulateOuterFragmentSettings(_Record):
    _DEFAULTS = _defaults(
        "accumulateOuterFragmentSettings", schedule=enums.AccumulateOuterFragmentSchedule.Serial
    )


class ExecutionPhaseSettings(_Record):
    _DEFAULTS: ClassVar = {
        name: enums.ExecutionPhaseIOSchedule(x) if name.endswith("IOSchedule") else x
        for name, x in _defaults(
            "executionPhaseSettings", schedule=enums.ExecutionPhaseSchedule.Interleaving
        ).items()
    }


class ReplicatedCollectivesSettings(_Record):
    _DEFAULTS = _defaults("replicatedCollectivesSettings")


class ExperimentalSettings(_Record):
    _DEFAULTS = _defaults("experimentalSettings")


class AutodiffSettings(_Record):
    _DEFAULTS = _defaults("autodiffSettings")


class TensorLocation(_Record):
    _DEFAULTS: ClassVar = {
        "storage": enums.TensorStorage.OnChip,
        "loadTileSet": enums.TileSet.Compute,
        "storageTileSet": enums.TileSet.Compute,
        "replicatedTensorSharding": enums.ReplicatedTensorSharding.Off,
        "shardingDomain": CommGroup(),
    }

    def __init__(self, *values: Any, **named: Any) -> None:
        """The two tile sets may be left out before the sharding."""
        if len(values) in (2, 3) and not isinstance(values[1], enums.TileSet):
            values = values[0], enums.TileSet.Compute, enums.TileSet.Compute, *values[1:]
        super().__init__(*values, **named)


class TensorLocationSettings(_Record):
    _DEFAULTS: ClassVar = {
        "location": TensorLocation(),
        "minElementsForOffChip": 2,
        "minElementsForReplicatedTensorSharding": 8192,
    }

    def __init__(self, *values: Any, **named: Any) -> None:
        """A TensorStorage may stand for the location."""
        super().__init__(*values, **named)
        if isinstance(self.location, enums.TensorStorage):
            self.location: TensorLocation = TensorLocation(self.location)


class SessionOptions(_Record):
    """The names are those of IpuStrategy's options, in camel case."""

    _DEFAULTS: ClassVar = {
        name: x
        for name, x in _defaults(
            "",
            virtualGraphMode=enums.VirtualGraphMode.Off,
            autoRecomputation=enums.RecomputationType.NoRecompute,
            syntheticDataMode=enums.SyntheticDataMode.Off,
            accumulationAndReplicationReductionType=enums.ReductionType.Sum,
            meanAccumulationAndReplicationReductionStrategy=enums.MeanReductionStrategy.Post,
            automaticLossScalingSettings=AutomaticLossScalingSettings(),
            batchSerializationSettings=BatchSerializationSettings(),
            accumulateOuterFragmentSettings=AccumulateOuterFragmentSettings(),
            executionPhaseSettings=ExecutionPhaseSettings(),
            replicatedCollectivesSettings=ReplicatedCollectivesSettings(),
            experimentalSettings=ExperimentalSettings(),
            autodiffSettings=AutodiffSettings(),
            **{name: TensorLocationSettings() for name in LOCATIONS},
        ).items()
        if name not in ALIASES
    }

    def enableExplicitIR(self, enable: bool) -> None:
        """Set three hints at once."""
        self.useHostCopyOps = self.enableExplicitMainLoops = self.explicitRecomputation = enable

    def getAccumulationFactor(self) -> int:
        return int(self.accumulationFactor) if self.enableGradientAccumulation else 1

    def getGlobalReplicationFactor(self) -> int:
        if self.enableDistributedReplicatedGraphs:
            return int(self.globalReplicationFactor)
        return int(self.replicatedGraphCount) if self.enableReplicatedGraphs else 1


def strategy_for(options: SessionOptions, ipus: int, batches: int, training: bool) -> IpuStrategy:
    values = strategy_options({name: operator.attrgetter(name)(options) for name in DEFAULTS})
    tracked = "automatic_loss_scaling_settings.to_track_tensors"
    values[tracked] = list(values.get(tracked, ()))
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
            **values,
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
