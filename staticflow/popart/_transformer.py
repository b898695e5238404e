"""GraphTransformer: edits a whole model."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import onnx

from staticflow._engine.formats.files import PathLike
from staticflow.frontends.onnx.catalogue import (
    DTYPE_ATTRIBUTES,
    domain_of,
    every_node,
    opsets_of,
)
from staticflow.frontends.onnx.popart_files import every_tensor
from staticflow.popart._errors import as_popart_errors, popart_exception
from staticflow.popart._external import save_externally, value_of
from staticflow.popart._models import Source, read_model, tensor_of

_Types = onnx.TensorProto


def _conversion(old: int, new: int) -> Callable[[GraphTransformer], None]:
    def convert(self: GraphTransformer) -> None:
        self._convert(old, new)

    return convert


class GraphTransformer:
    """A conversion reaches initializers, tensor attributes, casts and declared types."""

    @as_popart_errors()
    def __init__(self, modelProtoOrFilename: Source) -> None:
        self._model = read_model(modelProtoOrFilename)
        self._graph = self._model.graph

    def getModelProto(self) -> bytes:
        return bytes(self._model.SerializeToString())

    convertFloatsToHalfs = _conversion(_Types.FLOAT, _Types.FLOAT16)
    convertDoublesToFloats = _conversion(_Types.DOUBLE, _Types.FLOAT)
    convertDoublesToHalfs = _conversion(_Types.DOUBLE, _Types.FLOAT16)
    convertBFloats16ToFloat32 = _conversion(_Types.BFLOAT16, _Types.FLOAT)
    convertUINT8ToINT32 = _conversion(_Types.UINT8, _Types.INT32)
    convertUINT16ToINT32 = _conversion(_Types.UINT16, _Types.INT32)
    convertINT8ToINT32 = _conversion(_Types.INT8, _Types.INT32)
    convertINT16ToINT32 = _conversion(_Types.INT16, _Types.INT32)

    def convertINT64ToINT32(self, clip: bool = False) -> None:
        """A value that does not fit is an error, unless it is to be clipped."""
        self._convert(_Types.INT64, _Types.INT32, clip)

    @as_popart_errors()
    def _convert(self, old: int, new: int, clips: bool = False) -> None:
        dtype = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(new))
        tensors, results = [x for x in every_tensor(self._graph) if x.data_type == old], []
        for tensor in tensors:
            array = fitting = value_of(tensor)
            if old == _Types.INT64:
                fitting = np.clip(array, np.iinfo(dtype).min, np.iinfo(dtype).max)
                if not clips and not np.array_equal(fitting, array):
                    raise popart_exception(
                        f"'{tensor.name}' has a value that {dtype} cannot hold; pass clip=True"
                    )
            results.append(tensor_of(np.asarray(fitting, dtype), tensor.name))
        for tensor, result in zip(tensors, results, strict=True):
            tensor.CopyFrom(result)
        for message, field in _declarations(self._graph):
            if getattr(message, field) == old:
                setattr(message, field, new)

    @as_popart_errors()
    def convertInitializersToConstants(self, ids: Sequence[str]) -> None:
        """Make Constant nodes of the same names, which no session trains."""
        weights = {x.name: x for x in self._graph.initializer}
        if strays := [id for id in ids if id not in weights]:
            raise popart_exception(f"'{strays[0]}' is no initializer")
        values = {id: tensor_of(value_of(weights[id])) for id in ids}
        nodes = [onnx.helper.make_node("Constant", [], [id], value=x) for id, x in values.items()]
        ordered = onnx.GraphProto(node=[*nodes, *self._graph.node])
        self._graph.ClearField("node")
        self._graph.node.extend(ordered.node)
        self._remove(values.__contains__)

    def convertAllFixedPointInitializersToConstants(self) -> None:
        dtype_of = onnx.helper.tensor_dtype_to_np_dtype
        weights = self._graph.initializer
        self.convertInitializersToConstants(
            [x.name for x in weights if dtype_of(x.data_type).kind in "iu"]
        )

    def removeUnusedInputs(self) -> None:
        """Their initializers go too."""
        used = {id for node in every_node(self._graph.node) for id in node.input}
        used |= {port.name for graph in _graphs(self._graph) for port in graph.output}
        self._remove(lambda id: id not in used)

    def _remove(self, is_unwanted: Callable[[str], bool]) -> None:
        for entries in self._graph.initializer, self._graph.input:
            for position in reversed(range(len(entries))):
                if is_unwanted(entries[position].name):
                    del entries[position]

    def prepareNodesForTraining(self) -> None:
        """Have each batch norm use the statistics of its batch, and keep running ones."""
        has_mode = opsets_of(self._model).get("", 0) >= 14
        for node in every_node(self._graph.node):
            if node.op_type == "BatchNormalization" and len(node.output) == 1:
                is_new = has_mode and not domain_of(node)
                parts = ["mean", "var", "saved_mean", "saved_var"][: 2 if is_new else 4]
                node.output.extend(f"{node.output[0]}/{part}" for part in parts)
                for position in reversed(range(len(node.attribute))):
                    if node.attribute[position].name in ("is_test", "training_mode"):
                        del node.attribute[position]
                node.attribute.extend([onnx.helper.make_attribute("training_mode", 1)] * is_new)

    def saveInitializersExternally(self, ids: Sequence[str], filename: PathLike) -> None:
        """Move the values of these initializers to one file, which is overwritten."""
        save_externally(self._model, ids, filename)


def _graphs(graph: onnx.GraphProto) -> list[onnx.GraphProto]:
    nodes = every_node(graph.node)
    return [graph, *(x.g for node in nodes for x in node.attribute if x.HasField("g"))]


def _declarations(graph: onnx.GraphProto) -> Iterator[tuple[Any, str]]:
    """Yield each message that names a type and holds no values, with the field that does."""
    for each in _graphs(graph):
        for port in (*each.input, *each.output, *each.value_info):
            yield port.type.tensor_type, "elem_type"
        for node in each.node:
            if not domain_of(node):
                yield from ((x, "i") for x in node.attribute if x.name in DTYPE_ATTRIBUTES)
