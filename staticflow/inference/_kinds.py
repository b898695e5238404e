"""The Predictor's enums, with Paddle's numbers, and what it tells of its build."""

from __future__ import annotations

import enum

from staticflow import version
from staticflow._engine.ops import as_dtype


class DataType(enum.IntEnum):
    """The dtype of a handle."""

    FLOAT32 = 0
    INT64 = 1
    INT32 = 2
    UINT8 = 3
    INT8 = 4
    FLOAT16 = 5
    BOOL = 6
    FLOAT64 = 7
    BFLOAT16 = 8


class PlaceType(enum.IntEnum):
    """Where a tensor lies. Here that is always the CPU."""

    UNK = -1
    CPU = 0
    GPU = 1
    XPU = 2
    CUSTOM = 4


class PrecisionType(enum.IntEnum):
    """The precision that an accelerator's engine is asked for."""

    Float32 = 0
    Int8 = 1
    Half = 2
    Bfloat16 = 3


def get_num_bytes_of_data_type(dtype: DataType) -> int:
    """Return the size of one element."""
    return as_dtype(DataType(dtype).name.lower()).itemsize


def get_version() -> str:
    """Return the version as a line of text."""
    return f"version: {version.full_version}\n"


def get_trt_compile_version() -> tuple[int, int, int]:
    """Return zeros, as every build without TensorRT does."""
    return 0, 0, 0


def get_trt_runtime_version() -> tuple[int, int, int]:
    """Return zeros, as every build without TensorRT does."""
    return 0, 0, 0
