"""`builder.aiOnnx`: a method for each op of an opset, made from ONNX's own schemas."""

from __future__ import annotations

import difflib
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx
from onnx import AttributeProto

from staticflow._engine.program.transaction import user_line
from staticflow.popart._errors import popart_exception
from staticflow.popart._models import tensor_of
from staticflow.popart._tensors import type_code

if TYPE_CHECKING:
    from staticflow.popart._builder import Builder

_RESERVED = "and", "or", "not", "xor", "if"
_CONVERSIONS: dict[int, Callable[[Any], Any]] = {
    AttributeProto.INT: lambda x: type_code(x) if isinstance(x, str) else int(x),
    AttributeProto.FLOAT: float,
    AttributeProto.INTS: lambda xs: [int(x) for x in xs],
    AttributeProto.FLOATS: lambda xs: [float(x) for x in xs],
    AttributeProto.TENSOR: lambda x: tensor_of(np.array(x, order="C")),
}


def debug_name(debugContext: object = "", debugPrefix: str = "", name: str = "") -> str:
    """Releases of PopART differ in what they call this argument."""
    return str(debugContext or debugPrefix or name)


@functools.cache
def _schemas(version: int) -> dict[str, onnx.defs.OpSchema]:
    every = [x for x in onnx.defs.get_all_schemas_with_history() if not x.domain]
    found = {
        x.name.lower(): x
        for x in sorted(every, key=lambda x: x.since_version)
        if x.since_version <= version
    }
    return {f"logical_{k}" if k in _RESERVED else k: x for k, x in found.items()}


def _signature(schema: onnx.defs.OpSchema) -> inspect.Signature:
    """The inputs, the count of outputs if it can vary, the required attributes, and the others."""
    required = sorted(name for name, x in schema.attributes.items() if x.required)
    optional = sorted(schema.attributes.keys() - {*required, "auto_pad"})
    leading = ["args"] * (schema.max_input > 0) + ["num_outputs"] * (
        schema.min_output != schema.max_output
    )
    own = functools.partial(inspect.Parameter, kind=inspect.Parameter.POSITIONAL_OR_KEYWORD)
    keyword = functools.partial(
        inspect.Parameter, kind=inspect.Parameter.KEYWORD_ONLY, default=None
    )
    return inspect.Signature(
        [
            *map(own, leading + required),
            *[
                own(name, default=None)
                for name in [*optional, "debugContext"]
                if name not in leading
            ],
            *map(keyword, ["debugPrefix", "name", *schema.attributes.keys() & {"auto_pad"}]),
        ]
    )


class OnnxOps:
    def __init__(self, builder: Builder, version: int) -> None:
        if not 6 <= version <= onnx.defs.onnx_opset_version():
            raise popart_exception(f"there is no opset {version}; PopART has 6 to 11")
        self._builder, self.version = builder, version

    def __repr__(self) -> str:
        return f"AiOnnx{self.version}"

    def __dir__(self) -> list[str]:
        return sorted(_schemas(self.version))

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_"):
            raise AttributeError(name)
        schemas = _schemas(self.version)
        if name not in schemas:
            hint = "".join(
                f" (is '{x}' meant?)" for x in difflib.get_close_matches(name, schemas, 1)
            )
            raise AttributeError(f"opset {self.version} has no op '{name}'{hint}")
        schema = schemas[name]
        signature = _signature(schema)

        def method(*given: Any, **named: Any) -> Any:
            try:
                arguments = signature.bind(*given, **named).arguments
            except TypeError as error:
                raise TypeError(f"{name}{signature}: {error}") from None
            ids = self._add(schema, arguments)
            return ids[0] if schema.max_output == 1 else ids

        return method

    def constant(self, value: Any, *name: Any, is_value_sparse: bool = False, **named: str) -> str:
        flags, texts = (
            [x for x in name if isinstance(x, bool)],
            [x for x in name if isinstance(x, str)],
        )
        if is_value_sparse or any(flags):
            raise popart_exception("a sparse constant is not supported; pass a dense array")
        arguments = {"value": value, "debugContext": debug_name(*texts, **named)}
        return self._add(_schemas(self.version)["constant"], arguments)[0]

    def _add(self, schema: onnx.defs.OpSchema, arguments: Mapping[str, Any]) -> list[str]:
        inputs: Sequence[str] = arguments.get("args", [])
        count = arguments.get("num_outputs", schema.min_output)
        limits = [
            ("inputs", len(inputs), schema.min_input, schema.max_input),
            ("outputs", count, schema.min_output, schema.max_output),
        ]
        for what, given, least, most in () if isinstance(inputs, str) else limits:
            if not least <= given <= most:
                raise popart_exception(f"{user_line()}: {schema.name} cannot have {given} {what}")
        attributes = []
        for name, value in arguments.items():
            if name in schema.attributes and name != "num_outputs" and value is not None:
                kind = int(schema.attributes[name].type)
                if kind == AttributeProto.GRAPH:
                    value = value._as_subgraph(0 if schema.name == "If" else len(inputs))
                value = _CONVERSIONS.get(kind, lambda x: x)(value)
                is_none = name == "axes" and schema.name.startswith("Reduce")
                if value != [] or schema.attributes[name].required or is_none:
                    attributes.append(onnx.helper.make_attribute(name, value, attr_type=kind))
        name = debug_name(
            arguments.get("debugContext"),
            arguments.get("debugPrefix") or arguments.get("name") or "",
        )
        return self._builder._add_node(schema.name, "", inputs, count, attributes, name)
