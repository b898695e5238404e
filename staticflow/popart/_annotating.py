"""The part of a Builder that names, places and marks its nodes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np
import onnx

from staticflow._engine.compiler.passes.slicing.choose import MODES
from staticflow._engine.program.transaction import user_line
from staticflow.frontends.onnx.annotations import (
    ANNOTATION,
    IPU,
    PARTIALS_TYPE,
    RECOMPUTE,
    SERIALIZE,
    STAGE,
)
from staticflow.popart._enums import RecomputeType
from staticflow.popart._errors import popart_exception
from staticflow.popart._inference import TypeFinder

Ids = str | Iterable[str]

_MATMULS, _CONVOLUTIONS = ("MatMul", "Gemm"), ("Conv", "ConvTranspose")
_PHASE = "__execution_phase"


class Annotator:
    def __init__(self, graph: onnx.GraphProto) -> None:
        self._makers = {id: node for node in graph.node for id in node.output}
        self._scopes: list[str] = []
        self._annotations: dict[str, Any] = {}
        self._types: TypeFinder | None = None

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
        if isinstance(target, str | Iterable):
            return self._annotate(target, name, int(value or 0))
        return self._annotating(name, int((value if target is None else target) or 0))

    def virtualGraph(self, nodeOutputNames: Any = None, value: int | None = None) -> Any:
        """`with virtualGraph(n)` places new nodes on IPU n, and `virtualGraph(id, n)` one node."""
        return self._placing(IPU, nodeOutputNames, value)

    def pipelineStage(self, nodeOutputNames: Any = None, value: int | None = None) -> Any:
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

    def recomputeOutput(
        self, nodeOutputNames: Any = None, value: int = RecomputeType.Recompute
    ) -> Any:
        """Set a RecomputeType, in the two ways of `virtualGraph`."""
        return self._placing(RECOMPUTE, nodeOutputNames, value)

    def getRecomputeOutputInBackwardPass(self, nodeOutputNames: Ids) -> bool:
        return bool(self._attribute(RECOMPUTE, nodeOutputNames) >= RecomputeType.Recompute)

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

    def executionPhase(self, nodeOutputNames: Any = None, value: int | None = None) -> Any:
        return self._placing(_PHASE, nodeOutputNames, value)

    def hasExecutionPhase(self) -> bool:
        return _PHASE in self._annotations

    def getExecutionPhase(self, nodeOutputNames: Ids | None = None) -> int:
        return self._place(_PHASE, nodeOutputNames)

    def outputTensorLocation(self, nodeOutputNames: Any = None, value: object = None) -> Any:
        name = "__output_tensor_location"
        if isinstance(nodeOutputNames, str | Iterable):
            return self._annotate(nodeOutputNames, name, repr(value))
        return self._annotating(name, repr(nodeOutputNames if value is None else value))

    def commGroup(self, type: int = 0, groupSize: int = 0) -> AbstractContextManager[None]:
        return self._annotating("__collectiveCommGroup", [int(type), int(groupSize)])

    def setEnableConvDithering(self, nodeOutputName: Ids, enableConvDithering: int) -> None:
        self._require_kind("setEnableConvDithering", nodeOutputName, _CONVOLUTIONS)
        self._annotate(nodeOutputName, "__enable_conv_dithering", int(enableConvDithering))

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
