"""A number that tells Plans apart, whichever process made them, and from whichever folder."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator

import staticflow._engine.graph as g
from staticflow._engine.plan.plan import Plan, Run
from staticflow._engine.plan.slots import Slot


def fingerprint(plan: Plan, *more: object) -> int:
    digest = hashlib.blake2b(digest_size=7)
    for part in (*more, *_parts(plan)):
        digest.update(part if isinstance(part, bytes) else repr(part).encode())
    return int.from_bytes(digest.digest(), "little")


def _parts(plan: Plan) -> Iterator[object]:
    numbers = {task: number for number, task in enumerate(plan.tasks)}
    yield plan.updates, plan.micro_batches, plan.replicas, plan.pipeline
    for actions in plan.actions:
        yield [numbers[x.task] for x in actions if isinstance(x, Run)]
    for task in plan.tasks:
        places = *task.sources, *task.destinations
        yield task.work, [x if x is None or isinstance(x, Slot) else numbers[x] for x in places]
        yield from _graph_parts(task.graph)


def _graph_parts(graph: g.Graph) -> Iterator[object]:
    numbers = {value: number for number, value in enumerate((*graph.inputs, *graph.nodes))}
    for node in graph.nodes:
        primitive = node.primitive
        yield node.type, [numbers[x] for x in node.operands]
        if isinstance(primitive, g.Constant):
            yield primitive.array.tobytes()
        elif isinstance(primitive, g.HostFunction):  # Its text may hold an address.
            yield type(primitive).__name__
        else:
            yield str(primitive)
        for subgraph in primitive.subgraphs:
            yield from _graph_parts(subgraph)
    yield [numbers[x] for x in graph.outputs]
