"""Keeps a Python float that changes from call to call from needing a Program for each value.

Dynamo passes such a float as a tensor, and reads it with `item`.
"""

from __future__ import annotations

import operator

import torch
from torch.fx import Graph, Node

from staticflow.frontends.aten import torch_internals

_AMONG_FLOATS = {operator.add, operator.sub, operator.mul, operator.neg}
"""Python's division differs from a tensor's, in that it raises at zero."""
_WITH_TENSORS = _AMONG_FLOATS | {operator.truediv}
_IN_PLACE = {operator.iadd, operator.isub, operator.imul, operator.itruediv}
_WIDE = torch.float32, torch.float64


def with_floats_as_tensors(graph: Graph) -> list[Node]:
    """Have arithmetic read the tensors themselves. Return the `item` calls that are still read."""
    items = [x for x in graph.nodes if x.target == "item" and torch_internals.is_float(x.args[0])]
    twins: dict[Node, Node] = {x: x.args[0] for x in items}
    for node in list(graph.nodes):
        example = node.meta.get("example_value")
        floats = [x for x in node.all_input_nodes if x in twins]
        if not floats:
            continue
        is_wide = isinstance(example, torch.Tensor) and example.dtype in _WIDE
        is_in_place = node.target in _IN_PLACE and node.args[0] not in twins
        with graph.inserting_before(node):
            if is_wide and (node.target in _WITH_TENSORS or is_in_place):
                for x in floats:
                    node.replace_input_with(x, graph.call_method("to", (twins[x], example.dtype)))
            elif isinstance(example, torch.SymFloat) and node.target in _AMONG_FLOATS:
                args = tuple(twins.get(x, x) for x in node.args)
                twins[node] = graph.call_function(node.target, args)
    for node in reversed(twins):
        if not node.users:
            graph.erase_node(node)
    return [x for x in items if x.users]
