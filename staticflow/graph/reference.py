"""The oracle: evaluates a graph by each primitive's NumPy meaning."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from staticflow.graph.core import Array, Graph, Origin


def blame(error: Exception, origin: Origin) -> Exception:
    """Return `error` again, naming the op and the user's line."""
    return type(error)(f"{origin}: {error}")


def evaluate(graph: Graph, inputs: Sequence[Array]) -> list[Array]:
    """Return the outputs. They may share memory with the inputs and with each other."""
    arrays = dict(zip(graph.inputs, inputs, strict=True))
    last_reader = {x: node for node in graph.nodes for x in node.operands}
    for output in graph.outputs:
        last_reader.pop(output, None)
    with np.errstate(all="ignore"):
        for node in graph.nodes:
            try:
                result = node.primitive.reference(*[arrays[x] for x in node.operands])
            except (IndexError, ZeroDivisionError) as error:
                if not node.may_fail:
                    raise
                raise blame(error, node.origin) from None
            arrays[node] = np.asarray(result)
            for operand in node.operands:
                if last_reader.get(operand) is node:
                    arrays.pop(operand, None)
    return [arrays[output] for output in graph.outputs]
