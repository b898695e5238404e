"""PopTorch's API: runs and trains PyTorch modules on virtual IPUs. See docs/poptorch.md."""

# ruff: noqa: E402
from staticflow._extras import require

require("torch", "staticflow.poptorch")

from staticflow.poptorch import optim
from staticflow.poptorch._blocks import BeginBlock, Block, BlockFunction, removeBlocks
from staticflow.poptorch._enums import (
    AutoStage,
    ConnectionType,
    DataLoaderMode,
    MatMulSerializationMode,
    MeanReductionStrategy,
    OutputMode,
    OverlapMode,
    ReductionType,
    SharingStrategy,
    SyncPattern,
)
from staticflow.poptorch._errors import Error
from staticflow.poptorch._executor import PoplarExecutor, inferenceModel, load, trainingModel
from staticflow.poptorch._functions import (
    CPU,
    MultiConv,
    NameScope,
    cond,
    ctc_beam_search_decoder,
    custom_op,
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
    "AutoStage",
    "BeginBlock",
    "Block",
    "BlockFunction",
    "ConnectionType",
    "DataLoader",
    "DataLoaderMode",
    "Error",
    "ICustomArgParser",
    "MatMulSerializationMode",
    "MeanReductionStrategy",
    "MultiConv",
    "NameScope",
    "Options",
    "OutputMode",
    "OverlapMode",
    "ParallelPhasedExecution",
    "Phase",
    "PipelinedExecution",
    "PoplarExecutor",
    "ReductionType",
    "SerialPhasedExecution",
    "ShardedExecution",
    "SharingStrategy",
    "Stage",
    "SyncPattern",
    "TensorLocationSettings",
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
    "recomputationCheckpoint",
    "registerCustomArgParser",
    "removeBlocks",
    "serializedMatMul",
    "setLogLevel",
    "set_available_memory",
    "set_overlap_for_input",
    "set_overlap_for_output",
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
