"""Paddle's binary tensors. A `.pdiparams` file is a row of them, without names."""

from __future__ import annotations

import struct
from collections.abc import Collection, Iterator, Mapping

import numpy as np
from google.protobuf.message import DecodeError

from staticflow._engine.formats.files import Reader
from staticflow._engine.formats.program_pb2 import TensorDesc
from staticflow._engine.graph import Array, TensorType
from staticflow._engine.ops import dtype_code, dtype_from_code
from staticflow._engine.program.variable import MAX_RANK

# The record's version, its levels of nested sequences, the tensor's version, a TensorDesc's length.
_HEADER = struct.Struct("<IQIi")
MAGIC = bytes(4)


def raw_bytes(array: Array) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def chunks(arrays: Mapping[str, Array]) -> Iterator[bytes | memoryview]:
    """Yield the bytes of a file that holds these arrays."""
    for _, array in sorted(arrays.items()):
        desc = TensorDesc(dtype=dtype_code(array.dtype), dims=array.shape)  # type: ignore[arg-type]
        yield _HEADER.pack(0, 0, 0, desc.ByteSize()) + desc.SerializeToString()
        yield raw_bytes(array)


def read_one(reader: Reader) -> Array:
    version, levels, tensor_version, length = _HEADER.unpack(reader.read(_HEADER.size))
    if version or levels or tensor_version:
        raise ValueError(
            f"a tensor of version 0 without nested sequences is expected, not versions {version} "
            f"and {tensor_version} with {levels} levels; it may be another kind of file"
        )
    try:
        desc = TensorDesc.FromString(reader.read(length))
    except DecodeError as error:
        raise ValueError("a tensor's description is damaged") from error
    if not desc.IsInitialized() or len(desc.dims) > MAX_RANK or min(desc.dims, default=0) < 0:
        raise ValueError("a tensor has no valid dtype and shape")
    type = TensorType(tuple(desc.dims), dtype_from_code(desc.dtype))
    return reader.read_array(type)


def array_from(data: bytes, type: TensorType) -> Array:
    return np.frombuffer(data, type.dtype).reshape(type.shape)


def read_named(reader: Reader, names: Collection[str]) -> dict[str, Array]:
    """Pair the file's tensors with `names`, which they follow in sorted order."""
    arrays = {name: read_one(reader) for name in sorted(names) if reader.remaining}
    if reader.remaining:
        raise ValueError(f"it goes on after the {len(names)} tensors that are expected")
    return arrays
