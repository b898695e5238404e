"""What a model's op types mean: a rule, a function of other ops, or nothing that staticflow has."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import onnx

import staticflow.frontends.onnx.rules  # noqa: F401  (Registers them.)
from staticflow.frontends.onnx.files import dtype_of, type_name
from staticflow.frontends.onnx.registry import NEWEST_OPSET, RULES

Opsets = Mapping[str, int]

DTYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype")


def domain_of(proto: Any) -> str:
    return "" if proto.domain == "ai.onnx" else str(proto.domain)


def opsets_of(proto: onnx.ModelProto | onnx.FunctionProto) -> dict[str, int]:
    return {domain_of(entry): entry.version for entry in proto.opset_import}


def label(node: onnx.NodeProto) -> str:
    return f"{node.op_type} '{node.name or next(iter(node.output), '')}'"


def schema_of(node: onnx.NodeProto, opsets: Opsets) -> onnx.defs.OpSchema | None:
    domain = domain_of(node)
    version = min(opsets.get(domain, 0), 2**31 - 1)
    if (
        version > 0
        and isinstance(node.op_type, str)
        and onnx.defs.has(node.op_type, version, domain)
    ):
        return onnx.defs.get_schema(node.op_type, version, domain)
    return None


def every_node(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from every_node(attribute.g.node)


def tensor_types(model: onnx.ModelProto) -> Iterator[tuple[Any, str, str]]:
    """Yield each message that names a dtype, the field that does, and where it is."""
    for port in (*model.graph.input, *model.graph.output):
        if port.type.HasField("tensor_type"):
            yield port.type.tensor_type, "elem_type", f"'{port.name}'"
    for weight in model.graph.initializer:
        yield weight, "data_type", f"'{weight.name}'"
    for node in every_node(x for owner in (model.graph, *model.functions) for x in owner.node):
        for attribute in node.attribute:
            if attribute.HasField("t"):
                yield attribute.t, "data_type", label(node)
            elif attribute.name in DTYPE_ATTRIBUTES and not domain_of(node):
                yield attribute, "i", label(node)


class Catalogue:
    def __init__(self, model: onnx.ModelProto) -> None:
        self._model, self.opsets = model, opsets_of(model)
        self._functions = {(domain_of(x), x.name, x.overload): x for x in model.functions}
        if not model.HasField("graph") or not self.opsets:
            raise ValueError("it names no graph or no opset: it is cut short, or no ONNX model")
        newest = onnx.defs.onnx_opset_version()
        if self.opsets.get("", newest) > newest:
            raise NotImplementedError(
                f"it has opset {self.opsets['']}, but this onnx knows only {newest}; upgrade onnx"
            )

    def own_function(self, node: onnx.NodeProto) -> onnx.FunctionProto | None:
        return self._functions.get((domain_of(node), node.op_type, node.overload))

    def has_rule(self, node: onnx.NodeProto, opsets: Opsets) -> bool:
        schema = schema_of(node, opsets)
        is_known = domain_of(node) or (schema and schema.since_version <= NEWEST_OPSET)
        return bool(is_known) and (domain_of(node), node.op_type) in RULES

    def function(
        self, node: onnx.NodeProto, opsets: Opsets, types: Sequence[onnx.TypeProto]
    ) -> onnx.FunctionProto | None:
        """Return the body of a node that has no rule. The standard's may depend on the `types`."""
        if (own := self.own_function(node)) is not None:
            return own
        schema, opset = schema_of(node, opsets), opsets.get(domain_of(node), 0)
        if schema is not None:
            if fit := [n for n in schema.function_opset_versions if n <= opset]:
                data = schema.get_function_with_opset_version(max(fit))
                return onnx.FunctionProto.FromString(data)
            if fit := [n for n in schema.context_dependent_function_opset_versions if n <= opset]:
                given = node.SerializeToString(), [x.SerializeToString() for x in types]
                if data := schema.get_context_dependent_function_with_opset_version(
                    max(fit), *given
                ):
                    return onnx.FunctionProto.FromString(data)
        return None

    def check(self) -> None:
        """Raise one error that lists all the ops and dtypes that are missing."""
        ops: dict[str, str] = {}
        for owner in (self._model.graph, *self._model.functions):
            opsets = self.opsets | (opsets_of(owner) if owner is not self._model.graph else {})
            for node in every_node(owner.node):
                if not self._is_supported(node, opsets):
                    name = ".".join(map(str, filter(None, [domain_of(node), node.op_type])))
                    ops.setdefault(
                        name, f"node '{node.name or ''.join(map(str, node.output[:1]))}'"
                    )
        dtypes: dict[str, str] = {}
        for port in (*self._model.graph.input, *self._model.graph.output):
            if (kind := port.type.WhichOneof("value")) not in (None, "tensor_type"):
                dtypes.setdefault(kind.removesuffix("_type"), f"'{port.name}'")
        for message, field, place in tensor_types(self._model):
            try:
                if code := getattr(message, field):
                    dtype_of(code)
            except NotImplementedError:
                dtypes.setdefault(type_name(code), place)
        lists = [
            f"these {kind}: " + ", ".join(f"{name} ({place})" for name, place in sorted(x.items()))
            for kind, x in (("ops", ops), ("dtypes", dtypes))
            if x
        ]
        if lists:
            raise NotImplementedError("staticflow does not have " + "; nor ".join(lists))

    def _is_supported(self, node: onnx.NodeProto, opsets: Opsets) -> bool:
        if self.own_function(node) is not None or self.has_rule(node, opsets):
            return True
        schema = schema_of(node, opsets)
        return schema is not None and (schema.has_function or schema.has_context_dependent_function)
