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
    """Whether a mean of gradients is kept up to date, or divided out at the end.

    PostAndLoss, which divides by the replicas earlier, is taken as Post.
    """

    Running = 0
    Post = 1
    PostAndLoss = 2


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
    Fork = 2
    ForkServer = 3


class Liveness(enum.IntEnum):
    """A hardware hint."""

    AlwaysLive = 0
    OffChipAfterFwd = 1
    OffChipAfterFwdNoOverlap = 2
    OffChipAfterEachPhase = 3


class MultiConvPlanType(enum.IntEnum):
    """A hardware hint."""

    Parallel = 0
    Serial = 1


class CommGroupType(enum.IntEnum):
    """How replicas are grouped. Here all form one group."""

    All = 0
    Consecutive = 1
    Orthogonal = 2
    NoGrouping = 3


class VariableRetrievalMode(enum.IntEnum):
    """Whose copy of a grouped weight is read. Here there is only one."""

    OnePerGroup = 0
    AllReplicas = 2


class HalfFloatCastingBehavior(enum.IntEnum):
    """The choices of an option that no longer has an effect."""

    FloatDowncastToHalf = 0
    HalfUpcastToFloat = 1
    Default = 2
