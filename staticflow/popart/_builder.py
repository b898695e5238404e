"""Builder: writes an ONNX model, node by node."""

from __future__ import annotations

import contextlib
import itertools
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike

from staticflow._engine.formats.files import PathLike
from staticflow._engine.program.transaction import user_line
from staticflow.frontends.onnx.catalogue import domain_of, opsets_of
from staticflow.frontends.onnx.files import type_name
from staticflow.frontends.onnx.popart_files import LINE
from staticflow.frontends.onnx.registry import GRAPHCORE
from staticflow.popart._annotating import Annotator
from staticflow.popart._enums import DataType
from staticflow.popart._errors import as_popart_errors, popart_exception
from staticflow.popart._external import save_externally
from staticflow.popart._graphcore import GraphcoreOps
from staticflow.popart._inference import TypeFinder
from staticflow.popart._models import Source, read_model, tensor_of, write_model
from staticflow.popart._opsets import OnnxOps, debug_name
from staticflow.popart._settings import InputSettings, VariableSettings
from staticflow.popart._tensors import TensorInfo

DEFAULT_OPSET = 10
_IR_VERSION = 6
_INDICES = {"ArgMax": 0, "ArgMin": 0, "TopK": 1}
"""Results that are int32 in PopART, and that ONNX wants declared as int64."""


