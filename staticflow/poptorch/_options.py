"""The Options of a model or a DataLoader."""

from __future__ import annotations

import copy
import os
import re
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

import torch

from staticflow._engine.strategy.limits import MAX_IPUS_IN_A_PROCESS, MAX_MICRO_BATCHES
from staticflow._launcher import get_rank, get_world_size
from staticflow.poptorch import _log as log
from staticflow.poptorch._enums import (
    ConnectionType,
    MeanReductionStrategy,
    OutputMode,
    ReductionType,
)
from staticflow.poptorch._errors import Error, instance, whole
from staticflow.poptorch._option_files import apply_file, apply_json
from staticflow.poptorch._section import Section, hint
from staticflow.poptorch._session_options import _Popart  # Saved files name it here.
from staticflow.poptorch._stages import PipelinedExecution

_DEFAULTS_VARIABLE = "POPTORCH_DEFAULT_OPTIONS"


class TensorLocationSettings(Section):
    """Where a chip keeps a kind of tensor. All of these are hardware hints."""

    useOnChipStorage = hint("onChip", True)
    useReplicatedTensorSharding = hint("replicatedTensorSharding", True)
    useIOTilesToLoad = hint("ioTilesToLoad", True)
    useIOTilesToStore = hint("ioTilesToStore", True)
    minElementsForOffChip = hint("min_elements_for_off_chip")
    minElementsForReplicatedTensorSharding = hint("min_elements_for_replicated_tensor_sharding")


class _TensorLocations(Section):
    setActivationLocation = hint("location_activation")
    setWeightLocation = hint("location_weight")
    setOptimizerLocation = hint("location_optimizer")
    setAccumulatorLocation = hint("location_accumulator")
    numIOTiles = hint("num_io_tiles")


class _Jit(Section):
    traceModel = hint("trace_model")


class _Training(Section):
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
        chosen = min(chosen, MeanReductionStrategy.Post)
        return self._set(meanAccumulationAndReplicationReductionStrategy=chosen)

    def setAutomaticLossScaling(self, enabled: bool) -> _Training:
        """Multiply the optimizer's `loss_scaling` by a factor that follows float16 gradients."""
        return self._set(automatic_loss_scaling=bool(enabled))

    setConvolutionDithering = hint("convolution_dithering")


class _Precision(Section):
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
        """Raise an Error at the first op that gives NaN or infinity."""
        return self._set(floating_point_exceptions=bool(enabled))

    def halfFloatCasting(self, half_float_casting: object) -> _Precision:
        """Only warn, as PopTorch does."""
        log.python.warning("halfFloatCasting has no effect: types are promoted as in PyTorch")
        return self._set()

    def runningStatisticsAlwaysFloat(self, value: bool) -> _Precision:
        """Only warn, as PopTorch does."""
        log.python.warning("runningStatisticsAlwaysFloat has no effect: buffers keep their dtype")
        return self._set()


class _Distributed(Section):
    """A DataLoader gives each process its share, and training combines their gradients."""

    _DEFAULTS: ClassVar = {"processId": 0, "numProcesses": 1}

    def disable(self) -> _Distributed:
        """Act as the only process."""
        return self.configureProcessId(0, 1)

    def configureProcessId(self, process_id: int, num_processes: int) -> _Distributed:
        """Act as this one of so many processes."""
        count = whole("num_processes", num_processes, at_least=1)
        if whole("process_id", process_id, at_least=0) >= count:
            raise ValueError(f"there is no process {process_id} among {count}")
        return self._set(processId=int(process_id), numProcesses=count)

    def setEnvVarNames(self, var_num_processes: str, var_process_id: str) -> _Distributed:
        """Read the two numbers from these variables, and not from the MPI job."""
        number, count = os.environ.get(var_process_id, 0), os.environ.get(var_num_processes, 1)
        return self.configureProcessId(int(number), int(count))


