"""The oracle: evaluates a graph by each primitive's NumPy meaning."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from staticflow._engine.graph.core import Array, Graph, Rearrangement, Value, placeholder
from staticflow._engine.graph.provenance import Origin
from staticflow._engine.graph.types import BUNDLE, FLOAT32, TensorType, is_half


def blame(error: Exception, origin: Origin) -> Exception:
    """Return `error`, naming the op and the user's line."""
    return reworded(error, before=f"{origin}: ")


def reworded(error: Exception, before: str = "", after: str = "") -> Exception:
    """Extend the message in place, since a user's own exception may take any arguments."""
    if len(error.args) <= 1 and all(isinstance(x, str) for x in error.args):
        error.args = (f"{before}{''.join(error.args)}{after}",)
    return error


def _meaning(node: Value, operands: Sequence[Array]) -> Any:
    if node.type is BUNDLE or isinstance(node.primitive, Rearrangement):
        return node.primitive.reference(*operands)
    pairs = zip(operands, node.operands, strict=True)
    result = node.primitive.reference(
        *[a.astype(FLOAT32) if is_half(x.dtype) else a for a, x in pairs]
    )
    return np.asarray(result, node.dtype) if is_half(node.dtype) else result


def evaluate_function(function: Callable[..., Sequence[Value]], *arrays: Array) -> list[Array]:
    """Give a primitive the meaning of a function of simpler ones."""
    inputs = tuple(placeholder(TensorType(x.shape, x.dtype)) for x in arrays)
    return evaluate(Graph(inputs, tuple(function(*inputs))), arrays)


def evaluate(graph: Graph, inputs: Sequence[Array]) -> list[Array]:
    """Return the outputs. They may share memory with the inputs and with each other."""
    arrays = dict(zip(graph.inputs, inputs, strict=True))
    last_reader = {x: node for node in graph.nodes for x in node.operands}
    for output in graph.outputs:
        last_reader.pop(output, None)
    with np.errstate(all="ignore"):
        for node in graph.nodes:
            try:
                result = _meaning(node, [arrays[x] for x in node.operands])
            except Exception as error:
                if node.may_fail and not node.primitive.subgraphs:
                    blame(error, node.origin)
                raise
            arrays[node] = result if node.type is BUNDLE else np.asarray(result)
            for operand in node.operands:
                if last_reader.get(operand) is node:
                    arrays.pop(operand, None)
    return [arrays[output] for output in graph.outputs]
