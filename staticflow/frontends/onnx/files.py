"""Reads ONNX files and the tensors in them, and distrusts both."""

from __future__ import annotations

import math
import os
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from staticflow._engine.formats.files import Reader
from staticflow._engine.graph import Array, DType, TensorType, bfloat16
from staticflow.frontends.onnx.popart_files import unpacked

_NUMPY_NAMES = {"FLOAT": "float32", "DOUBLE": "float64", "FLOAT16": "float16", "BOOL": "bool"} | {
    name: name.lower() for name in ("INT8", "INT16", "INT32", "INT64", "UINT8")
}


def type_name(code: int) -> str:
    names = onnx.TensorProto.DataType
    return str(names.Name(code)) if code in names.values() else f"number {code}"


def dtype_of(code: int) -> DType:
    name = type_name(code)
    if name == "BFLOAT16":
        return bfloat16()
    if name not in _NUMPY_NAMES:
        raise NotImplementedError(f"staticflow does not have the dtype {name}")
    return np.dtype(_NUMPY_NAMES[name])


def code_of(dtype: DType) -> int:
    return int(onnx.helper.np_dtype_to_tensor_dtype(dtype))


def parse(reader: Reader) -> onnx.ModelProto:
    model = onnx.ModelProto()
    try:
        model.ParseFromString(reader.read())
    except DecodeError:
        raise ValueError("it is no ONNX model, or one that is cut short or damaged") from None
    return unpacked(model)


def array_of(tensor: onnx.TensorProto, folder: str | None = None) -> Array:
    """`folder` is that of the model's file, where external data lie."""
    try:
        if min(tensor.dims, default=0) < 0:
            raise ValueError(f"its shape is {list(tensor.dims)}")
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            return _external(tensor, folder)
        array: Array = onnx.numpy_helper.to_array(tensor)
    except (ValueError, TypeError, KeyError) as error:
        raise ValueError(f"cannot read the tensor '{tensor.name}': {error}") from None
    return array


def _external(tensor: onnx.TensorProto, folder: str | None) -> Array:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = entries.get("location", "")
    if folder is None:
        raise ValueError(f"it lies in the file '{location}', so load the model by its path")
    if os.path.isabs(location) or ".." in Path(location).parts:
        raise ValueError(f"its file '{location}' is outside the model's folder")
    path, dtype = os.path.join(folder, location), dtype_of(tensor.data_type)
    if not os.path.isfile(path):
        raise ValueError(f"its file '{path}' is missing")
    start, size = int(entries.get("offset", 0)), math.prod(tensor.dims) * dtype.itemsize
    if int(entries.get("length", size)) != size or not 0 <= start <= os.path.getsize(path) - size:
        raise ValueError(f"'{path}' does not hold its {size} bytes at byte {start}")
    with open(path, "rb") as stream:
        stream.seek(start)
        return Reader(stream).read_array(TensorType(tuple(tensor.dims), dtype))


def dense(sparse: onnx.SparseTensorProto, folder: str | None = None) -> Array:
    values, indices = array_of(sparse.values, folder), array_of(sparse.indices, folder)
    array = np.zeros(tuple(sparse.dims), values.dtype)
    if indices.ndim == 1:
        array.reshape(-1)[indices] = values
    else:
        array[tuple(indices.T)] = values
    return array
