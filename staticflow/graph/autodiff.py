"""Reverse-mode differentiation. Gradients are ordinary values, so it applies to them in turn."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from staticflow.graph.core import Phase, Value, ancestors, originating


def gradients(
    targets: Sequence[Value],
    seeds: Sequence[Value],
    sources: Sequence[Value],
    constants: Collection[Value] = (),
) -> list[Value | None]:
    """Return the gradient of sum(target * seed) for each source, or None if it has no influence.

    Nothing flows into `constants`.
    """
    nodes = ancestors(targets)
    varying = set(sources).difference(constants)
    for node in nodes:
        if node.type.is_float and node not in constants and not varying.isdisjoint(node.operands):
            varying.add(node)

    totals: dict[Value, Value] = {}

    def contribute(value: Value, grad: Value | None) -> None:
        if grad is not None and value in varying:
            totals[value] = totals[value] + grad if value in totals else grad

    for target, seed in zip(targets, seeds, strict=True):
        contribute(target, seed)
    for node in reversed(nodes):
        if node in totals and not varying.isdisjoint(node.operands):
            with originating(node.origin._replace(phase=Phase.BACKWARD)):
                grads = node.primitive.vjp(totals[node], node, *node.operands)
                for operand, grad in zip(node.operands, grads, strict=True):
                    contribute(operand, grad)
    return [totals.get(source) for source in sources]