class Options(Section):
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
        "broadcast_buffers": True,
        "log_dir": ".",
        "max_repeat_logs": 4,
        "sync_pattern": 0,
        "available_memory_proportion": {},
        "Training": _Training(),
        "Precision": _Precision(),
        "TensorLocations": _TensorLocations(),
        "Distributed": _Distributed(),
        "Jit": _Jit(),
        "_Popart": _Popart(),
    }

    def __init__(self) -> None:
        super().__init__()
        self.Distributed.configureProcessId(get_rank(), get_world_size())
        apply_json(self, os.environ.get(_DEFAULTS_VARIABLE) or "{}", _DEFAULTS_VARIABLE)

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
        period = 1 if output_mode is None else _period(output_mode, output_return_period)
        anchor = {short_name: (long_name, output_mode, period)}
        return self._set(anchored_tensors=self._values["anchored_tensors"] | anchor)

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
        sections = [x for x in self._values.values() if isinstance(x, Section)]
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

    useIpuModel = hint("use_model")
    useIpuId = hint("ipu_id")
    syncPattern = hint("sync_pattern")
    enableStableNorm = hint("stable_norm")
    showCompilationProgressBar = hint("show_compilation_progress_bar", True)
    disableModuleNamescope = hint("module_namescope_disabled", True)
    maxRepeatLogs = hint("max_repeat_logs")
    modelName = hint("model_name")
    logDir = hint("log_dir")

    logCycleCount = hint("log_cycle_count")

    def sourceLocationExcludes(self, excludes: Iterable[str]) -> Options:
        """A hardware hint: stored, and of no effect."""
        return self._set(location_excludes=list(excludes))

    def enableProfiling(self, profile_dir: str | None = None) -> Options:
        """A hardware hint, which warns that there will be no report."""
        log.python.warning("No PopVision report will be written; use staticflow.profiler")
        return self._set(profile_dir=profile_dir)

    def broadcastBuffers(self, broadcast_buffers: bool = True, *, value: bool = True) -> Options:
        """With False, under either name, each replica goes on from its own buffers."""
        return self._set(broadcast_buffers=bool(broadcast_buffers and value))

    def inputReplicaGrouping(
        self, input_group_size: int, input_group_type: object = None
    ) -> Options:
        """Accept groups of one."""
        if input_group_size != 1:
            raise NotImplementedError("each replica takes its own rows; repeat those they share")
        return self._set()

    def from_json(self, string: str) -> Options:
        """Call the setters that a JSON object names by dotted paths. A list holds arguments."""
        apply_json(self, string, "from_json's text")
        return self

    def loadFromFile(self, filepath: str | os.PathLike[str]) -> Options:
        """Run each line of a file as `options.<line>`. That is Python, so trust the file."""
        apply_file(self, filepath)
        return self

    input_group_size = 1

    @property
    def anchored_tensors(self) -> dict[str, tuple[str, OutputMode, int]]:
        """The name, mode and period of each. Without a mode of its own, one takes the outputs'."""
        usual = self.output_mode, self.output_return_period
        return {
            short_name: (name, *(usual if mode is None else (mode, period)))
            for short_name, (name, mode, period) in self._values["anchored_tensors"].items()
        }

    @property
    def updatable_named_buffers(self) -> list[str]:
        """Those of `updatableNamedBuffers`, be it the setter or the session option."""
        more = self._Popart._values.get("updatableNamedBuffers", ())
        return [*self._values["updatable_named_buffers"], *more]

    @property
    def _popart(self) -> _Popart:
        return instance("the section", self._Popart, _Popart)

    @property
    def _execution_strategy(self) -> PipelinedExecution:
        return instance("the strategy", self.execution_strategy, PipelinedExecution)

    def _for_model(self, training: bool) -> Options:
        """Return a frozen copy, in which nothing is left to the kind of model."""
        if training and (count := self.Distributed.numProcesses) not in (1, get_world_size()):
            raise Error(
                f"the Options are for {count} processes, but this job has {get_world_size()}; "
                f"start it with mpiexec -n {count}, or call Distributed.disable() to train alone"
            )
        own = self.clone()
        if own.defaultOutputMode():
            own.outputMode(OutputMode.Final if training else OutputMode.All)
        return own._freeze()

    @property
    def _is_offline(self) -> bool:
        return self.connection_type is ConnectionType.Never

    def _replicas(self, training: bool) -> int:
        """Return how many work together. Training spans the processes, and inference does not."""
        return int(self.replication_factor * (self.Distributed.numProcesses if training else 1))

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
