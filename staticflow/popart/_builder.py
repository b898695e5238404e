"""Builder: writes an ONNX model, node by node."""

from __future__ import annotations

import contextlib
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike

from staticflow._engine.compiler.passes.slicing.choose import MODES
from staticflow._engine.formats.files import PathLike
from staticflow._engine.program.transaction import user_line
from staticflow.frontends.onnx.annotations import (
    ANNOTATION,
    IPU,
    PARTIALS_TYPE,
    RECOMPUTE,
    SERIALIZE,
    STAGE,
)
from staticflow.frontends.onnx.catalogue import domain_of, opsets_of
from staticflow.frontends.onnx.files import type_name
from staticflow.frontends.onnx.importer import LINE
from staticflow.frontends.onnx.registry import GRAPHCORE
from staticflow.popart._enums import DataType, RecomputeType
from staticflow.popart._errors import as_popart_errors, popart_exception
from staticflow.popart._graphcore import GraphcoreOps
from staticflow.popart._inference import TypeFinder
from staticflow.popart._models import Source, read_model, write_model
from staticflow.popart._opsets import OnnxOps, debug_name
from staticflow.popart._tensors import TensorInfo

Ids = str | Iterable[str]

DEFAULT_OPSET = 10
_IR_VERSION = 6
_MATMULS, _CONVOLUTIONS = ("MatMul", "Gemm"), ("Conv", "ConvTranspose")


