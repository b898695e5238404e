"""The enumerations. Where a strategy has the same option, the numbers are the same."""

from enum import IntEnum


class AdamMode(IntEnum):
    Adam = 0
    AdamNoBias = 1
    AdaMax = 2
    Lamb = 3
    LambNoBias = 4


class AdaptiveMode(IntEnum):
    AdaGrad = 0
    RMSProp = 1
    CenteredRMSProp = 2
    AdaDelta = 3


class WeightDecayMode(IntEnum):
    Decay = 0
    L2Regularization = 1


class SGDAccumulatorAndMomentum(IntEnum):
    Combined = 0
    Separate = 1


class ReductionType(IntEnum):
    Sum = 0
    Mean = 1
    NoReduction = 2


class MeanReductionStrategy(IntEnum):
    Running = 0
    Post = 1


class GradientTensorTrackingMethod(IntEnum):
    AllNonViewChangingGradientTensors = 0
    ConvAndMatmulGradients = 1
    GradientsOfUserSpecifiedTensors = 2


class VirtualGraphMode(IntEnum):
    Off = 0
    Manual = 1
    Auto = 2
    ExecutionPhases = 3


class RecomputationType(IntEnum):
    NoRecompute = 0
    Standard = 1
    NormOnly = 2
    Pipeline = 3
    RecomputeAll = 4


class SyntheticDataMode(IntEnum):
    Off = 0
    Zeros = 1
    RandomNormal = 2
    RandomUniform = 3


class AnchorReturnTypeId(IntEnum):
    Final = 0
    EveryN = 1
    All = 2
    Sum = 3


class InitType(IntEnum):
    NoInit = 0
    Zero = 1


class DataType(IntEnum):
    UINT8 = 0
    INT8 = 1
    FLOAT8_143 = 2
    FLOAT8_152 = 3
    UINT16 = 4
    INT16 = 5
    INT32 = 6
    INT64 = 7
    UINT32 = 8
    UINT64 = 9
    BOOL = 10
    FLOAT = 11
    FLOAT16 = 12
    BFLOAT16 = 13
    DOUBLE = 14
    COMPLEX64 = 15
    COMPLEX128 = 16
    STRING = 17
    UNDEFINED = 18


class ScatterReduction(IntEnum):
    Sum = 0
    Max = 1
    Min = 2
    Mul = 3
    NoReduction = 4


class ReplicatedStreamMode(IntEnum):
    Replicate = 0
    Broadcast = 1


class CommGroupType(IntEnum):
    All = 0
    Consecutive = 1
    Orthogonal = 2
    Ungrouped = 3


class VariableRetrievalMode(IntEnum):
    OnePerGroup = 0
    AllReduceReplicas = 1
    AllReplicas = 2


class DeviceType(IntEnum):
    IpuModel = 0
    Cpu = 1
    Ipu = 2
    OfflineIpu = 3
    Sim = 4


# These only tune a chip.
AccumulateOuterFragmentSchedule = IntEnum(
    "AccumulateOuterFragmentSchedule",
    "Scheduler Serial OverlapCycleOptimized OverlapMemoryOptimized",
    start=0,
)
DeviceConnectionType = IntEnum("DeviceConnectionType", "Always OnDemand Never", start=0)
DeviceSelectionCriterion = IntEnum("DeviceSelectionCriterion", "First Random", start=0)
SyncPattern = IntEnum("SyncPattern", "Full SinglePipeline ReplicaAndLadder", start=0)
MergeVarUpdateType = IntEnum("MergeVarUpdateType", "Off All AutoLoose AutoTight", start=0)
SubgraphCopyingStrategy = IntEnum("SubgraphCopyingStrategy", "OnEnterAndExit JustInTime", start=0)
PatternsLevel = IntEnum("PatternsLevel", "NoPatterns Minimal Default All", start=0)
RecomputeType = IntEnum("RecomputeType", "Undefined Checkpoint Recompute Recomputed", start=0)
ReplicatedTensorSharding = IntEnum("ReplicatedTensorSharding", "Off On", start=0)
TensorStorage = IntEnum("TensorStorage", "OnChip OffChip", start=0)
TileSet = IntEnum("TileSet", "Compute IO", start=0)
ExchangeStrategy = IntEnum(
    "ExchangeStrategy", "JustInTime OverlapInnerLoop OverlapLoops OverlapStep", start=0
)
BatchSerializationMethod = IntEnum(
    "BatchSerializationMethod", "UnrollDynamic UnrollStatic Loop", start=0
)
BatchSerializationBatchSchedule = IntEnum(
    "BatchSerializationBatchSchedule", "Scheduler Isomorphic OverlapOnIo OverlapOnCompute", start=0
)
ExecutionPhaseIOSchedule = IntEnum("ExecutionPhaseIOSchedule", "Preload OnDemand", start=0)
ExecutionPhaseSchedule = IntEnum(
    "ExecutionPhaseSchedule", "Interleaving Batch BatchClusteredIO", start=0
)
Instrumentation = IntEnum("Instrumentation", "Outer Inner", start=0)
TensorRemapType = IntEnum("TensorRemapType", "FwdBwdReverse FwdBwd Fwd", start=0)
AutodiffStitchStrategy = IntEnum(
    "AutodiffStitchStrategy",
    "RecomputeMinimal RecomputeAllNonInputs AddFwdOutputs SafeAddFwdOutputs",
    start=0,
)
BatchSerializationTransformContext = IntEnum(
    "BatchSerializationTransformContext", {"Fwd": 0, "Bwd": 1, "Forward": 0, "Backward": 1}
)
