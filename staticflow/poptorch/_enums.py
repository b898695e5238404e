"""The choices that options and functions take."""

from __future__ import annotations

import enum


class OutputMode(enum.IntEnum):
    """Which micro-batches' results a call returns. Default is Final to train, and else All."""

    Final = 0
    EveryN = 1
    All = 2
    Sum = 3
    Default = 4


class ReductionType(enum.IntEnum):
    """How gradients are combined over micro-batches and replicas."""

    Sum = 0
    Mean = 1
    NoReduction = 2


class MeanReductionStrategy(enum.IntEnum):
    """Whether a mean of gradients is kept up to date, or divided out at the end."""

    Running = 0
    Post = 1


class AutoStage(enum.IntEnum):
    """Whether a block's stage is its IPU's number, or one more than that of the block before."""

    SameAsIpu = 0
    AutoIncrement = 1


class MatMulSerializationMode(enum.Enum):
    """The axis along which `serializedMatMul` works in slices."""

    InputChannels = "input_channels"
    ReducingDim = "reducing_dim"
    OutputChannels = "output_channels"
    Disabled = "none"


class ConnectionType(enum.IntEnum):
    """Never means that a model can be compiled and saved, but not run."""

    Always = 0
    OnDemand = 1
    Never = 2


class DataLoaderMode(enum.IntEnum):
    """The asynchronous modes load batches while the model runs."""

    Sync = 0
    Async = 1
    AsyncRebatched = 2


class SyncPattern(enum.IntEnum):
    """A hardware hint."""

    Full = 0
    SinglePipeline = 1
    ReplicaAndLadder = 2


class OverlapMode(enum.Enum):
    """A hardware hint."""

    NoOverlap = "no_overlap"
    OverlapAccumulationLoop = "overlap_accumulation_loop"
    OverlapDeviceIterationLoop = "overlap_device_iteration_loop"


class SharingStrategy(enum.IntEnum):
    """A hardware hint."""

    SharedMemory = 0
    FileSystem = 1
    ForkServer = 2
    Fork = 3
