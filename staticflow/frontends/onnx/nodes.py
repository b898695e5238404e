"""Reads one node: its rule, its attributes, and the types that its function may depend on."""

from __future__ import annotations

from collections.abc import Mapping

import onnx

from staticflow._engine.graph import known
from staticflow._engine.program.variable import type_of
from staticflow.frontends.onnx import files
from staticflow.frontends.onnx.annotations import ANNOTATION
from staticflow.frontends.onnx.catalogue import Opsets, domain_of, schema_of
from staticflow.frontends.onnx.popart_files import is_from_builder
from staticflow.frontends.onnx.registry import DIALECT, RULES, Item, Rule


def _dialect_rule(node: onnx.NodeProto) -> Rule | None:
    rule = None if domain_of(node) else RULES.get((DIALECT, node.op_type))
    return rule if rule and is_from_builder(node) else None


def rule_for(node: onnx.NodeProto) -> Rule:
    return _dialect_rule(node) or RULES[domain_of(node), node.op_type]


def attributes_of(
    node: onnx.NodeProto, opsets: Opsets, inherited: Mapping[str, onnx.AttributeProto]
) -> dict[str, onnx.AttributeProto]:
    """Return the node's attributes, with those of the function around it filled in and checked."""
    schema, found = schema_of(node, opsets), {}
    declared, dialect = schema.attributes if schema else {}, _dialect_rule(node)
    for attribute in node.attribute:
        name = str(attribute.name)
        source = inherited.get(attribute.ref_attr_name) if attribute.ref_attr_name else attribute
        if source is None or name.startswith(ANNOTATION):
            continue
        fits = name in declared and int(declared[name].type) == source.type
        if schema and not fits and not (dialect and name == "nearest_mode"):
            raise ValueError(f"in its opset, {node.op_type} has no attribute '{name}' of this type")
        found[name] = onnx.AttributeProto()
        found[name].CopyFrom(source)
        found[name].name = name
    return found


def type_proto(item: Item | None) -> onnx.TypeProto:
    if isinstance(item, list):
        raise NotImplementedError("a function of a sequence is not supported")
    if item is None:
        return onnx.TypeProto()
    shape = [n if known(n) else None for n in type_of(item).shape]
    return onnx.helper.make_tensor_type_proto(files.code_of(item.dtype), shape)
