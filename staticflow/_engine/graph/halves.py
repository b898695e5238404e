"""Computing on 16-bit floats: in float32, with one rounding for each result.

That is the meaning of any primitive on such operands. `rounded` extends it to a whole function,
and sees to it that the backward pass needs no float32 tensor of the forward pass.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from staticflow._engine.graph.autodiff import gradients
from staticflow._engine.graph.bundle import Result, results_of
from staticflow._engine.graph.core import Graph, Rearrangement, Value
from staticflow._engine.graph.primitives.bundles import CustomGradient
from staticflow._engine.graph.primitives.elementwise import Cast, Identity, Select, cast
from staticflow._engine.graph.primitives.host import HostFunction
from staticflow._engine.graph.primitives.indexing import SetRows, Take
from staticflow._engine.graph.primitives.movement import Assemble
from staticflow._engine.graph.primitives.reduction import Reduce
from staticflow._engine.graph.provenance import Phase
from staticflow._engine.graph.types import DType, is_half, wide

_MOVES = Rearrangement | Identity | Assemble | Take


class Rounded(CustomGradient):
    """The rounding of results to 16 bits. Its gradient is the true one, so passes may skip it."""


def widened(x: Value) -> Value:
    return cast(x, wide(x.dtype))


def is_widening(x: Value) -> bool:
    return isinstance(x.primitive, Cast) and x.dtype == wide(x.operands[0].dtype)


def narrow_source(x: Value) -> DType:
    """Return the dtype of the elements that `x` holds, as it was before any widening."""
    while not is_half(x.dtype) and (is_widening(x) or isinstance(x.primitive, _MOVES)):
        x = x.operands[0]
    return x.dtype


def only_moves(node: Value) -> bool:
    """Whether a 16-bit node holds elements that had its dtype before, and so rounds nothing."""
    if isinstance(node.primitive, Cast):
        return narrow_source(node.operands[0]) == node.dtype
    return isinstance(node.primitive, _MOVES | Select | SetRows)


def rounded(
    operands: Mapping[Value, Value], results: Sequence[Value], dtypes: Sequence[DType]
) -> list[Value]:
    """Return float `results` in `dtypes`. `operands` maps all they read to its `widened` self."""
    body = Graph(tuple(operands.values()), tuple(results))
    if moved := _moved(body, tuple(operands), dtypes):
        return moved
    kept = [node for node in body.nodes if _is_worth_keeping(node) and node not in results]
    known = (*body.inputs, *kept)

    def pull_back(seeds: list[Value], outputs: list[Value], *given: Value) -> list[Value | None]:
        seeds = list(map(widened, seeds))
        grads = gradients(results, seeds, body.inputs)
        new = dict(zip((*results, *known), map(widened, (*outputs, *given)), strict=True))
        new.update(zip(seeds, seeds, strict=True))
        provenance = outputs[0].provenance.at(Phase.BACKWARD)
        for node in Graph(tuple(new), tuple(filter(None, grads))).nodes:
            new[node] = node.rebuilt([new[x] for x in node.operands], provenance)
        pairs = zip(grads, operands, strict=True)
        return [*[grad and cast(new[grad], x.dtype) for grad, x in pairs], *[None] * len(kept)]

    narrow = map(cast, results, dtypes)
    return results_of(Rounded(len(results), pull_back)(*narrow, *operands, *kept))


def _moved(body: Graph, operands: Sequence[Value], dtypes: Sequence[DType]) -> list[Value] | None:
    """If `body` only moves floats about, let it move the narrow ones, so that views stay views."""
    floats = {x.dtype for x in operands if x.type.is_float}
    if len(floats.union(dtypes)) > 1 or not all(
        isinstance(node.primitive, _MOVES | SetRows)
        for node in body.nodes
        if any(x.type.is_float for x in (node, *node.operands))
    ):
        return None
    new = dict(zip(body.inputs, operands, strict=True))
    for node in body.nodes:
        new[node] = node.primitive(*[new[x] for x in node.operands])
    return [new[x] for x in body.outputs]


def _is_worth_keeping(node: Value) -> bool:
    """Whether the backward pass keeps this float32 value, where it computes others again.

    It keeps statistics, which are small, and the results of Python, which is slow.
    """
    if isinstance(node.primitive, Result):
        return isinstance(node.operands[0].primitive, HostFunction)
    return isinstance(node.primitive, Reduce)
