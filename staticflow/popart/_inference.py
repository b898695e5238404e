"""Finds the types of a graph that is still growing, by translating what is new in it."""

from __future__ import annotations

import onnx

from staticflow._engine.program import Program
from staticflow.frontends.onnx.files import array_of
from staticflow.frontends.onnx.importer import Importer, overwritten_by
from staticflow.popart._external import is_external, value_of
from staticflow.popart._models import import_options, tensor_of
from staticflow.popart._tensors import TensorInfo
from staticflow.popart._unsigned import Unsigned


class TypeFinder:
    def __init__(self, model: onnx.ModelProto) -> None:
        self._model = model
        self._start()

    def _start(self) -> None:
        empty = onnx.ModelProto(
            graph=onnx.GraphProto(name="types"),
            opset_import=self._model.opset_import,
            functions=self._model.functions,
        )
        self._importer = Importer(empty, Program(), import_options())
        self._importer.overwritten = overwritten_by(self._model.graph.node)
        self._unsigned = Unsigned()
        self._done = {"initializer": 0, "input": 0, "node": 0}

    def info(self, id: str) -> TensorInfo:
        try:
            self._catch_up()
        except BaseException:
            self._start()
            raise
        found = self._importer.tensor(id)
        return TensorInfo(self._unsigned.dtype_of(id, found.dtype), found.shape)

    def _catch_up(self) -> None:
        graph = self._model.graph
        parts = {field: getattr(graph, field)[done:] for field, done in self._done.items()}
        model = onnx.ModelProto(graph=onnx.GraphProto(**parts))
        for weight in filter(is_external, model.graph.initializer):
            weight.CopyFrom(tensor_of(value_of(weight), weight.name))
        new = self._unsigned.widened(model).graph
        weights = {x.name: array_of(x) for x in new.initializer}
        for name, array in weights.items():
            self._importer.add_initializer(name, array)
        for port in new.input:
            if port.name not in weights and port.HasField("type"):
                self._importer.add_input(port)
        for node in new.node:
            self._importer.add_node(node)
        self._done = {field: len(getattr(graph, field)) for field in self._done}
