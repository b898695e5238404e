"""Reverse-mode differentiation. Gradients are ordinary values, so it applies to them in turn."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from staticflow._engine.graph.bundle import Bundle, Result
from staticflow._engine.graph.core import Earlier, Value, ancestors
from staticflow._engine.graph.provenance import Phase, originating


def gradients(
    targets: Sequence[Value],
    seeds: Sequence[Value],
    sources: Sequence[Value],
    constants: Collection[Value] = (),
    ends: Collection[Value] = (),
) -> list[Value | None]:
    """Return the gradient of sum(target * seed) for each source, or None if it has no influence.

    Nothing flows into `constants`, nor on from `ends`.
    """
    nodes = ancestors(targets, stop=Earlier(min((x.serial for x in sources), default=0)))
    varying = set(sources).difference(constants)
    for node in nodes:
        has_gradient = node.type.is_float or isinstance(node.primitive, Bundle)
        if has_gradient and node not in constants and not varying.isdisjoint(node.operands):
            varying.add(node)

    totals: dict[Value, Value] = {}
    by_result: dict[Value, dict[int, Value]] = {}

    def contribute(value: Value, grad: Value | None) -> None:
        if grad is not None and value in varying:
            totals[value] = totals[value] + grad if value in totals else grad

    for target, seed in zip(targets, seeds, strict=True):
        contribute(target, seed)
    for node in reversed(nodes):
        if (node not in totals and node not in by_result) or varying.isdisjoint(node.operands):
            continue
        if node in ends:
            continue
        primitive = node.primitive
        with originating(node.provenance.at(Phase.BACKWARD)):
            if isinstance(primitive, Result):
                given, i = by_result.setdefault(node.operands[0], {}), primitive.index
                given[i] = given[i] + totals[node] if i in given else totals[node]
                continue
            if isinstance(primitive, Bundle):
                grads = primitive.pull_back(by_result[node], node)
            else:
                grads = primitive.vjp(totals[node], node, *node.operands)
            for operand, grad in zip(node.operands, grads, strict=True):
                contribute(operand, grad)
    return [totals.get(source) for source in sources]
