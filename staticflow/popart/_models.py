"""ONNX models as PopART's classes take and write them."""

from __future__ import annotations

import os
from typing import Any

import onnx

from staticflow._engine.formats.files import PathLike, as_path, reading, replacing
from staticflow.frontends.onnx.catalogue import tensor_types
from staticflow.frontends.onnx.files import array_of, parse
from staticflow.frontends.onnx.importer import Options
from staticflow.frontends.onnx.weights import Model, read_apart

Source = bytes | PathLike

_SIGNED = {
    onnx.TensorProto.UINT16: onnx.TensorProto.INT32,
    onnx.TensorProto.UINT32: onnx.TensorProto.INT64,
}


def read_model(source: Source) -> onnx.ModelProto:
    """Return the model in these bytes or this file, with its external data read in."""
    given = source if isinstance(source, bytes) else as_path(source)
    with reading(given) as reader:
        model = parse(reader)
        folder = "" if isinstance(given, bytes) else os.path.dirname(given)
        for weight in model.graph.initializer:
            if weight.data_location == onnx.TensorProto.EXTERNAL:
                weight.CopyFrom(onnx.numpy_helper.from_array(array_of(weight, folder), weight.name))
    return model


def read_model_apart(source: Source) -> Model:
    """Return the model in these bytes or this file, with an array for every initializer."""
    given = source if isinstance(source, bytes) else as_path(source)
    with reading(given) as reader:
        proto, large = read_apart(reader)
        folder = "" if isinstance(given, bytes) else os.path.dirname(given)
        weights = {}
        for weight in proto.graph.initializer:
            array = weights[weight.name] = (
                large[weight.name] if weight.name in large else array_of(weight, folder)
            )
            if weight.data_type in _SIGNED:  # `make_signed` reads it from there.
                weight.CopyFrom(onnx.numpy_helper.from_array(array, weight.name))
    return Model(proto, weights)


def write_model(model: onnx.ModelProto, path: PathLike) -> None:
    with replacing(as_path(path)) as stream:
        stream.write(model.SerializeToString())


def copied(model: onnx.ModelProto) -> onnx.ModelProto:
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    return copy


def make_signed(model: onnx.ModelProto) -> onnx.ModelProto:
    """Widen the unsigned types, which PopART likes for indices, to ones that the engine has."""
    for message, field, _ in tensor_types(model):
        if code := _SIGNED.get(getattr(message, field)):
            if isinstance(message, onnx.TensorProto):
                array = array_of(message).astype(onnx.helper.tensor_dtype_to_np_dtype(code))
                message.CopyFrom(onnx.numpy_helper.from_array(array, message.name))
            else:
                setattr(message, field, code)
    return model


def import_options(**more: Any) -> Options:
    """Every float initializer is a weight, and every input has a gradient."""
    return Options(is_weight=lambda array: True, inputs_have_gradients=True, **more)
