"""The Options of a model or a DataLoader."""

from __future__ import annotations

import copy
import os
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar, NoReturn, TypeVar

import torch

from staticflow._engine.strategy.ipu_strategy import IpuStrategy
from staticflow._engine.strategy.limits import MAX_IPUS_IN_A_PROCESS, MAX_MICRO_BATCHES
from staticflow.poptorch._enums import (
    ConnectionType,
    MeanReductionStrategy,
    OutputMode,
    ReductionType,
)
from staticflow.poptorch._errors import instance, whole
from staticflow.poptorch._stages import PipelinedExecution

Self = TypeVar("Self", bound="_Section")


class _Section:
    """Setters chain, and each value is read as an attribute. A copy is never frozen."""

    _DEFAULTS: ClassVar[Mapping[str, Any]] = {}
    _is_frozen = False

    def __init__(self) -> None:
        self._values = copy.deepcopy(dict(self._DEFAULTS))

    def __getattr__(self, name: str) -> Any:
        if name in vars(self).get("_values", ()):
            return self._values[name]
        raise AttributeError(f"{type(self).__name__.lstrip('_')} has no option '{name}'")

    def __setattr__(self, name: str, value: object) -> None:
        if not name.startswith("_"):
            raise AttributeError(f"'{name}' cannot be assigned; call the option's setter")
        super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        return {"_values": dict(self._values)}

    def __repr__(self) -> str:
        values = ", ".join(f"{name}={value!r}" for name, value in self._values.items())
        return f"{type(self).__name__.lstrip('_')}({values})"

    def _set(self: Self, **values: object) -> Self:
        if self._is_frozen:
            raise AttributeError(
                "Can't modify frozen Options: a model or a DataLoader uses them. Edit their clone()"
            )
        self._values.update(values)
        return self

    def _freeze(self: Self) -> Self:
        self._is_frozen = True
        for value in self._values.values():
            if isinstance(value, _Section):
                value._freeze()
        return self


def _hint(name: str, default: object = None) -> Callable[..., Any]:
    """Make the setter of an option that tunes a chip or its compiler."""

    def setter(self: Self, value: object = default, **named: object) -> Self:
        """A hardware hint: stored, and of no effect."""
        return self._set(**{name: next(iter(named.values()), value)})

    return setter


def _refused(reason: str) -> Callable[..., NoReturn]:
    def setter(self: _Section, *args: object, **kwargs: object) -> NoReturn:
        raise NotImplementedError(reason)

    return setter


class TensorLocationSettings(_Section):
    """Where a chip keeps a kind of tensor. All of these are hardware hints."""

    useOnChipStorage = _hint("onChip", True)
    useReplicatedTensorSharding = _hint("replicatedTensorSharding", True)
    useIOTilesToLoad = _hint("ioTilesToLoad", True)
    useIOTilesToStore = _hint("ioTilesToStore", True)
    minElementsForOffChip = _hint("min_elements_for_off_chip")
    minElementsForReplicatedTensorSharding = _hint("min_elements_for_replicated_tensor_sharding")


class _TensorLocations(_Section):
    setActivationLocation = _hint("location_activation")
    setWeightLocation = _hint("location_weight")
    setOptimizerLocation = _hint("location_optimizer")
    setAccumulatorLocation = _hint("location_accumulator")
    numIOTiles = _hint("num_io_tiles")


class _Jit(_Section):
    traceModel = _hint("trace_model")


class _Training(_Section):
    _DEFAULTS: ClassVar = {
        "gradient_accumulation": 1,
        "accumulation_and_replication_reduction_type": ReductionType.Mean,
        "meanAccumulationAndReplicationReductionStrategy": MeanReductionStrategy.Post,
        "automatic_loss_scaling": False,
    }

    def gradientAccumulation(self, gradient_accumulation: int) -> _Training:
        """Give each replica this many micro-batches for one update."""
        count = whole("gradientAccumulation", gradient_accumulation, 1, MAX_MICRO_BATCHES)
        return self._set(gradient_accumulation=count)

    def accumulationAndReplicationReductionType(self, reduction_type: ReductionType) -> _Training:
        """Average or sum the gradients of an update's micro-batches."""
        if instance("the reduction", reduction_type, ReductionType) is ReductionType.NoReduction:
            raise ValueError("gradients must be combined; use ReductionType.Mean or Sum")
        return self._set(accumulation_and_replication_reduction_type=reduction_type)

    def setMeanAccumulationAndReplicationReductionStrategy(
        self, mean_reduction_strategy: MeanReductionStrategy
    ) -> _Training:
        """Keep a running mean of the gradients, or divide their sum at the end."""
        chosen = instance("the strategy", mean_reduction_strategy, MeanReductionStrategy)
        return self._set(meanAccumulationAndReplicationReductionStrategy=chosen)

    def setAutomaticLossScaling(self, enabled: bool) -> _Training:
        """Multiply the optimizer's `loss_scaling` by a factor that follows float16 gradients."""
        return self._set(automatic_loss_scaling=bool(enabled))

    setConvolutionDithering = _hint("convolution_dithering")


