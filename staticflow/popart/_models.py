"""ONNX models as PopART's classes take and write them."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any

import onnx

from staticflow._engine.formats.files import PathLike, as_path, reading, replacing
from staticflow._engine.graph import FLOAT32, INT32, INT64, Array
from staticflow.frontends.onnx.files import array_of, code_of, parse
from staticflow.frontends.onnx.importer import Options
from staticflow.frontends.onnx.popart_files import SIGNED, every_tensor, is_from_popart
from staticflow.frontends.onnx.weights import Model, read_apart, with_floats
from staticflow.popart._external import is_external, is_poparts_own, value_of

Source = bytes | PathLike


def read_model(source: Source) -> onnx.ModelProto:
    """Return the model in these bytes or this file. Only PopART's external weights stay outside."""
    given = source if isinstance(source, bytes) else as_path(source)
    with reading(given) as reader:
        model = parse(reader)
        for tensor, array in _read_in(model, given):
            tensor.CopyFrom(onnx.numpy_helper.from_array(array, tensor.name))
    return model


def read_model_apart(source: Source) -> Model:
    """Return the model in these bytes or this file, with an array for every initializer."""
    given = source if isinstance(source, bytes) else as_path(source)
    with reading(given) as reader:
        proto, weights, large_typed = read_apart(reader)
        initializers = {x.name: x for x in proto.graph.initializer}
        for tensor, array in _read_in(proto, given):
            if tensor.name in initializers and initializers[tensor.name] is tensor:
                weights[tensor.name] = array
                tensor.ClearField("data_location")
            else:
                tensor.CopyFrom(onnx.numpy_helper.from_array(array, tensor.name))
        small = {id: x for id, x in initializers.items() if id not in weights}
        typed = {*large_typed, *(id for id, x in small.items() if not x.HasField("raw_data"))}
        weights |= {id: value_of(x) for id, x in small.items()}
    return Model(proto, {id: weights[id] for id in initializers}, typed)


def _read_in(
    model: onnx.ModelProto, source: str | bytes
) -> Iterable[tuple[onnx.TensorProto, Array]]:
    """Yield each external tensor with its value, but for the initializers that PopART saved."""
    folder = None if isinstance(source, bytes) else os.path.dirname(source)
    by_popart, initializers = is_from_popart(model), len(model.graph.initializer)
    for position, tensor in enumerate(every_tensor(model.graph)):
        if not is_external(tensor):
            continue
        if not is_poparts_own(tensor, folder, by_popart):
            yield tensor, array_of(tensor, folder)
        elif position >= initializers:
            yield tensor, value_of(tensor)


def tensor_of(array: Array, id: str = "") -> onnx.TensorProto:
    """Use the typed field where ONNX and PopART agree on it, since PopART's scripts read that."""
    tensor = onnx.TensorProto(name=id, data_type=code_of(array.dtype), dims=array.shape)
    if array.dtype == FLOAT32:
        return with_floats(tensor, array)
    if array.dtype not in (INT32, INT64):
        return onnx.numpy_helper.from_array(array, id)
    getattr(tensor, f"{array.dtype.name}_data").extend(array.ravel().tolist())
    return tensor


def with_unsigned_values(model: Model) -> onnx.ModelProto:
    """Return a copy of the protobuf that holds the unsigned weights, which are to be widened."""
    copy = copied(model.proto)
    for tensor in copy.graph.initializer:
        if tensor.data_type in SIGNED:
            tensor.CopyFrom(tensor_of(model.weights[tensor.name], tensor.name))
    return copy


def write_model(model: onnx.ModelProto, path: PathLike) -> None:
    with replacing(as_path(path)) as stream:
        stream.write(model.SerializeToString())


def copied(model: onnx.ModelProto) -> onnx.ModelProto:
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    return copy


def import_options(**more: Any) -> Options:
    """Every float initializer is a weight, and every input has a gradient."""
    return Options(is_weight=lambda array: True, inputs_have_gradients=True, **more)
