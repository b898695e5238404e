"""Runs uint16 and uint32, which PopART likes for indices, in the engine's wider signed types."""

from __future__ import annotations

import numpy as np
import onnx

from staticflow._engine.graph import DType
from staticflow.frontends.onnx.annotations import ANNOTATION
from staticflow.frontends.onnx.catalogue import domain_of, tensor_types
from staticflow.frontends.onnx.files import array_of
from staticflow.frontends.onnx.popart_files import SIGNED, onnx_code
from staticflow.frontends.onnx.registry import GRAPHCORE

_MAY_WRAP = {"Add", "Sub", "Mul", "Neg", "Pow", "Sum", "CumSum", "ReduceSum", "ReduceProd"}
_MAY_WRAP |= {"Cast", "MatMul", "BitShift", "BitwiseNot", "BitwiseXnor", "DynamicAdd"}
_OWN_TYPE = {"Shape", "Size", "ArgMax", "ArgMin", "NonZero", "Bucketize", "NormalizeImage"}
_OWN_TYPE |= {"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Call", "Loop", "Scan"}
_TYPED_BY = {"Where": 1, "OneHot": 2}
"""The input whose type the first result has, where that is not the first."""
_RESULT_TYPES = "to", "dtype", "data_type", "value"


class Unsigned:
    """Remembers which tensors are unsigned, over all the parts of a graph that it has widened."""

    def __init__(self) -> None:
        self._codes: dict[str, int] = {}

    def dtype_of(self, id: str, computed: DType) -> DType:
        """Return the dtype that the user sees."""
        code = self._codes.get(id)
        return _numpy(code) if code and _numpy(SIGNED[code]) == computed else computed

    def widened(self, model: onnx.ModelProto) -> onnx.ModelProto:
        self._follow(model.graph)
        for message, field, _ in tensor_types(model):
            if code := SIGNED.get(getattr(message, field)):
                if isinstance(message, onnx.TensorProto):
                    array = array_of(message).astype(_numpy(code))
                    message.CopyFrom(onnx.numpy_helper.from_array(array, message.name))
                else:
                    setattr(message, field, code)
        return model

    def _follow(self, graph: onnx.GraphProto) -> None:
        declared = {x.name: x.type.tensor_type.elem_type for x in graph.input}
        declared |= {x.name: x.data_type for x in graph.initializer}
        self._codes |= {id: code for id, code in declared.items() if code in SIGNED}
        nodes = []
        for node in graph.node:
            for attribute in node.attribute:
                if attribute.HasField("g"):
                    self._follow(attribute.g)
            nodes.append(node)
            if (code := self._result_type(node)) in SIGNED and node.output:
                alike = node.output if node.op_type == "Split" else node.output[:1]
                self._codes |= dict.fromkeys(alike, code)
                nodes += _wrapping(node, code) if node.op_type in _MAY_WRAP else []
        if len(nodes) > len(graph.node):
            ordered = onnx.GraphProto(node=nodes)
            graph.ClearField("node")
            graph.node.extend(ordered.node)

    def _result_type(self, node: onnx.NodeProto) -> int:
        for x in node.attribute:
            if x.name in _RESULT_TYPES and x.type in (x.INT, x.TENSOR):
                is_poparts = domain_of(node) and "tensor_type" in (y.name for y in node.attribute)
                return int(x.t.data_type or (onnx_code(x.i) if is_poparts else x.i))
        position = _TYPED_BY.get(node.op_type, 0)
        if node.op_type in _OWN_TYPE or position >= len(node.input):
            return 0
        return self._codes.get(node.input[position], 0)


def _numpy(code: int) -> DType:
    dtype: DType = onnx.helper.tensor_dtype_to_np_dtype(code)
    return dtype


def _wrapping(node: onnx.NodeProto, code: int) -> list[onnx.NodeProto]:
    """Rename the node's result, and return the nodes that keep its low bits."""
    id = node.output[0]
    node.output[0], mask = f"{id} before it wraps", f"the bits of {id}"
    bits = np.array(np.iinfo(_numpy(code)).max, _numpy(SIGNED[code]))
    added = [
        onnx.helper.make_node("Constant", [], [mask], value=onnx.numpy_helper.from_array(bits)),
        onnx.helper.make_node("BitwiseAnd", [node.output[0], mask], [id], domain=GRAPHCORE),
    ]
    added[1].attribute.extend(x for x in node.attribute if x.name.startswith(ANNOTATION))
    return added
