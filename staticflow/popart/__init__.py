"""PopART's API: builds, runs and trains ONNX models on virtual IPUs. See docs/popart.md."""

# ruff: noqa: E402
from staticflow._extras import require as _require

_require("onnx", "staticflow.popart")

from staticflow.popart._builder import Builder
from staticflow.popart._dataflow import AnchorReturnType, DataFlow
from staticflow.popart._devices import DeviceInfo, DeviceManager
from staticflow.popart._enums import (
    AccumulateOuterFragmentSchedule,
    AdamMode,
    AdaptiveMode,
    AnchorReturnTypeId,
    DataType,
    DeviceConnectionType,
    DeviceSelectionCriterion,
    DeviceType,
    GradientTensorTrackingMethod,
    InitType,
    MeanReductionStrategy,
    MergeVarUpdateType,
    PatternsLevel,
    RecomputationType,
    RecomputeType,
    ReductionType,
    ReplicatedTensorSharding,
    SGDAccumulatorAndMomentum,
    SubgraphCopyingStrategy,
    SyncPattern,
    SyntheticDataMode,
    TensorStorage,
    TileSet,
    VirtualGraphMode,
    WeightDecayMode,
)
from staticflow.popart._errors import OutOfMemoryException, popart_exception, poplar_exception
from staticflow.popart._io import PyStepIO, PyStepIOCallback, PyWeightsIO
from staticflow.popart._logs import getLogger
from staticflow.popart._optimizers import (
    SGD,
    Adam,
    Adaptive,
    ClipNormSettings,
    ConstSGD,
    Optimizer,
    OptimizerValue,
)
from staticflow.popart._options import (
    AccumulateOuterFragmentSettings,
    AutomaticLossScalingSettings,
    BatchSerializationSettings,
    Patterns,
    SessionOptions,
    TensorLocation,
    TensorLocationSettings,
)
from staticflow.popart._sessions import InferenceSession, Session, TrainingSession
from staticflow.popart._tensors import (
    InputShapeInfo,
    TensorInfo,
    reservedAccl1Prefix,
    reservedAccl2Prefix,
    reservedAccl3Prefix,
    reservedAcclPrefix,
    reservedAccumPrefix,
    reservedGradientPrefix,
    reservedOptimizerStatePrefixes,
    reservedStepPrefix,
    reservedUpdatedVarPrefix,
)
from staticflow.utils import namespaces as _namespaces

__all__ = [
    "SGD",
    "AccumulateOuterFragmentSchedule",
    "AccumulateOuterFragmentSettings",
    "Adam",
    "AdamMode",
    "Adaptive",
    "AdaptiveMode",
    "AnchorReturnType",
    "AnchorReturnTypeId",
    "AutomaticLossScalingSettings",
    "BatchSerializationSettings",
    "Builder",
    "ClipNormSettings",
    "ConstSGD",
    "DataFlow",
    "DataType",
    "DeviceConnectionType",
    "DeviceInfo",
    "DeviceManager",
    "DeviceSelectionCriterion",
    "DeviceType",
    "GradientTensorTrackingMethod",
    "InferenceSession",
    "InitType",
    "InputShapeInfo",
    "MeanReductionStrategy",
    "MergeVarUpdateType",
    "Optimizer",
    "OptimizerValue",
    "OutOfMemoryException",
    "Patterns",
    "PatternsLevel",
    "PyStepIO",
    "PyStepIOCallback",
    "PyWeightsIO",
    "RecomputationType",
    "RecomputeType",
    "ReductionType",
    "ReplicatedTensorSharding",
    "SGDAccumulatorAndMomentum",
    "Session",
    "SessionOptions",
    "SubgraphCopyingStrategy",
    "SyncPattern",
    "SyntheticDataMode",
    "TensorInfo",
    "TensorLocation",
    "TensorLocationSettings",
    "TensorStorage",
    "TileSet",
    "TrainingSession",
    "VirtualGraphMode",
    "WeightDecayMode",
    "getLogger",
    "popart_exception",
    "poplar_exception",
    "reservedAccl1Prefix",
    "reservedAccl2Prefix",
    "reservedAccl3Prefix",
    "reservedAcclPrefix",
    "reservedAccumPrefix",
    "reservedGradientPrefix",
    "reservedOptimizerStatePrefixes",
    "reservedStepPrefix",
    "reservedUpdatedVarPrefix",
]

__version__ = "3.4.0"
"""The release of PopART whose API this is."""

_namespaces.complete(__name__)