class Builder(Annotator):
    """Starts empty, or with the model in some bytes or a file."""

    def __init__(
        self, modelProtoOrFilename: Source | None = None, opsets: Mapping[str, int] | None = None
    ) -> None:
        model = onnx.ModelProto(ir_version=_IR_VERSION, graph=onnx.GraphProto(name="BuilderGraph"))
        if modelProtoOrFilename is not None:
            with as_popart_errors():
                model = read_model(modelProtoOrFilename)
        super().__init__(model.graph)
        self._model, self._graph = model, model.graph
        asked = {"" if k == "ai.onnx" else k: version for k, version in (opsets or {}).items()}
        self._opsets = {"": DEFAULT_OPSET, GRAPHCORE: 1} | asked | opsets_of(model)
        if asked.get("", self._opsets[""]) != self._opsets[""]:
            raise popart_exception(f"the model has opset {self._opsets['']}, not {asked['']}")
        self._import("")
        self.aiOnnx, self.aiGraphcore = OnnxOps(self, self._opsets[""]), GraphcoreOps(self)
        self.aiGraphcoreOpset1 = self.aiGraphcore
        self._parent: Builder | None = None
        self._ids = {
            *self._makers,
            *(x.name for x in (*self._graph.input, *self._graph.initializer)),
        }
        self._repeats: Counter[str] = Counter()
        self._inherited: list[str] = []

    def __getattr__(self, name: str) -> OnnxOps:
        version = name.removeprefix("aiOnnxOpset")
        if not version.isdigit():
            raise AttributeError(f"'Builder' object has no attribute '{name}'")
        if int(version) != self._opsets[""]:
            if any(not domain_of(node) for node in self._root._graph.node) or self._parent:
                raise popart_exception(
                    f"the model has opset {self._opsets['']}, so it cannot use {name}"
                )
            self._opsets[""], self._types = int(version), None
            self.aiOnnx = OnnxOps(self, int(version))
            next(x for x in self._model.opset_import if not domain_of(x)).version = int(version)
        return self.aiOnnx

    def _import(self, domain: str) -> None:
        if domain not in opsets_of(self._model):
            self._model.opset_import.add(domain=domain, version=self._opsets.get(domain, 1))
            self._types = None
        if self.__dict__.get("_parent"):
            self._root._import(domain)

    @property
    def _root(self) -> Builder:
        return self._parent._root if self._parent else self

    def _new_id(self, stem: str) -> str:
        root, stem = self._root, self.getNameScope(stem)
        while (id := f"{stem}/{root._repeats[stem]}" if root._repeats[stem] else stem) in root._ids:
            root._repeats[stem] += 1
        root._ids.add(id)
        return id

    # Inputs and outputs

    def addInputTensor(self, *given: Any, **named: Any) -> str:
        """Take a TensorInfo, or a type and a shape, then perhaps InputSettings, and a name."""
        keys = "tensorInfo", "dataType", "shape", "settings"
        first, *rest = (*given, *[named.pop(k) for k in keys if k in named])
        info = first if isinstance(first, TensorInfo) else TensorInfo(first, rest.pop(0))
        return self._add_input(info, "input", rest, named)

    def _add_input(
        self, info: TensorInfo, stem: str, given: Sequence[Any], named: Mapping[str, Any]
    ) -> str:
        settings = [x for x in given if isinstance(x, InputSettings | VariableSettings)]
        id = self._new_id(debug_name(*[x for x in given if x not in settings], **named) or stem)
        self._graph.input.append(info._port(id))
        for each in settings:
            each._note(self._model, id)
        return id

    def addUntypedInputTensor(self, debugContext: str = "") -> str:
        return str(self._graph.input.add(name=self._new_id(debugContext or "input")).name)

    def addInitializedInputTensor(self, initVal: ArrayLike, *name: Any, **named: Any) -> str:
        """VariableSettings may come before the name."""
        array = np.array(initVal, order="C")
        given = [*name, *[named.pop(k) for k in ["variableSettings"] if k in named]]
        id = self._add_input(TensorInfo(array), "init_input", given, named)
        self._graph.initializer.append(tensor_of(array, id))
        return id

    def addInputTensorFromParentGraph(self, tensorId: str) -> None:
        if self._parent is None:
            raise popart_exception("this is no subgraph; make one with createSubgraphBuilder")
        port = onnx.ValueInfoProto(name=self._parent._existing(tensorId))
        with contextlib.suppress(popart_exception):
            port = self._parent._info(tensorId)._port(tensorId)
        self._graph.input.append(port)
        self._inherited.append(tensorId)

    def addOutputTensor(self, outputName: str) -> None:
        self._graph.output.add(name=self._existing(outputName))

    def _existing(self, id: object) -> str:
        if not isinstance(id, str) or id not in self._root._ids:
            raise popart_exception(f"{user_line()}: {id!r} is not the id of a tensor of this model")
        return id

    # Nodes

    def _add_node(
        self,
        op_type: str,
        domain: str,
        inputs: Sequence[str],
        count: int,
        attributes: Iterable[onnx.AttributeProto],
        name: str = "",
    ) -> list[str]:
        if isinstance(inputs, str):
            raise TypeError(f"{op_type} takes a list of ids, not the single {inputs!r}")
        read = [id and self._existing(id) for id in inputs]
        annotations = itertools.starmap(onnx.helper.make_attribute, self._annotations.items())
        self._import(domain)
        node = self._graph.node.add(
            op_type=op_type,
            domain=domain,
            input=read,
            attribute=[*attributes, *annotations],
            output=[self._new_id(f"{op_type}:{i}") for i in range(count)],
            name=name and self.getNameScope(name),
            doc_string=LINE + user_line(),
        )
        self._makers.update(dict.fromkeys(node.output, node))
        if op_type == "CopyVarUpdate":  # Its initializer may have been taken for a constant.
            self._types = None
        return list(node.output)

    def reshape_const(
        self, aiOnnx: OnnxOps, args: Sequence[str], shape: Sequence[int], *name: str, **named: str
    ) -> str:
        sizes = aiOnnx.constant(np.array(shape, np.int64))
        return str(aiOnnx.reshape([*args, sizes], debug_name(*name, **named)))

    def checkpointOutput(self, nodeOutputNames: Sequence[str]) -> list[str]:
        """Return the tensors again, as values that automatic recomputation keeps."""
        return [
            self._add_node("CheckpointOutput", GRAPHCORE, [x], 1, [])[0] for x in nodeOutputNames
        ]

    def customOp(self, opName: str, *args: object, **kwargs: object) -> list[str]:
        raise popart_exception(
            f"the custom op {opName} needs compiled Poplar code; build it from other ops"
        )

    def createSubgraphBuilder(self) -> Builder:
        child = Builder(opsets=self._opsets)
        child._parent, child._scopes = self, list(self._scopes)
        return child

    def _as_subgraph(self, arguments: int) -> onnx.GraphProto:
        """Tensors of the parent stay inputs only if the caller passes them."""
        graph = onnx.GraphProto()
        graph.CopyFrom(self._graph)
        weights = {x.name for x in graph.initializer}
        ports = [x for x in self._graph.input if x.name not in weights]
        del graph.input[:]
        graph.input.extend(
            x for x in ports if len(ports) == arguments or x.name not in self._inherited
        )
        return graph

    # Questions

    def _info(self, id: str) -> TensorInfo:
        for port in self._graph.input:
            if port.name == id and port.HasField("type"):
                declared = port.type.tensor_type
                shape = [x.dim_value if x.HasField("dim_value") else -1 for x in declared.shape.dim]
                return TensorInfo(type_name(declared.elem_type), shape)
        self._existing(id)
        with as_popart_errors():
            self._types = self._types or TypeFinder(self._model)
            return self._types.info(id)

    def getTensorShape(self, id: str) -> list[int]:
        return self._info(id).shape()

    def getTensorDataType(self, id: str) -> DataType:
        return self._info(id).dataType()

    def getTensorDtypeString(self, id: str) -> str:
        return self._info(id).data_type_lcase()

    def getInputTensorIds(self) -> list[str]:
        return [x.name for x in self._graph.input]

    def getOutputTensorIds(self) -> list[str]:
        return [x.name for x in self._graph.output]

    def getValueTensorIds(self) -> list[str]:
        return list(self._makers)

    def getTrainableTensorIds(self) -> list[str]:
        return [x.name for x in self._graph.initializer]

    def isInitializer(self, id: str) -> bool:
        return any(x.name == id for x in self._graph.initializer)

    # The model

    def setGraphName(self, name: str) -> None:
        self._graph.name = name

    def _finished(self) -> onnx.ModelProto:
        for port in self._graph.output:
            if not port.HasField("type"):
                port.CopyFrom(self._info(port.name)._port(port.name))
                node = self._makers.get(port.name)
                if node and _INDICES.get(node.op_type) == list(node.output).index(port.name):
                    port.type.tensor_type.elem_type = onnx.TensorProto.INT64
        return self._model

    def embedReplicationFactor(self, replicationFactor: int) -> None:
        """A hint, since no shape here depends on the number of replicas."""

    def saveInitializersExternally(self, ids: Sequence[str], filename: PathLike) -> None:
        """Move the values of these initializers to one file, which is overwritten."""
        save_externally(self._model, ids, filename)

    def getModelProto(self) -> bytes:
        return bytes(self._finished().SerializeToString())

    def saveModelProto(self, filename: PathLike) -> None:
        with as_popart_errors():
            write_model(self._finished(), filename)