class Builder:
    """Starts empty, or with the model in some bytes or a file."""

    def __init__(
        self, modelProtoOrFilename: Source | None = None, opsets: Mapping[str, int] | None = None
    ) -> None:
        model = onnx.ModelProto(ir_version=_IR_VERSION, graph=onnx.GraphProto(name="BuilderGraph"))
        if modelProtoOrFilename is not None:
            with as_popart_errors():
                model = read_model(modelProtoOrFilename)
        self._model, self._graph = model, model.graph
        asked = {"" if k == "ai.onnx" else k: version for k, version in (opsets or {}).items()}
        self._opsets = {"": DEFAULT_OPSET, GRAPHCORE: 1} | asked | opsets_of(model)
        if asked.get("", self._opsets[""]) != self._opsets[""]:
            raise popart_exception(f"the model has opset {self._opsets['']}, not {asked['']}")
        self._import("")
        self.aiOnnx, self.aiGraphcore = OnnxOps(self, self._opsets[""]), GraphcoreOps(self)
        self.aiGraphcoreOpset1 = self.aiGraphcore
        self._parent: Builder | None = None
        self._makers = {id: node for node in self._graph.node for id in node.output}
        self._ids = {
            *self._makers,
            *(x.name for x in (*self._graph.input, *self._graph.initializer)),
        }
        self._repeats: Counter[str] = Counter()
        self._scopes: list[str] = []
        self._annotations: dict[str, Any] = {}
        self._inherited: list[str] = []
        self._types: TypeFinder | None = None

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
        """Take a TensorInfo, or a type and a shape, and then a name."""
        first, *rest = (
            *given,
            *[named.pop(k) for k in ("tensorInfo", "dataType", "shape") if k in named],
        )
        info = first if isinstance(first, TensorInfo) else TensorInfo(first, rest.pop(0))
        id = self._new_id(debug_name(*rest, **named) or "input")
        self._graph.input.append(info._port(id))
        return id

    def addUntypedInputTensor(self, debugContext: str = "") -> str:
        return str(self._graph.input.add(name=self._new_id(debugContext or "input")).name)

    def addInitializedInputTensor(self, initVal: ArrayLike, *name: str, **named: str) -> str:
        array, id = (
            np.array(initVal, order="C"),
            self._new_id(debug_name(*name, **named) or "init_input"),
        )
        self._graph.input.append(TensorInfo(array)._port(id))
        self._graph.initializer.append(onnx.numpy_helper.from_array(array, id))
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

    # Annotations

    @contextmanager
    def _annotating(self, name: str, value: object) -> Iterator[None]:
        outer, self._annotations = self._annotations, {**self._annotations, name: value}
        try:
            yield
        finally:
            self._annotations = outer

    def _node(self, ids: Ids) -> onnx.NodeProto:
        wanted = [ids] if isinstance(ids, str) else list(ids)
        node = self._makers.get(next(iter(wanted), ""))
        if node is None or not set(wanted) <= set(node.output):
            raise popart_exception(f"{user_line()}: no node has the outputs {wanted}")
        return node

    def _annotate(self, ids: Ids, name: str, value: object) -> None:
        if self.nodeHasAttribute(name, ids):
            self.removeNodeAttribute(name, ids)
        self.addNodeAttribute(name, value, ids)

    def _placing(self, name: str, target: Any, value: int | None) -> Any:
        if value is None:
            return self._annotating(name, int(target))
        return self._annotate(target, name, int(value))

    def virtualGraph(self, nodeOutputNames: Any, value: int | None = None) -> Any:
        """`with virtualGraph(n)` places new nodes on IPU n, and `virtualGraph(id, n)` one node."""
        return self._placing(IPU, nodeOutputNames, value)

    def pipelineStage(self, nodeOutputNames: Any, value: int | None = None) -> Any:
        """Set the stage, in the two ways of `virtualGraph`."""
        return self._placing(STAGE, nodeOutputNames, value)

    def hasVirtualGraph(self) -> bool:
        return IPU in self._annotations

    def hasPipelineStage(self) -> bool:
        return STAGE in self._annotations

    def getVirtualGraph(self, nodeOutputNames: Ids | None = None) -> int:
        return self._place(IPU, nodeOutputNames)

    def getPipelineStage(self, nodeOutputNames: Ids | None = None) -> int:
        return self._place(STAGE, nodeOutputNames)

    def _place(self, name: str, ids: Ids | None) -> int:
        if ids is None and name not in self._annotations:
            raise popart_exception(f"no context sets {name.removeprefix(ANNOTATION)}")
        return int(self._annotations[name] if ids is None else self._attribute(name, ids))

    @contextmanager
    def nameScope(self, name: str) -> Iterator[None]:
        self._scopes.append(name)
        try:
            yield
        finally:
            self._scopes.pop()

    def getNameScope(self, name: str = "") -> str:
        return "/".join([*self._scopes, name])

    def addNodeAttribute(
        self, attributeName: str, attributeValue: Any, nodeOutputNames: Ids
    ) -> None:
        if self.nodeHasAttribute(attributeName, nodeOutputNames):
            raise popart_exception(f"the node has the attribute {attributeName} already")
        attribute = onnx.helper.make_attribute(attributeName, attributeValue)
        self._node(nodeOutputNames).attribute.append(attribute)
        self._types = self._types if attributeName.startswith(ANNOTATION) else None

    def removeNodeAttribute(self, attributeName: str, nodeOutputNames: Ids) -> None:
        self._attribute(attributeName, nodeOutputNames)
        position = self.getAllNodeAttributeNames(nodeOutputNames).index(attributeName)
        del self._node(nodeOutputNames).attribute[position]
        self._types = self._types if attributeName.startswith(ANNOTATION) else None

    def nodeHasAttribute(self, attributeName: str, nodeOutputNames: Ids) -> bool:
        return attributeName in self.getAllNodeAttributeNames(nodeOutputNames)

    def getAllNodeAttributeNames(self, nodeOutputNames: Ids) -> list[str]:
        return [x.name for x in self._node(nodeOutputNames).attribute]

    def _attribute(self, attributeName: str, nodeOutputNames: Ids) -> Any:
        for attribute in self._node(nodeOutputNames).attribute:
            if attribute.name == attributeName:
                value = onnx.helper.get_attribute_value(attribute)
                is_text = attribute.type in (attribute.STRING, attribute.STRINGS)
                return np.char.decode(value).tolist() if is_text else value
        raise popart_exception(f"the node has no attribute {attributeName}")

    getInt64NodeAttribute = getInt64VectorNodeAttribute = _attribute
    getFloatNodeAttribute = getFloatVectorNodeAttribute = _attribute
    getStringNodeAttribute = getStringVectorNodeAttribute = _attribute

    # How single nodes are computed

    def recomputeOutput(self, value: int = RecomputeType.Recompute) -> AbstractContextManager[None]:
        """Do `recomputeOutputInBackwardPass` for the nodes added inside."""
        return self._annotating(RECOMPUTE, int(RecomputeType(value)))

    def recomputeOutputInBackwardPass(
        self, nodeOutputNames: Ids, value: int = RecomputeType.Recompute
    ) -> None:
        """Have the backward pass make the node's outputs again, or with Checkpoint keep them."""
        self._annotate(nodeOutputNames, RECOMPUTE, int(RecomputeType(value)))

    def setPartialsType(self, nodeOutputName: Ids, partialsType: str) -> None:
        """Keep the running sums of a float16 product in "HALF" or in "FLOAT"."""
        self._require_kind("setPartialsType", nodeOutputName, _MATMULS + _CONVOLUTIONS)
        if str(partialsType).upper() not in ("HALF", "FLOAT"):
            raise popart_exception(
                f"{user_line()}: the partials are 'HALF' or 'FLOAT', not {partialsType!r}"
            )
        self._annotate(nodeOutputName, PARTIALS_TYPE, partialsType)

    def getPartialsType(self, nodeOutputName: Ids) -> str:
        is_set = self.nodeHasAttribute(PARTIALS_TYPE, nodeOutputName)
        return str(self._attribute(PARTIALS_TYPE, nodeOutputName)) if is_set else "FLOAT"

    def setSerializeMatMul(
        self, nodeOutputName: Ids, mode: str, factor: int = 0, keep_precision: bool = False
    ) -> None:
        """Multiply in `factor` slices, as `static.serialized_matmul` does."""
        self._require_kind("setSerializeMatMul", nodeOutputName, _MATMULS)
        if mode not in MODES or (mode != "none" and factor < 1):
            raise popart_exception(
                f"{user_line()}: a serialized matmul needs one of the modes {MODES} and a factor "
                f"of at least 1, not {mode!r} and {factor}"
            )
        self._annotate(nodeOutputName, SERIALIZE, f"{mode} {factor} {bool(keep_precision)}")

    def _require_kind(self, method: str, ids: Ids, op_types: Sequence[str]) -> None:
        if (op_type := self._node(ids).op_type) not in op_types:
            raise popart_exception(
                f"{user_line()}: {method} applies to {', '.join(op_types)}, and not to {op_type}"
            )

    # Hints for a chip's compiler, which the model keeps

    def schedulePriority(self, value: float) -> AbstractContextManager[None]:
        return self._annotating("__schedule_priority", float(value))

    def executionPhase(self, nodeOutputNames: Any, value: int | None = None) -> Any:
        return self._placing("__execution_phase", nodeOutputNames, value)

    def outlineAttributes(self, attributes: Mapping[str, str]) -> AbstractContextManager[None]:
        return self._annotating("__outline_attributes", repr(dict(attributes)))

    def setAvailableMemoryProportion(
        self, nodeOutputName: Ids, availableMemoryProportion: float
    ) -> None:
        if not 0 < availableMemoryProportion <= 1:
            raise popart_exception(
                f"a proportion must be in (0, 1], not {availableMemoryProportion}"
            )
        self._annotate(
            nodeOutputName, "__available_memory_proportion", float(availableMemoryProportion)
        )

    def setInplacePreferences(self, nodeOutputName: Ids, prefs: Mapping[str, float]) -> None:
        self._annotate(nodeOutputName, "__inplace_preferences", repr(dict(prefs)))

    def excludePatterns(self, nodeOutputName: Ids, patternNames: Sequence[str]) -> None:
        self._annotate(nodeOutputName, "__exclude_patterns", " ".join(patternNames))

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
        return self._model

    def getModelProto(self) -> bytes:
        return bytes(self._finished().SerializeToString())

    def saveModelProto(self, filename: PathLike) -> None:
        with as_popart_errors():
            write_model(self._finished(), filename)
