"""Graphs as messages. Decoding builds each node through its type rule, and so verifies it."""

from __future__ import annotations

import numbers
import os
import types
import typing
from collections.abc import Sequence
from typing import Any

import numpy as np

import staticflow._engine.graph as g
from staticflow._engine.formats import plan_pb2 as pb
from staticflow._engine.formats.plans.types import (
    checked,
    decode_dtype,
    decode_type,
    encode_type,
    numbered,
)
from staticflow._engine.formats.plans.vocabulary import attributes_of, primitives, takes
from staticflow._engine.graph import Array, Graph, Origin, Site, Value

_PLAIN_FIELDS = {
    bool: {"flag"},
    int: {"integer"},
    float: {"real", "integer", "flag"},
    str: {"text"},
    bytes: {"raw"},
}


def _attribute_values(primitive: g.Primitive) -> tuple[object, ...]:
    return tuple(getattr(primitive, name) for name in attributes_of(type(primitive)))


class GraphEncoder:
    """Gathers the origins and the tensors that the graphs refer to by number."""

    def __init__(self) -> None:
        self.tensors: list[Array] = []
        self._tensor_numbers: dict[int, int] = {}
        self._origins: dict[tuple[Origin, Site], int] = {}

    @property
    def origins(self) -> list[pb.Origin]:
        return [
            pb.Origin(
                op=op, source=os.path.basename(source), position=at, stage=stage, phase=phase.name
            )
            for (op, source), (at, stage, phase) in self._origins
        ]

    def tensor(self, array: Array) -> int:
        if id(array) not in self._tensor_numbers:
            self._tensor_numbers[id(array)] = len(self.tensors)
            self.tensors.append(array)
        return self._tensor_numbers[id(array)]

    def graph(self, graph: Graph) -> pb.Graph:
        number = {value: i for i, value in enumerate((*graph.inputs, *graph.nodes))}
        return pb.Graph(
            inputs=[encode_type(x.type) for x in graph.inputs],
            nodes=[self._node(node, [number[x] for x in node.operands]) for node in graph.nodes],
            outputs=[number[x] for x in graph.outputs],
        )

    def _node(self, node: Value, operands: list[int]) -> pb.Node:
        kind = type(node.primitive)
        if primitives().get(kind.__name__) is not kind:
            raise ValueError(
                f"{node.origin} calls a Python function, and a plan holds no code; "
                "write it with ops instead, for example as a custom op"
            )
        return pb.Node(
            primitive=kind.__name__,
            attributes=map(self._attribute, _attribute_values(node.primitive)),
            operands=operands,
            origin=self._origins.setdefault((node.origin, node.site), len(self._origins)),
        )

    def _attribute(self, value: object) -> pb.Attribute:
        match value:
            case None:
                return pb.Attribute()
            case bool() | np.bool_():
                return pb.Attribute(flag=bool(value))
            case numbers.Integral():
                return pb.Attribute(integer=int(value))
            case numbers.Real():
                return pb.Attribute(real=float(value))
            case str():
                return pb.Attribute(text=value)
            case bytes():
                return pb.Attribute(raw=value)
            case np.dtype():
                return pb.Attribute(dtype=value.name)
            case np.ndarray():
                return pb.Attribute(tensor=self.tensor(value))
            case Graph():
                return pb.Attribute(graph=self.graph(value))
            case g.Primitive():
                return self._attribute(_attribute_values(value))
        assert isinstance(value, tuple), value
        return pb.Attribute(items=pb.Attribute.Items(items=map(self._attribute, value)))


class GraphDecoder:
    def __init__(self, origins: Sequence[pb.Origin], tensors: Sequence[Array]) -> None:
        self._origins = [
            g.Provenance(Origin(x.op, x.source), Site(x.position, x.stage, g.Phase(x.phase)))
            for x in origins
        ]
        self._tensors = tensors

    def graph(self, message: pb.Graph, inputs: Sequence[Value] | None = None) -> Graph:
        """Return the graph on `inputs`, or on placeholders of its own."""
        declared = [decode_type(type) for type in message.inputs]
        inputs = list(map(g.placeholder, declared)) if inputs is None else inputs
        if [x.type for x in inputs] != declared:
            raise ValueError("the inputs of a graph do not have the types of their sources")
        values = list(inputs)
        for node in message.nodes:
            try:
                values.append(self._node(node, values))
            except (ValueError, TypeError, LookupError, ArithmeticError) as error:
                raise ValueError(f"value {len(values)}, {node.primitive!r}: {error}") from None
        outputs = tuple(numbered(values, number, "value") for number in message.outputs)
        return g.verify(Graph(tuple(inputs), outputs))

    def _node(self, message: pb.Node, values: Sequence[Value]) -> Value:
        kind = primitives().get(message.primitive)
        if kind is None:
            raise ValueError("this staticflow has no such primitive; a newer one may")
        operands = [numbered(values, number, "value") for number in message.operands]
        if not takes(kind, len(operands)):
            raise ValueError(f"it cannot take {len(operands)} operands")
        # An older file lacks the attributes that have been added since, which have defaults.
        hints = [*attributes_of(kind).values()][: len(message.attributes)]
        primitive = kind(*self._attributes(message.attributes, hints))
        with g.originating(numbered(self._origins, message.origin, "origin")):
            node = primitive(*operands)
        checked(node.type)
        return node

    def _attributes(self, messages: Sequence[pb.Attribute], hints: Sequence[Any]) -> list[Any]:
        if len(messages) != len(hints):
            raise ValueError(f"{len(hints)} attributes are needed, not {len(messages)}")
        return list(map(self._attribute, messages, hints))

    def _attribute(self, message: pb.Attribute, hint: Any) -> Any:
        field, kind = message.WhichOneof("value"), typing.get_origin(hint) or hint
        arguments = typing.get_args(hint)
        if kind in (types.UnionType, typing.Union):  # Only `X | None` is in use.
            return None if field is None else self._attribute(message, arguments[0])
        if kind is typing.Literal:  # It may name a function to call.
            if message.text not in arguments:
                raise ValueError(f"{message.text!r} is not one of {arguments}")
            return message.text
        if field in _PLAIN_FIELDS.get(kind, ()):
            return getattr(message, str(field))
        if (field, kind) == ("dtype", np.dtype):
            return decode_dtype(message.dtype)
        if (field, kind) == ("tensor", np.ndarray):
            return numbered(self._tensors, message.tensor, "tensor")
        if (field, kind) == ("graph", Graph):
            return self.graph(message.graph)
        items = message.items.items
        if (field, kind) == ("items", tuple):
            hints = arguments[:1] * len(items) if ... in arguments else arguments
            return tuple(self._attributes(items, hints))
        if field == "items" and issubclass(kind, tuple | g.Primitive):
            return kind(*self._attributes(items, [*attributes_of(kind).values()]))
        raise ValueError(f"an attribute of type {kind.__name__} is stored as {field}")
