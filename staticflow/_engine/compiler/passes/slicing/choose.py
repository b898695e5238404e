"""Chooses the nodes that run in slices: marked matmuls, or a micro-batch, and their neighbours.

A kernel works in blocks anyway, so slicing one product alone would save nothing. What saves memory
is that a large tensor is made, used and dropped a slice at a time.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Mapping

import staticflow._engine.graph as g
from staticflow._engine.compiler.dataflow import Dataflow
from staticflow._engine.compiler.passes.slicing.apply import in_slices
from staticflow._engine.compiler.request import Request
from staticflow._engine.graph import Phase, Value
from staticflow._engine.graph.seams import Seam, seam_along, seams_of
from staticflow._engine.ops.registry import traits_of
from staticflow._engine.plan.slots import SlotKind
from staticflow._engine.program import Operator
from staticflow._engine.program.operator import desc_of, with_nested
from staticflow._engine.program.variable import type_of
from staticflow._engine.strategy.limits import MAX_SLICES, past_the_limit

_LETTERS = {"input_channels": "m", "reducing_dim": "k", "output_channels": "n"}
MODES = (*_LETTERS, "none")
_MAX_RANK = 3


def slice_nodes(flow: Dataflow, request: Request) -> Dataflow:
    ops, settings = request.ops, request.settings
    marked = {i: op for i, op in enumerate(ops) if settings.serializes_matmuls and _is_marked(op)}
    if not marked and settings.batch_slices == 1:
        return flow
    flow = flow.rewritten(_simple)
    for factor in sorted({op.attr("serialize_factor") for op in marked.values()}):
        chosen = {i: op for i, op in marked.items() if op.attr("serialize_factor") == factor}
        flow = _slice_matmuls(flow, chosen, factor)
    return _slice_batch(flow, settings.batch_slices) if settings.batch_slices > 1 else flow


def _is_marked(owner: Operator) -> bool:
    for op in with_nested(owner):
        mode, factor = _mode(op), desc_of(op).attrs.get("serialize_factor", 1)
        where = f"{op.type} ({desc_of(op).source})"
        if mode not in MODES:
            raise ValueError(f"{where}: serialize_mode must be one of {MODES}, not {mode!r}")
        if mode == "none" or factor == 1:
            continue
        if not isinstance(factor, int) or factor < 1:
            raise ValueError(f"{where}: serialize_factor must be at least 1, not {factor!r}")
        if factor > MAX_SLICES:
            raise ValueError(f"{where}: {past_the_limit('serialize_factor', factor, MAX_SLICES)}")
        if g.Trait.MATMUL not in traits_of(op.type):
            raise ValueError(f"{where}: only matmuls take a serialize_factor")
        if op is not owner:
            raise NotImplementedError(f"{where}: a matmul in a sub-block cannot be serialized")
        return True
    return False


def _mode(op: Operator) -> str:
    return str(desc_of(op).attrs.get("serialize_mode", "output_channels"))


def _simple(node: Value) -> Value:
    """Expand a composite, since only simple primitives can be sliced. Autodiff is done by now."""
    if not isinstance(node.primitive, g.Composite):
        return node
    expansion = g.Graph(node.operands, (node.primitive.expand(*node.operands),))
    return g.rewrite(expansion, _simple).outputs[0]


def _slice_matmuls(flow: Dataflow, ops: Mapping[int, Operator], factor: int) -> Dataflow:
    seams: dict[Value, Seam] = {}
    rounding: dict[Value, g.DType] = {}
    large: dict[Value, int] = {}
    letters: dict[Operator, str] = {}
    for node in flow.graph.nodes:
        op = ops.get(node.site.position)
        if op and isinstance(node.primitive, g.Contract) and node.site.phase is not Phase.UPDATE:
            letter = letters[op] = letters.get(op) or _letter(node, op, factor)
            seam = seams[node] = seam_along(node.primitive, letter)
            cut = zip((node, *node.operands), (seam.result, *seam.operands), strict=True)
            large[node] = max(x.type.size for x, axis in cut if axis is not None)
            if not desc_of(op).attrs.get("serialize_keep_precision", True):
                rounding[node] = type_of(op.block.var(op.output_arg_names[0])).dtype
    return in_slices(flow, _spread(flow, seams, large, factor), factor, rounding)


def _letter(node: Value, op: Operator, factor: int) -> str:
    """Return the letter to slice along, in the op's product and in those of its gradients."""
    product, letter = node.primitive, _LETTERS[_mode(op)]
    assert isinstance(product, g.Contract)
    possible = list(seams_of(node, factor))
    shapes = " and ".join(str(list(x.shape)) for x in node.operands)
    if max(x.ndim for x in node.operands) > _MAX_RANK:
        raise ValueError(f"{node.origin}: cannot serialize shapes {shapes}, of rank above 3")
    if seam_along(product, letter) not in possible:
        raise ValueError(
            f"{node.origin}: serialize_factor {factor} does not divide the {_mode(op)} of a "
            f"product of shapes {shapes}"
        )
    # Slices of the outermost rows stay slices when a loss flattens the rows.
    outermost = product.left[0]
    is_row = letter == "m" and outermost not in product.right
    return outermost if is_row and seam_along(product, outermost) in possible else letter


def _slice_batch(flow: Dataflow, factor: int) -> Dataflow:
    feeds = {x: slot for x, slot in flow.reads.items() if slot.kind is SlotKind.FEED and x.ndim}
    batched = {x: Seam(0, ()) for x in feeds if x.shape[0] % factor == 0}
    if not batched:
        sizes = ", ".join(f"'{slot.name}' has {x.shape[0]}" for x, slot in feeds.items())
        raise ValueError(
            f"batch_serialization_settings.factor is {factor}, which divides the rows of no "
            f"input: {sizes or 'there is none'}"
        )
    seams = _spread(flow, batched, dict.fromkeys(batched, 0), factor)
    return in_slices(flow, {x: seam for x, seam in seams.items() if x.operands}, factor, {})


def _spread(
    flow: Dataflow, seeds: Mapping[Value, Seam], large: Mapping[Value, int], factor: int
) -> dict[Value, Seam]:
    """Carry each cut on to the neighbours, as far as the tensors are as `large` as its seed's."""
    readers: dict[Value, list[Value]] = defaultdict(list)
    for node in flow.graph.nodes:
        for x in node.operands:
            readers[x].append(node)
    seams, pending = dict(seeds), deque(large.items())

    def offer(node: Value, shared: Value, axis: int, threshold: int) -> None:
        if node in seams or node.site.phase is Phase.UPDATE or not node.operands:
            return
        for seam in seams_of(node, factor):
            pairs = zip((node, *node.operands), (seam.result, *seam.operands), strict=True)
            if (shared, axis) in pairs:
                seams[node] = seam
                pending.append((node, threshold))
                return

    while pending:
        node, threshold = pending.popleft()
        result, operands = seams[node]
        for reader in readers[node] if result is not None else ():
            if node.type.size >= threshold or not isinstance(reader.primitive, g.Contract):
                offer(reader, node, result or 0, threshold)
        for x, axis in zip(node.operands, operands, strict=True):
            is_cast = isinstance(x.primitive, g.Cast | g.StochasticCast)
            if axis is not None and (x.type.size >= threshold or is_cast):
                offer(x, x, axis, threshold)
    return seams
