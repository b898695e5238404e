"""`builder.aiGraphcore`: the ops of PopART's own domain."""

from __future__ import annotations

import difflib
import inspect
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import onnx

from staticflow._engine.program.transaction import user_line
from staticflow.frontends.onnx.registry import GRAPHCORE
from staticflow.popart._enums import DataType, ReductionType, ScatterReduction
from staticflow.popart._errors import popart_exception
from staticflow.popart._opsets import debug_name
from staticflow.popart._tensors import type_code

if TYPE_CHECKING:
    from staticflow.popart._builder import Builder

_NEEDED = inspect.Parameter.empty
_MEAN = {"reduction": ReductionType.Mean}
_REGION = {"axes": _NEEDED, "sizes": _NEEDED}
_PRINTING = {
    **{"print_gradient": 1, "debugContext": "", "title": "", "summariseThreshold": 1000},
    **{"edgeItems": 3, "maxLineWidth": 75, "digits": 8, "floatFormat": 0, "separator": " "},
    **{"openBracket": "[", "closeBracket": "]"},
}
_SCATTERING = {"axis_size": _NEEDED, "axis": -1, "reduction": ScatterReduction.Sum}
_CONVOLVING = (
    *("dilations", "inDilations", "pads", "outPads", "strides", "availableMemoryProportions"),
    *("partialsTypes", "planType", "perConvReservedTiles", "cycleBackOff", "enableConvDithering"),
)
_REALS = {"increment", "modulus", "scale", "scale0", "scale1", "lambda", "ratio", "epsilon"}
_REALS |= {"momentum", "cycleBackOff", "availableMemoryProportions"}

Arguments = dict[str, Any]


class _Op(NamedTuple):
    type: str
    parameters: Mapping[str, Any] = {}
    """After `args`, in order, with their defaults."""
    outputs: int = 1
    prepare: Callable[[Arguments], Arguments] = dict
    """Turns the arguments into the node's inputs, `args`, and its attributes."""


def _named_reduction(given: Arguments) -> Arguments:
    reduction = ReductionType(given.get("reduction", ReductionType.Mean))
    return given | {"reduction": ["Sum", "Mean", "None"][reduction]}


def _scattering(given: Arguments) -> Arguments:
    reduction = ScatterReduction(given.get("reduction", ScatterReduction.Sum))
    return given | {"reduction": ["sum", "max", "min", "mul", "none"][reduction]}


def _ctc(given: Arguments) -> Arguments:
    return _named_reduction(given) | {
        "outDataType": type_code(given.get("outDataType", "UNDEFINED"))
    }


def _initial(given: Arguments) -> Arguments:
    if isinstance(given.get("batch_axis"), str):
        given["debugContext"] = given.pop("batch_axis")
    return given | {"data_type": DataType(given["data_type"]), "tensor_type": 0}


def _printing(given: Arguments) -> Arguments:
    characters = "separator", "openBracket", "closeBracket"
    return {k: ord(str(x)) if k in characters else x for k, x in (_PRINTING | given).items()}


def _calling(given: Arguments) -> Arguments:
    return given | {"callee": given["callee"]._as_subgraph(len(given["args"]))}


def _reshaping(given: Arguments) -> Arguments:
    return given | ({"args": [given["args"]]} if isinstance(given["args"], str) else {})


def _convolving(given: Arguments) -> Arguments:
    """Each convolution gets three inputs, and each setting becomes one flat list."""
    convolutions = given["args"]
    if any(isinstance(ids, str) or len(ids) not in (2, 3) for ids in convolutions):
        raise popart_exception(f"{user_line()}: multiconv takes lists of [x, w] or [x, w, bias]")
    for name, entries in list(given.items()):
        if name in _CONVOLVING and isinstance(entries, list | tuple):
            if len(entries) not in (0, len(convolutions)):
                raise popart_exception(
                    f"{user_line()}: {name} needs an entry for each of the {len(convolutions)} "
                    f"convolutions, not {len(entries)}"
                )
            given[name] = [x for entry in entries for x in np.ravel(entry).tolist()] or None
    inputs, count = [id for ids in convolutions for id in (*ids, "")[:3]], len(convolutions)
    return given | {"args": inputs, "num_outputs": count, "numConvs": count}


def _loss(type: str, parameters: Mapping[str, Any]) -> _Op:
    return _Op(type, parameters, prepare=_named_reduction)


