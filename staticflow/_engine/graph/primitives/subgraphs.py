"""What loops and branches share: graphs that read nothing but their own inputs."""

from __future__ import annotations

from collections.abc import Callable, Collection, Container, Iterable, Sequence
from dataclasses import fields, replace

from staticflow._engine.graph.bundle import Bundle, Result
from staticflow._engine.graph.core import Graph, Placeholder, Value, ancestors, placeholder, rewrite
from staticflow._engine.graph.primitives.bundles import prune
from staticflow._engine.graph.provenance import Provenance
from staticflow._engine.graph.types import TensorType


class ControlFlow(Bundle):
    """Runs subgraphs. It may be interrupted, so it never runs after an update's commit."""

    def may_fail(self, *operands: TensorType) -> bool:
        return True


def inline(
    graph: Graph, operands: Sequence[Value], provenance: Provenance | None = None
) -> list[Value]:
    """Return the outputs of a copy of `graph` that reads `operands`."""
    new = dict(zip(graph.inputs, operands, strict=True))
    for node in graph.nodes:
        new[node] = node.rebuilt([new[x] for x in node.operands], provenance)
    return [new[output] for output in graph.outputs]


def closed(inputs: Sequence[Value], outputs: Sequence[Value]) -> Graph:
    """Copy what lies between `inputs` and `outputs` onto placeholders of its own."""
    fresh = [placeholder(x.type) for x in inputs]
    return Graph(tuple(fresh), tuple(inline(Graph(tuple(inputs), tuple(outputs)), fresh)))


def captures_of(
    outputs: Sequence[Value], parameters: Collection[Value], outside: Container[Value]
) -> list[Value]:
    """Return the tensors that `outputs` take from `outside`."""
    captures: dict[Value, None] = {}
    seen, pending = set(parameters), list(outputs)
    while pending:
        if (x := pending.pop()) not in seen:
            seen.add(x)
            maker = x.operands[0] if isinstance(x.primitive, Result) else x
            if maker in outside or isinstance(x.primitive, Placeholder):
                captures[x] = None
            else:
                pending += x.operands
    return list(captures)


def inputs_read(graph: Graph) -> set[int]:
    read = {x for node in graph.nodes for x in node.operands}.union(graph.outputs)
    return {i for i, x in enumerate(graph.inputs) if x in read}


def with_outputs(graph: Graph, kept: Iterable[int]) -> Graph:
    return prune(Graph(graph.inputs, tuple(graph.outputs[i] for i in kept)))


def with_inputs(graph: Graph, kept: Iterable[int]) -> Graph:
    return Graph(tuple(graph.inputs[i] for i in kept), graph.outputs)


def feeding(body: Graph, carries: int, wanted: Collection[int]) -> list[int]:
    """Return the `wanted` outputs of a loop's body, and the carries that ever flow into them."""
    results = set(wanted)
    while more := {i for i in inputs_read(with_outputs(body, results)) if i < carries} - results:
        results |= more
    return sorted(results)


def restricted_body(
    body: Graph, carries: int, wanted: Collection[int]
) -> tuple[Graph, list[int], list[int]]:
    """Return a loop's body for the `wanted` outputs, and the inputs and outputs that it kept."""
    outputs = feeding(body, carries, wanted)
    body = with_outputs(body, outputs)
    inputs = sorted(inputs_read(body).union(i for i in outputs if i < carries))
    return with_inputs(body, inputs), inputs, outputs


def carries_with_gradients(body: Graph, carries: int, seeded: Collection[int]) -> list[int]:
    """Return the carries that gradients reach, sooner or later, from the `seeded` outputs."""
    reached = set(seeded)
    while True:
        influences = set(ancestors(body.outputs[i] for i in reached))
        floats = {i for i, x in enumerate(body.inputs[:carries]) if x.type.is_float}
        more = {i for i in floats if body.inputs[i] in influences} - reached
        if not more:
            return sorted(i for i in reached if i < carries)
        reached |= more


def with_subgraphs_rewritten(node: Value, rule: Callable[[Value], Value]) -> Value:
    parts = {x.name: getattr(node.primitive, x.name) for x in fields(node.primitive)}
    bodies = {name: rewrite(x, rule) for name, x in parts.items() if isinstance(x, Graph)}
    return replace(node.primitive, **bodies)(*node.operands)
