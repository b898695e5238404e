"""The table of rules, each of which appends the ops for one kind of node."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import onnx

from staticflow._engine.program import Variable

Function = TypeVar("Function", bound=Callable[..., Any])
Item = Variable | list[Variable]
"""A tensor, or a sequence of tensors whose length is fixed."""

GRAPHCORE = "ai.graphcore"
DIALECT = "PopART's dialect"
"""The domain of the rules that replace the standard's in the nodes of PopART's builder."""
NEWEST_OPSET = 29
"""The rules know nothing of what a later opset changes."""


class Node(NamedTuple):
    """What a rule may want to know beside its inputs and attributes."""

    version: int
    """The opset that last changed the op."""
    outputs: int
    training: bool
    strides_groups: bool = False
    """Whether the strategy will put channel c of a group norm in group c mod G."""


class Subgraph(NamedTuple):
    """An attribute that holds a graph."""

    proto: onnx.GraphProto
    call: Callable[[Sequence[Item]], list[Any]]
    """Appends the graph's ops, and returns its outputs."""


class Rule(NamedTuple):
    function: Callable[..., Any]
    signature: inspect.Signature
    shortcut: Callable[..., Variable | None] | None = None

    def apply(self, node: Node, inputs: Sequence[Item | None], attrs: Mapping[str, Any]) -> Any:
        parameters = self.signature.parameters
        takes_any = any(x.kind is x.VAR_KEYWORD for x in parameters.values())
        if not takes_any and (unknown := sorted(attrs.keys() - parameters.keys())):
            raise NotImplementedError(f"the attribute '{unknown[0]}' is not supported")
        keywords = {**attrs, "node": node} if "node" in parameters else attrs
        bound = self.signature.bind(*inputs, **keywords)
        for name, given in bound.arguments.items():
            if given is None and parameters[name].default is inspect.Parameter.empty:
                raise ValueError(f"the input '{name}' is missing")
        result = self.shortcut(*inputs, **keywords) if self.shortcut else None
        return self.function(*inputs, **keywords) if result is None else result


RULES: dict[tuple[str, str], Rule] = {}
"""By domain and op type."""


def rule(*op_types: str, domain: str = "") -> Callable[[Function], Function]:
    """Translate these ops by the decorated function.

    Inputs are passed by position, with None for an omitted one, and attributes by keyword. So one
    parameter serves for an attribute that became an input. A parameter `node` gets the `Node`.
    """

    def register(function: Function) -> Function:
        for op_type in op_types:
            assert (domain, op_type) not in RULES, f"{op_type} has two rules"
            RULES[domain, op_type] = Rule(function, inspect.signature(function))
        return function

    return register


def shortcut(op_type: str) -> Callable[[Function], Function]:
    """Try the decorated function before the op's rule, which follows if it returns None."""

    def register(function: Function) -> Function:
        RULES["", op_type] = RULES["", op_type]._replace(shortcut=function)
        return function

    return register
