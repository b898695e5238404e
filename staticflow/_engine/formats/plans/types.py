"""Tensor types and references in a manifest, and the limits that they must keep."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from staticflow._engine.formats import plan_pb2 as pb
from staticflow._engine.graph import DType, TensorType, bfloat16

Item = TypeVar("Item")

MAX_RANK = 32
MAX_BYTES = 1 << 56
"""Beyond any machine's memory, and far enough from 2^63 that no address overflows."""
_DTYPES = {np.dtype(code).name: np.dtype(code) for code in "?bhilqBHILQefd"}


def decode_dtype(name: str) -> DType:
    if name == "bfloat16":
        return bfloat16()
    if name not in _DTYPES:
        raise ValueError(f"{name!r} is no dtype")
    return _DTYPES[name]


def checked(type: TensorType) -> TensorType:
    extent = math.prod(size or 1 for size in type.shape[:MAX_RANK]) * type.dtype.itemsize
    if len(type.shape) > MAX_RANK or min(type.shape, default=0) < 0 or extent > MAX_BYTES:
        raise ValueError(f"no tensor can have the shape {list(type.shape[: MAX_RANK + 1])}")
    return type


def encode_type(type: TensorType) -> pb.Type:
    return pb.Type(dtype=type.dtype.name, shape=type.shape)


def decode_type(message: pb.Type) -> TensorType:
    return checked(TensorType(tuple(message.shape), decode_dtype(message.dtype)))


def numbered(items: Sequence[Item], number: int, what: str) -> Item:
    if number >= len(items):
        raise ValueError(f"{what} {number} is referred to, but there are only {len(items)}")
    return items[number]
