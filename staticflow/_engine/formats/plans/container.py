"""The bytes of a `.sfplan` file: a header, a manifest, and the tensors that the manifest lists."""

from __future__ import annotations

import os
import struct
import zlib
from collections.abc import Sequence
from typing import BinaryIO

import numpy as np
from google.protobuf.message import DecodeError

from staticflow._engine.formats import plan_pb2 as pb
from staticflow._engine.formats.plans.types import decode_type, encode_type
from staticflow._engine.graph import BOOL, Array, TensorType
from staticflow._engine.program.store import aligned_empty

MAGIC = b"\x89SFPLAN\n"
FORMAT_VERSION = 2
"""The newest. A file gets the oldest version that can hold it, which more releases read."""

_FIELDS = struct.Struct("<IQI")
"""The format version, and the manifest's length and checksum. No version may change these."""
_CHECKSUM = struct.Struct("<I")
_HEADER_BYTES = len(MAGIC) + _FIELDS.size + _CHECKSUM.size


def _bytes_of(array: Array) -> Array:
    return array.reshape(-1).view(np.uint8)


def write(stream: BinaryIO, manifest: pb.Plan, tensors: Sequence[Array]) -> None:
    """Write `manifest`, after listing `tensors` in it."""
    for array in tensors:
        type = encode_type(TensorType(array.shape, array.dtype))
        manifest.tensors.add(type=type, crc32=zlib.crc32(_bytes_of(array).data))
    encoded = manifest.SerializeToString(deterministic=True)
    version = 1 if any(ipu.runs for ipu in manifest.ipus) else 2  # Format 1 lists its runs.
    header = MAGIC + _FIELDS.pack(version, len(encoded), zlib.crc32(encoded))
    stream.write(header + _CHECKSUM.pack(zlib.crc32(header)) + encoded)
    for array in tensors:
        stream.write(_bytes_of(array).data)


def starts_a_plan(head: bytes) -> bool:
    """Whether a file that opens with these bytes was a plan, even if it is now cut or damaged."""
    fields, checksum = head[len(MAGIC) :][: _FIELDS.size], head[:_HEADER_BYTES][-_CHECKSUM.size :]
    has_magic = bool(head) and MAGIC.startswith(head[: len(MAGIC)])
    return has_magic or _CHECKSUM.pack(zlib.crc32(MAGIC + fields)) == checksum


def read(stream: BinaryIO) -> tuple[pb.Plan, list[Array]]:
    """Return the manifest and its tensors. Nothing is allocated that the file does not hold."""
    size = stream.seek(0, os.SEEK_END)
    stream.seek(0)
    length, checksum = _read_header(stream)
    _require_size(size, _HEADER_BYTES + length)
    encoded = stream.read(length)
    _require_checksum(zlib.crc32(encoded), checksum, "the manifest")
    try:
        manifest = pb.Plan.FromString(encoded)
    except DecodeError:
        raise ValueError("the manifest is no Plan message") from None

    types = [decode_type(tensor.type) for tensor in manifest.tensors]
    end = _HEADER_BYTES + length + sum(type.nbytes for type in types)
    _require_size(size, end)
    if size > end:
        raise ValueError(f"{size - end} stray bytes follow the end of the plan")
    tensors = [aligned_empty(type) for type in types]
    for number, (array, entry) in enumerate(zip(tensors, manifest.tensors, strict=True)):
        raw = _bytes_of(array)
        stream.readinto(raw.data)  # type: ignore[attr-defined]
        _require_checksum(zlib.crc32(raw.data), entry.crc32, f"tensor {number}")
        if array.dtype == BOOL and raw.max(initial=0) > 1:
            raise ValueError(f"tensor {number} holds a bool that is neither 0 nor 1")
    return manifest, tensors


def _read_header(stream: BinaryIO) -> tuple[int, int]:
    header = stream.read(_HEADER_BYTES)
    if not starts_a_plan(header):
        raise ValueError("the file is no staticflow plan" if header else "the file is empty")
    _require_size(len(header), _HEADER_BYTES)
    (checksum,) = _CHECKSUM.unpack(header[-_CHECKSUM.size :])
    _require_checksum(zlib.crc32(header[: -_CHECKSUM.size]), checksum, "the header")
    version, length, checksum = _FIELDS.unpack_from(header, len(MAGIC))
    if not 1 <= version <= FORMAT_VERSION:
        raise ValueError(
            f"the plan has format version {version}, and this staticflow reads up to version "
            f"{FORMAT_VERSION}; upgrade staticflow"
        )
    return length, checksum


def _require_size(size: int, needed: int) -> None:
    if size < needed:
        raise ValueError(f"the file is cut short: it has {size} bytes, and needs at least {needed}")


def _require_checksum(found: int, stored: int, what: str) -> None:
    if found != stored:
        raise ValueError(f"the checksum of {what} is wrong, so the file is damaged")
