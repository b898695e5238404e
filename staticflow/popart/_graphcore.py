"""`builder.aiGraphcore`: the ops of PopART's own domain."""

from __future__ import annotations

import difflib
import inspect
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import onnx

from staticflow.frontends.onnx.registry import GRAPHCORE
from staticflow.popart._enums import DataType, ReductionType
from staticflow.popart._opsets import debug_name
from staticflow.popart._tensors import type_code

if TYPE_CHECKING:
    from staticflow.popart._builder import Builder

_NEEDED = inspect.Parameter.empty
_MEAN = {"reduction": ReductionType.Mean}
_REGION = {"axes": _NEEDED, "sizes": _NEEDED}


class _Op(NamedTuple):
    type: str
    parameters: Mapping[str, Any] = {}
    """After `args`, in order, with their defaults."""
    outputs: int = 1


_PLAIN = (
    *("Atan2", "Detach", "Expm1", "Fmod", "Gelu", "GeluErf", "Log1p", "Nop", "Remainder", "Round"),
    *("Swish", "BitwiseAnd", "BitwiseNot", "BitwiseOr", "BitwiseXnor", "BitwiseXor"),
)
_OPS = {
    op.type.lower(): op
    for op in [
        *map(_Op, _PLAIN),
        _Op("Call", {"num_outputs": _NEEDED, "callee": _NEEDED}),
        _Op("DepthToSpace", {"blocksize": _NEEDED, "mode": "DCR"}),
        _Op("DynamicAdd", _REGION),
        _Op("DynamicSlice", {**_REGION, "noOverlap": 0}),
        _Op("DynamicUpdate", {**_REGION, "noOverlap": 0}),
        _Op("DynamicZero", _REGION),
        _Op("GroupNormalization", {"num_groups": _NEEDED, "epsilon": 1e-5}, outputs=3),
        _Op("IdentityLoss", _MEAN),
        _Op("Init", {"shape": _NEEDED, "data_type": _NEEDED, "init_type": _NEEDED}),
        _Op("PrintTensor", {"print_gradient": 1, "debugContext": "", "title": ""}),
        _Op("Reshape", {"shape": _NEEDED}),
        _Op("Reverse", {"dimensions": _NEEDED}),
        _Op("Scale", {"scale": _NEEDED}),
        _Op("ScaledAdd", {"scale0": None, "scale1": None}),
        _Op("ShapedDropout", {"shape": _NEEDED, "ratio": 0.5}),
        _Op("Slice", {"ends": _NEEDED, "starts": _NEEDED, "axes": None}),
        _Op("Subsample", {"strides": _NEEDED}),
    ]
} | {
    "l1loss": _Op("L1", {"lambda_": _NEEDED, **_MEAN}),
    "nllloss": _Op("Nll", {**_MEAN, "ignoreIndex": None, "inputIsLogProbability": False}),
}


def _signature(op: _Op) -> inspect.Signature:
    defaults = {**({} if op.type == "Init" else {"args": _NEEDED}), **op.parameters}
    defaults |= {"debugContext": "", "debugPrefix": ""}
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    return inspect.Signature([inspect.Parameter(k, kind, default=x) for k, x in defaults.items()])


def _attribute(name: str, value: Any, inputs: int) -> onnx.AttributeProto:
    if name == "callee":
        value = value._as_subgraph(inputs)
    elif name == "reduction":
        value = ["Sum", "Mean", "None"][ReductionType(value)]
    elif name == "data_type":
        value = type_code(DataType(value))
    elif np.ndim(value):
        return onnx.helper.make_attribute(
            name, [*map(int, value)], attr_type=onnx.AttributeProto.INTS
        )
    return onnx.helper.make_attribute(name.rstrip("_"), value)


class GraphcoreOps:
    def __init__(self, builder: Builder) -> None:
        self._builder = builder

    def __dir__(self) -> list[str]:
        return sorted(_OPS)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name not in _OPS:
            hint = "".join(f" (is '{x}' meant?)" for x in difflib.get_close_matches(name, _OPS, 1))
            raise AttributeError(f"staticflow's aiGraphcore has no op '{name}'{hint}")
        op = _OPS[name]
        signature = _signature(op)

        def method(*given: Any, **named: Any) -> Any:
            named = {"lambda_" if k == "lambda" else k: x for k, x in named.items()}
            try:
                arguments = signature.bind(*given, **named).arguments
            except TypeError as error:
                raise TypeError(f"{name}: {error}") from None
            inputs, count = arguments.pop("args", []), arguments.pop("num_outputs", op.outputs)
            inputs = [inputs] if op.type == "Reshape" and isinstance(inputs, str) else inputs
            label = debug_name(arguments.pop("debugContext", ""), arguments.pop("debugPrefix", ""))
            attributes = [
                _attribute(k, x, len(inputs)) for k, x in arguments.items() if x is not None
            ]
            ids = self._builder._add_node(op.type, GRAPHCORE, inputs, count, attributes, label)
            return ids if op.outputs > 1 or "num_outputs" in op.parameters else ids[0]

        return method