_PLAIN = (
    *("Atan2", "Detach", "Expm1", "Fmod", "Gelu", "GeluErf", "Log1p", "Nop", "Remainder", "Round"),
    *("Swish", "BitwiseAnd", "BitwiseNot", "BitwiseOr", "BitwiseXnor", "BitwiseXor"),
    *("NearbyInt", "CopyVarUpdate"),
)
_OPS = {
    op.type.lower(): op
    for op in [
        *map(_Op, _PLAIN),
        _Op("Abort", outputs=0),
        _Op("BatchNormalization", {"num_outputs": _NEEDED, "epsilon": 1e-5, "momentum": 0.9}),
        _Op("Bucketize", {"right": 0}),
        _Op("Call", {"num_outputs": _NEEDED, "callee": _NEEDED}, prepare=_calling),
        _Op("DepthToSpace", {"blocksize": _NEEDED, "mode": "DCR"}),
        _Op("DynamicAdd", _REGION),
        _Op("DynamicSlice", {**_REGION, "noOverlap": 0}),
        _Op("DynamicUpdate", {**_REGION, "noOverlap": 0}),
        _Op("DynamicZero", _REGION),
        _Op("GroupedGather", {"axis": 0, "group_size": 1}),
        _Op("GroupNormalization", {"num_groups": _NEEDED, "epsilon": 1e-5}, outputs=3),
        _loss("IdentityLoss", _MEAN),
        _Op("IncrementMod", {"increment": _NEEDED, "modulus": _NEEDED}),
        _Op(
            "Init",
            {"shape": _NEEDED, "data_type": _NEEDED, "init_type": _NEEDED, "batch_axis": None},
            prepare=_initial,
        ),
        _Op("LSTM", {"outputFullSequence": 1}, outputs=2),
        _Op("MultiConv", dict.fromkeys(_CONVOLVING), prepare=_convolving),
        _Op("PrintTensor", _PRINTING, prepare=_printing),
        _Op("ReduceMedian", {"axes": None, "keepdims": 1}, outputs=2),
        _Op("Reshape", {"shape": _NEEDED}, prepare=_reshaping),
        _Op("Reverse", {"dimensions": _NEEDED}),
        _Op("Scale", {"scale": _NEEDED}),
        _Op("ScaledAdd", {"scale0": None, "scale1": None}),
        _Op("ScatterReduce", {**_SCATTERING, "enable_index_broadcast": 1}, prepare=_scattering),
        _Op("SequenceSlice", {"zeroUnused": 0}),
        _Op("ShapedDropout", {"shape": _NEEDED, "ratio": 0.5}),
        _Op("Slice", {"ends": _NEEDED, "starts": _NEEDED, "axes": None}),
        _Op("Sort", {"axis": -1, "descending": 0, "stable": 0}, outputs=2),
        _Op("Subsample", {"strides": _NEEDED}),
        _Op("TensorRemap", {"remap_type": 0}),
    ]
} | {
    "l1loss": _loss("L1", {"lambda_": _NEEDED, **_MEAN}),
    "nllloss": _loss("Nll", {**_MEAN, "ignoreIndex": None, "inputIsLogProbability": False}),
    "ctcloss": _Op(
        "Ctc", {**_MEAN, "blank": 0, "outDataType": "UNDEFINED", "zeroInfinity": 0}, prepare=_ctc
    ),
    "groupedscatterreduce": _Op(
        "ScatterReduce",
        {**_SCATTERING, "group_size": 1, "enable_index_broadcast": 1},
        prepare=_scattering,
    ),
    "normalize_image": _Op("NormalizeImage", {"scale": 1.0}),
}
_LABELS = "debugContext", "debugPrefix", "debugName"


def _signature(op: _Op) -> inspect.Signature:
    inputs = {} if op.type == "Init" else {"args": _NEEDED if op.outputs else ()}
    defaults = {**inputs, **op.parameters} | dict.fromkeys(_LABELS, "")
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    return inspect.Signature([inspect.Parameter(k, kind, default=x) for k, x in defaults.items()])


def _attribute(name: str, value: Any) -> onnx.AttributeProto:
    if isinstance(value, onnx.GraphProto | str) or name == "partialsTypes":
        return onnx.helper.make_attribute(name, value)
    number = float if name in _REALS else int
    if not np.ndim(value):
        return onnx.helper.make_attribute(name, number(value))
    kind = onnx.AttributeProto.FLOATS if number is float else onnx.AttributeProto.INTS
    return onnx.helper.make_attribute(name, [*map(number, value)], attr_type=kind)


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
            arguments = op.prepare(arguments)
            is_list = op.outputs > 1 or "num_outputs" in arguments
            inputs, count = arguments.pop("args", []), arguments.pop("num_outputs", op.outputs)
            label = debug_name(*[arguments.pop(key, "") for key in _LABELS])
            attributes = [
                _attribute(k.rstrip("_"), x) for k, x in arguments.items() if x is not None
            ]
            ids = self._builder._add_node(op.type, GRAPHCORE, inputs, count, attributes, label)
            return ids if is_list else next(iter(ids), None)

        return method
