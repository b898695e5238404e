"""The types of tensors, and the ids that PopART reserves."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence

import numpy as np
import onnx
from numpy.typing import DTypeLike

from staticflow._engine.graph import Array, DType
from staticflow.frontends.onnx.files import code_of, type_name
from staticflow.frontends.onnx.popart_files import onnx_code
from staticflow.frontends.popart_updates import ACCL, ACCL1, ACCL2, ACCL3, LOSS_SCALING, STEP
from staticflow.popart._enums import DataType
from staticflow.popart._errors import popart_exception

GRADIENT, UPDATED, ACCUM = "Gradient___", "UpdatedVar___", "Accum___"
STATE_PREFIXES = ACCL, ACCL1, ACCL2, ACCL3, STEP
SCALE_FACTOR, SCALE_COUNTER = "lossScaleUpdateFactor", "Counter___lossScaleUpdateFactor"
SCALED_RATE = "scaledLearningRate0___default___"
DECAY_FACTOR = "weightDecayScaleFactor0___default___"

_SYNONYMS = {"FLOAT32": "FLOAT", "FLOAT64": "DOUBLE"}


def is_state(id: str) -> bool:
    """Whether an initializer belongs to the optimizer, and not to the model."""
    return id.startswith((*STATE_PREFIXES, ACCUM)) or id in (SCALE_FACTOR, SCALE_COUNTER)


def reservedLossScalingPrefix() -> str:
    return LOSS_SCALING.removesuffix("FLOAT")


def reservedDefaultScaledLearningRate0Prefix() -> str:
    return SCALED_RATE


def reservedDefaultWeightDecayScaleFactor0Prefix() -> str:
    return DECAY_FACTOR


def reservedGradientPrefix() -> str:
    return GRADIENT


def reservedUpdatedVarPrefix() -> str:
    return UPDATED


def reservedAccumPrefix() -> str:
    return ACCUM


def reservedAcclPrefix() -> str:
    return ACCL


def reservedAccl1Prefix() -> str:
    return ACCL1


def reservedAccl2Prefix() -> str:
    return ACCL2


def reservedAccl3Prefix() -> str:
    return ACCL3


def reservedStepPrefix() -> str:
    return STEP


def reservedOptimizerStatePrefixes() -> list[str]:
    return list(STATE_PREFIXES)


def type_code(given: str | DataType) -> int:
    """Return ONNX's number for a type."""
    name = given.name if isinstance(given, DataType) else _SYNONYMS.get(given, given)
    if name not in DataType.__members__:
        raise popart_exception(f"a type is one of {', '.join(DataType.__members__)}, not {given!r}")
    return onnx_code(DataType[name])


class TensorInfo:
    """A type and a shape, given as such or by an array. The type may be NumPy's."""

    def __init__(self, dataType: DataType | DTypeLike | Array, shape: Sequence[int] = ()) -> None:
        if isinstance(dataType, np.ndarray):
            dataType, shape = dataType.dtype, dataType.shape
        is_named = isinstance(dataType, str | DataType)
        self._code = type_code(dataType) if is_named else code_of(np.dtype(dataType))  # type: ignore[arg-type]
        self._shape = [operator.index(n) for n in shape]

    @property
    def _dtype(self) -> DType:
        dtype: DType = onnx.helper.tensor_dtype_to_np_dtype(self._code)
        return dtype

    def _port(self, name: str) -> onnx.ValueInfoProto:
        return onnx.helper.make_tensor_value_info(name, self._code, self._shape)

    def shape(self) -> list[int]:
        return list(self._shape)

    def dataType(self) -> DataType:
        return DataType[self.data_type()]

    def data_type(self) -> str:
        return type_name(self._code)

    def data_type_lcase(self) -> str:
        return self._dtype.name

    def rank(self) -> int:
        return len(self._shape)

    def nelms(self) -> int:
        return math.prod(self._shape)

    def nbytes(self) -> int:
        return self.nelms() * self._dtype.itemsize

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TensorInfo) and vars(self) == vars(other)

    def __repr__(self) -> str:
        return f"TensorInfo({self.data_type()!r}, {self._shape})"


def getTensorInfo(array: Array) -> TensorInfo:
    return TensorInfo(np.asarray(array))


class InputShapeInfo:
    """The shapes of the inputs that a model leaves open."""

    def __init__(self) -> None:
        self._infos: dict[str, TensorInfo] = {}

    def add(self, id: str, info: TensorInfo) -> None:
        self._infos[id] = info

    def get(self, id: str) -> TensorInfo:
        return self._infos[id]

    def has(self, id: str) -> bool:
        return id in self._infos
