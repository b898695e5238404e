"""PopTorch's API: runs and trains PyTorch modules on virtual IPUs. See docs/poptorch.md."""

# ruff: noqa: E402
from staticflow._extras import require

require("torch", "staticflow.poptorch")

from staticflow.poptorch import _impl as _impl
from staticflow.poptorch import _poplar_executor as _poplar_executor
from staticflow.poptorch import enums as enums
from staticflow.poptorch import ops as ops
from staticflow.poptorch import (
    optim,
    profiling,
    testing,
)
from staticflow.poptorch import options as options
from staticflow.poptorch import poptorch_core as poptorch_core
from staticflow.poptorch._blocks import BeginBlock, Block, BlockFunction, removeBlocks
from staticflow.poptorch._compile_hooks import registerPostCompileHook, registerPreCompileHook
from staticflow.poptorch._enums import (
    AutoStage,
    CommGroupType,
    ConnectionType,
    DataLoaderMode,
    HalfFloatCastingBehavior,
    Liveness,
    MatMulSerializationMode,
    MeanReductionStrategy,
    MultiConvPlanType,
    OutputMode,
    OverlapMode,
    ReductionType,
    SharingStrategy,
    SyncPattern,
    VariableRetrievalMode,
)
from staticflow.poptorch._errors import ConfigFileError, Error, RecoverableError, UnrecoverableError
from staticflow.poptorch._executor import PoplarExecutor, inferenceModel, load, trainingModel
from staticflow.poptorch._foreign import CPU, custom_op, registerCustomOp
from staticflow.poptorch._functions import (
    Attribute,
    MultiConv,
    NameScope,
    cond,
    ctc_beam_search_decoder,
    dynamic_slice,
    dynamic_update,
    for_loop,
    identity_loss,
    ipu_print_tensor,
    isRunningOnIpu,
    nop,
    recomputationCheckpoint,
    serializedMatMul,
    set_available_memory,
    set_overlap_for_input,
    set_overlap_for_output,
)
from staticflow.poptorch._loader import AsynchronousDataAccessor, DataLoader
from staticflow.poptorch._log import setLogLevel
from staticflow.poptorch._options import Options, TensorLocationSettings
from staticflow.poptorch._parsers import ICustomArgParser, registerCustomArgParser
from staticflow.poptorch._stages import (
    ParallelPhasedExecution,
    Phase,
    PipelinedExecution,
    SerialPhasedExecution,
    ShardedExecution,
    Stage,
)

__all__ = [
    "CPU",
    "AsynchronousDataAccessor",
    "Attribute",
    "AutoStage",
    "BeginBlock",
    "Block",
    "BlockFunction",
    "CommGroupType",
    "ConfigFileError",
    "ConnectionType",
    "DataLoader",
    "DataLoaderMode",
    "Error",
    "HalfFloatCastingBehavior",
    "ICustomArgParser",
    "Liveness",
    "MatMulSerializationMode",
    "MeanReductionStrategy",
    "MultiConv",
    "MultiConvPlanType",
    "NameScope",
    "Options",
    "OutputMode",
    "OverlapMode",
    "ParallelPhasedExecution",
    "Phase",
    "PipelinedExecution",
    "PoplarExecutor",
    "RecoverableError",
    "ReductionType",
    "SerialPhasedExecution",
    "ShardedExecution",
    "SharingStrategy",
    "Stage",
    "SyncPattern",
    "TensorLocationSettings",
    "UnrecoverableError",
    "VariableRetrievalMode",
    "cond",
    "ctc_beam_search_decoder",
    "custom_op",
    "dynamic_slice",
    "dynamic_update",
    "for_loop",
    "identity_loss",
    "inferenceModel",
    "ipuHardwareIsAvailable",
    "ipuHardwareVersion",
    "ipu_print_tensor",
    "isRunningOnIpu",
    "load",
    "nop",
    "optim",
    "profiling",
    "recomputationCheckpoint",
    "registerCustomArgParser",
    "registerCustomOp",
    "registerPostCompileHook",
    "registerPreCompileHook",
    "removeBlocks",
    "serializedMatMul",
    "setLogLevel",
    "set_available_memory",
    "set_overlap_for_input",
    "set_overlap_for_output",
    "testing",
    "trainingModel",
]

__version__ = "3.4.0"
"""The release of PopTorch whose API this is."""


def ipuHardwareIsAvailable(num_ipus: int = 1) -> bool:
    """Return True: there are as many virtual IPUs as a model asks for."""
    return True


def ipuHardwareVersion() -> int:
    """Return 2, the generation of chips that PopTorch programs expect."""
    return 2
