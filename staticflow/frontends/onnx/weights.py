"""Keeps a model's large initializers out of its protobuf, which would hold a second copy."""

from __future__ import annotations

import io
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

import numpy as np
import onnx
from google.protobuf.message import DecodeError, Message

from staticflow._engine.formats.files import Reader
from staticflow._engine.graph import Array, TensorType
from staticflow._engine.program.store import SMALL_BYTES, aligned_empty
from staticflow.frontends.onnx.files import dtype_of, parse
from staticflow.frontends.onnx.popart_files import unpacked

_GRAPH, _INITIALIZER, _RAW_DATA, _FLOAT_DATA = 7, 5, 9, 4
"""The numbers of the fields that lead from a model to the bytes of a weight."""
_VARINT, _DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}

_M = TypeVar("_M", bound=Message)


class Model(NamedTuple):
    proto: onnx.ModelProto
    weights: dict[str, Array]
    """The values of those initializers that have only a name and a type in `proto`."""
    typed: Collection[str] = ()
    """Those of them that lay in `float_data`, and not in `raw_data`."""


def with_floats(tensor: onnx.TensorProto, array: Array) -> onnx.TensorProto:
    """Fill `float_data` by way of its encoding, which is the array's bytes."""
    tensor.MergeFromString(
        _varint(_FLOAT_DATA << 3 | _DELIMITED) + _varint(array.nbytes) + array.tobytes()
    )
    return tensor


def taken_apart(model: onnx.ModelProto) -> Model:
    """Return a copy of a model."""
    proto, weights = _copy_without(model, "graph"), {}
    proto.graph.CopyFrom(_copy_without(model.graph, "initializer"))
    for tensor in model.graph.initializer:
        fields = {field.name: value for field, value in tensor.ListFields()}
        data = fields.pop("raw_data", b"")
        bare = onnx.TensorProto(**fields)
        if type := _type_if_large(bare, len(data)):
            weights[bare.name] = aligned_empty(type)
            weights[bare.name][...] = np.frombuffer(data, type.dtype).reshape(type.shape)
        proto.graph.initializer.append(bare if type else tensor)
    return Model(unpacked(proto), weights)


def read_apart(reader: Reader) -> Model:
    """Read a model's file. The bytes of a large weight go straight to its array."""
    start, weights, typed = reader.stream.tell(), {}, set()

    def tensor(end: int) -> bytes:
        kept, data = [], (0, 0)
        for number, head, length in _fields(reader, end):
            if number in (_RAW_DATA, _FLOAT_DATA) and length:
                if data[1]:
                    raise ValueError("the data come in several pieces")
                data, data_head, is_raw = (reader.stream.tell(), length), head, number == _RAW_DATA
            else:
                kept.append(head + _varint(length) + reader.read(length) if length else head)
        bare = b"".join(kept)
        described, (at, nbytes) = onnx.TensorProto.FromString(bare), data
        reader.stream.seek(at)
        type = _type_if_large(described, nbytes)
        if type and (is_raw or described.data_type == described.FLOAT):
            weights[described.name] = reader.read_array(type)
            typed.update([] if is_raw else [described.name])
            return bare
        return bare + data_head + _varint(nbytes) + reader.read(nbytes) if nbytes else bare

    def graph(end: int) -> bytes:
        return _rewritten(reader, end, _INITIALIZER, tensor)

    try:
        rest = _rewritten(reader, start + reader.remaining, _GRAPH, graph)
    except (ValueError, DecodeError):  # Protobuf has the last word on what is damaged.
        reader.stream.seek(start)
        return Model(parse(reader), {})
    return Model(parse(Reader(io.BytesIO(rest))), weights, typed)


def _copy_without(message: _M, name: str) -> _M:
    fields: dict[str, Any] = {field.name: value for field, value in message.ListFields()}
    fields.pop(name, None)
    return type(message)(**fields)


def _type_if_large(tensor: onnx.TensorProto, nbytes: int) -> TensorType | None:
    """Return None too for all that is unusual or wrong, and so leave it to `array_of`."""
    is_plain = not (tensor.data_location or tensor.HasField("segment"))
    if nbytes >= SMALL_BYTES and is_plain and min(tensor.dims, default=0) > 0:
        with suppress(NotImplementedError):
            type = TensorType(tuple(tensor.dims), dtype_of(tensor.data_type))
            return type if type.nbytes == nbytes else None
    return None


def _rewritten(reader: Reader, end: int, wanted: int, rewrite: Callable[[int], bytes]) -> bytes:
    """Return the message up to `end`, with `rewrite` of each submessage of the `wanted` number."""
    parts = []
    for number, head, length in _fields(reader, end):
        parts.append(head)
        if length:
            inner_end = reader.stream.tell() + length
            body = rewrite(inner_end) if number == wanted else reader.read(length)
            parts += _varint(len(body)), body
    return b"".join(parts)


def _fields(reader: Reader, end: int) -> Iterator[tuple[int, bytes, int]]:
    """Yield each field's number, its tag, and the length of the body at which the reader stands.

    A field without such a body has length 0, and all its bytes in place of the tag.
    """
    while reader.stream.tell() < end:
        tag = _read_varint(reader)
        head, kind, length = _varint(tag), tag & 7, 0
        if kind == _VARINT:
            head += _varint(_read_varint(reader))
        elif kind in _FIXED_SIZES:
            head += reader.read(_FIXED_SIZES[kind])
        elif kind != _DELIMITED:
            raise ValueError("a field is of no known kind")
        elif not (length := _read_varint(reader)):
            head += _varint(0)
        if (after := reader.stream.tell() + length) > end:
            raise ValueError("a field is longer than its message")
        yield tag >> 3, head, length
        reader.stream.seek(after)


def _read_varint(reader: Reader) -> int:
    number = 0
    for shift in range(0, 70, 7):
        (byte,) = reader.stream.read(1)
        number |= (byte & 0x7F) << shift
        if byte < 0x80:
            return number
    raise ValueError("a number is too long")


def _varint(number: int) -> bytes:
    encoded = bytearray()
    while number >= 0x80:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*encoded, number])
