"""How the models of PopART's builder are recognised, and where they depart from ONNX's format."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator

import numpy as np
import onnx

LINE = "staticflow:"
"""Starts a node's doc string that holds the line which made it."""

DATA_TYPES = (
    *("UINT8", "INT8", "FLOAT8_143", "FLOAT8_152", "UINT16", "INT16", "INT32", "INT64", "UINT32"),
    *("UINT64", "BOOL", "FLOAT", "FLOAT16", "BFLOAT16", "DOUBLE", "COMPLEX64", "COMPLEX128"),
    *("STRING", "UNDEFINED"),
)
"""By PopART's number."""

_Types = onnx.TensorProto
SIGNED = {_Types.UINT16: _Types.INT32, _Types.UINT32: _Types.INT64}
"""The engine's stand-ins for the unsigned types, which PopART likes for indices."""

_ONNX_NAMES = {"FLOAT8_143": "FLOAT8E4M3FNUZ", "FLOAT8_152": "FLOAT8E5M2FNUZ"}
_NARROW = _Types.FLOAT16, _Types.INT8, _Types.UINT8, _Types.INT16, _Types.UINT16, _Types.BOOL
_WORDS = dict.fromkeys(_NARROW, ("int32_data", "<i4")) | {_Types.UINT32: ("uint64_data", "<u8")}


def onnx_code(data_type: int) -> int:
    """Return ONNX's number for one of PopART's."""
    if not 0 <= data_type < len(DATA_TYPES):
        raise ValueError(f"PopART has no data type {data_type}")
    name = DATA_TYPES[data_type]
    return int(_Types.DataType.Value(_ONNX_NAMES.get(name, name)))


def is_from_builder(node: onnx.NodeProto) -> bool:
    """Whether PopART's builder made the node, or staticflow's."""
    return str(node.doc_string).startswith(LINE) or any(
        x.name == "__debug_info_id" for x in node.attribute
    )


def is_from_popart(model: onnx.ModelProto) -> bool:
    is_named = re.fullmatch(r"BuilderGraph(_\d+)?", str(model.graph.name))
    return bool(is_named) or any(map(is_from_builder, model.graph.node))


def every_tensor(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    yield from graph.initializer
    for attribute in (x for node in graph.node for x in node.attribute):
        if attribute.HasField("t"):
            yield attribute.t
        yield from every_tensor(attribute.g)


def unpacked(model: onnx.ModelProto) -> onnx.ModelProto:
    """Move to `raw_data` the narrow tensors whose bytes lie back to back in a typed field."""
    packs = is_from_popart(model)
    for tensor in every_tensor(model.graph):
        if tensor.data_type in _WORDS and (packs or tensor.data_type == _Types.FLOAT16):
            _unpack(tensor)
    return model


def _unpack(tensor: onnx.TensorProto) -> None:
    field, word = _WORDS[tensor.data_type]
    count, words = math.prod(tensor.dims), getattr(tensor, field)
    expected = (count + 1) // 2 if tensor.data_type == _Types.FLOAT16 else count
    if count > 1 and len(words) == expected:
        content = np.array(words, word).tobytes()
        size = count * onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
        if tensor.data_type == _Types.FLOAT16 or not content[size:].strip(b"\0"):
            tensor.ClearField(field)  # Else another tool has added it, with a word for each.
            tensor.raw_data = content[:size]