class _Precision(_Section):
    _DEFAULTS: ClassVar = {
        "stochastic_rounding": False,
        "partials_type": torch.float32,
        "floating_point_exceptions": False,
    }

    def enableStochasticRounding(self, enabled: bool) -> _Precision:
        """Round 16-bit results up or down at random, so that small updates count on average."""
        return self._set(stochastic_rounding=bool(enabled))

    def setPartialsType(self, dtype: torch.dtype) -> _Precision:
        """Choose the type in which float16 matmuls and convolutions add up."""
        if dtype not in (torch.float16, torch.float32):
            raise ValueError(f"partials are torch.float16 or torch.float32, not {dtype!r}")
        return self._set(partials_type=dtype)

    def enableFloatingPointExceptions(self, enabled: bool) -> _Precision:
        """Raise FloatingPointError at the first op that gives NaN or infinity."""
        return self._set(floating_point_exceptions=bool(enabled))


class _Distributed(_Section):
    _DEFAULTS: ClassVar = {"processId": 0, "numProcesses": 1}

    def disable(self) -> _Distributed:
        """Run in one process, as is always so."""
        return self._set()

    def configureProcessId(self, process_id: int, num_processes: int) -> _Distributed:
        """Accept process 0 of 1."""
        if (process_id, num_processes) != (0, 1):
            raise NotImplementedError("a PopTorch model runs in one process; use replicationFactor")
        return self._set()


class _Popart(_Section):
    """The way to the options and patterns of an IpuStrategy, by PopART's spelling or its own."""

    _DEFAULTS: ClassVar = {"options": {}}
    _HINTS = ("accumulateOuterFragmentSettings.", "defaultBufferingDepth", "saveInitializersToFile")
    _HAVE_SETTERS = (
        "is_training", "num_ipus", "micro_batch_size", "batches_per_step", "accumulation_factor",
        "enable_gradient_accumulation", "enable_replicated_graphs", "replicated_graph_count",
        "accumulation_and_replication_reduction_type", "loss_scaling",
        "mean_accumulation_and_replication_reduction_strategy",
    )  # fmt: skip

    def set(self, key: str, value: Any) -> _Popart:
        """Set an option of the strategy, over what the other Options imply."""
        if key.startswith(self._HINTS):
            return self._set(**{key: value})
        name = re.sub("(?<=[a-z])(?=[A-Z])", "_", key).lower()
        if name in self._HAVE_SETTERS:
            raise ValueError(f"{key} follows from the Options and the optimizer; set it there")
        IpuStrategy().set_options({name: value})
        return self._set(options={**self.options, name: value})

    def setEngineOptions(self, engine_options: Mapping[str, str]) -> _Popart:
        """A hardware hint: stored, and of no effect."""
        return self.set("engineOptions", dict(engine_options))

    def setPatterns(self, patterns: Mapping[str, bool], level: int = 2) -> _Popart:
        """A hardware hint: stored, and of no effect."""
        return self._set(patterns=dict(patterns), patterns_level=level)


class Options(_Section):
    """How a model is batched, placed and run."""

    _DEFAULTS: ClassVar = {
        "device_iterations": 1,
        "replication_factor": 1,
        "output_mode": OutputMode.Default,
        "output_return_period": 1,
        "anchored_tensors": {},
        "random_seed": None,
        "auto_round_num_ipus": False,
        "execution_strategy": PipelinedExecution(),
        "connection_type": ConnectionType.Always,
        "relax_optimizer_checks": False,
        "synthetic_data": False,
        "updatable_named_buffers": [],
        "Training": _Training(),
        "Precision": _Precision(),
        "TensorLocations": _TensorLocations(),
        "Distributed": _Distributed(),
        "Jit": _Jit(),
        "_Popart": _Popart(),
    }

    def deviceIterations(self, device_iterations: int) -> Options:
        """Make each call this many updates, or in inference this many micro-batches."""
        count = whole("deviceIterations", device_iterations, 1, MAX_MICRO_BATCHES)
        return self._set(device_iterations=count)

    def replicationFactor(self, replication_factor: int) -> Options:
        """Run this many copies of the model side by side."""
        count = whole("replicationFactor", replication_factor, 1, MAX_IPUS_IN_A_PROCESS)
        return self._set(replication_factor=count)

    def outputMode(
        self, output_mode: OutputMode, output_return_period: int | None = None
    ) -> Options:
        """Choose the micro-batches whose results a call returns. EveryN needs the period."""
        period = _period(output_mode, output_return_period)
        return self._set(output_mode=output_mode, output_return_period=period)

    def defaultOutputMode(self) -> bool:
        """Return whether the output mode is still left to the kind of model."""
        return self.output_mode is OutputMode.Default

    def anchorTensor(
        self,
        short_name: str,
        long_name: str,
        output_mode: OutputMode | None = None,
        output_return_period: int = 1,
    ) -> Options:
        """Keep one of a model's `getTensorNames()`, for `getAnchoredTensor(short_name)`."""
        mode = OutputMode.Default if output_mode is None else output_mode
        anchor = long_name, mode, _period(mode, output_return_period)
        return self._set(anchored_tensors={**self.anchored_tensors, short_name: anchor})

    def randomSeed(self, random_seed: int) -> Options:
        """Seed the model's random numbers, and torch's."""
        self._set(random_seed=whole("randomSeed", random_seed, at_least=0))
        torch.manual_seed(random_seed)
        return self

    def autoRoundNumIPUs(self, auto_round_num_ipus: bool = True) -> Options:
        """Round each replica's number of IPUs up to a power of two."""
        return self._set(auto_round_num_ipus=bool(auto_round_num_ipus))

    def setExecutionStrategy(self, strategy: PipelinedExecution) -> Options:
        """Choose how blocks become stages, and whether those overlap."""
        return self._set(execution_strategy=instance("the strategy", strategy, PipelinedExecution))

    def connectionType(self, connection_type: ConnectionType) -> Options:
        """Never is `useOfflineIpuTarget`. The others are alike, as an IPU is always at hand."""
        return self._set(connection_type=instance("the type", connection_type, ConnectionType))

    def useOfflineIpuTarget(self, ipu_version: int = 2) -> Options:
        """Let a model be compiled and saved, but not run."""
        return self.connectionType(ConnectionType.Never)

    def relaxOptimizerAttributesChecks(self, relax: bool = True) -> Options:
        """Log an optimizer's unexpected attributes for debugging, and not as warnings."""
        return self._set(relax_optimizer_checks=bool(relax))

    def enableSyntheticData(self, enabled: bool) -> Options:
        """Ignore the arguments' values: floats are drawn from a normal, and integers are 0."""
        return self._set(synthetic_data=bool(enabled))

    def updatableNamedBuffers(self, buffers: Iterable[str]) -> Options:
        """List the buffers that the model's `copyNamedBuffersToDevice()` uploads."""
        return self._set(updatable_named_buffers=list(buffers))

    def clone(self) -> Options:
        """Return a copy that can be edited, even if these are frozen."""
        return copy.deepcopy(self)

    def toDict(self) -> dict[str, Any]:
        """Return every value by name, those of the sections included."""
        sections = [x for x in self._values.values() if isinstance(x, _Section)]
        values = {name: x for section in [self, *sections] for name, x in section._values.items()}
        return {name: x for name, x in values.items() if not any(x is y for y in sections)}

    def setAvailableMemoryProportion(
        self, available_memory_proportion: Mapping[str, float]
    ) -> Options:
        """A hardware hint: stored, and of no effect."""
        for ipu, share in available_memory_proportion.items():
            if not re.fullmatch(r"IPU\d+", str(ipu)) or not 0 <= share <= 1:
                raise ValueError(f"expected entries such as 'IPU0': 0.6, not {ipu!r}: {share!r}")
        return self._set(available_memory_proportion=dict(available_memory_proportion))

    def enableExecutableCaching(self, path: str | os.PathLike[str] | None) -> Options:
        """A hardware hint, since kernels are always cached."""
        return self._set(cache_path=path)

    def appendToLocationExcludes(self, *excludes: str) -> Options:
        """A hardware hint: stored, and of no effect."""
        return self._set(location_excludes=[*self._values.get("location_excludes", ()), *excludes])

    useIpuModel = _hint("use_model")
    useIpuId = _hint("ipu_id")
    syncPattern = _hint("sync_pattern")
    enableStableNorm = _hint("stable_norm")
    broadcastBuffers = _hint("broadcast_buffers", True)
    showCompilationProgressBar = _hint("show_compilation_progress_bar", True)
    disableModuleNamescope = _hint("module_namescope_disabled", True)
    maxRepeatLogs = _hint("max_repeat_logs")
    modelName = _hint("model_name")
    logDir = _hint("log_dir")

    enableProfiling = _refused("there is no PopVision report; use staticflow.profiler")
    logCycleCount = _refused("a virtual IPU has no cycle counter; use getLatency")
    inputReplicaGrouping = _refused("each replica takes its own rows; repeat those they share")
    loadFromFile = _refused("an options file is Python code; call its setters in your program")

    @property
    def _is_offline(self) -> bool:
        return self.connection_type is ConnectionType.Never

    @property
    def _micro_batches(self) -> int:
        """How many of them one call takes."""
        steps: int = self.device_iterations * self.Training.gradient_accumulation
        return steps * int(self.replication_factor)


def _period(mode: OutputMode, given: int | None) -> int:
    if instance("the output mode", mode, OutputMode) is not OutputMode.EveryN:
        return 1
    if given is None:
        raise ValueError("OutputMode.EveryN needs an output_return_period")
    return whole("output_return_period", given, at_least=1)
