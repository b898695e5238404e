"""The facts about a plan that `inspect` reports, as plain data. No kernel is compiled for them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from staticflow._engine.backends.cpu.backend import CPU
from staticflow._engine.backends.cpu.kernels.cost import graph_flops
from staticflow._engine.formats.plans.manifest import Contents
from staticflow._engine.graph import Graph, Origin, TensorType
from staticflow._engine.plan.estimate import Estimate
from staticflow._engine.plan.plan import Task
from staticflow._engine.plan.simulator import diagram, idle_share
from staticflow._engine.plan.slots import Slot, SlotKind
from staticflow._engine.strategy.data import options_of

Summary = dict[str, Any]


def described(types: Mapping[str, TensorType]) -> list[Summary]:
    return [
        {"name": name, "dtype": type.dtype.name, "shape": list(map(int, type.shape))}
        for name, type in types.items()
    ]


def counted(op_types: Iterable[str]) -> dict[str, int]:
    return dict(Counter(op_types).most_common())


def summarize(contents: Contents) -> Summary:
    plan = contents.plan
    results = {slot.name: slot.type for slot in plan.slots(SlotKind.FETCH, SlotKind.LATE_FETCH)}
    origins = {x for task in plan.tasks for x in _origins(task.graph)}
    flops = {task: graph_flops(task.graph) for task in plan.tasks}
    estimate = CPU.estimate(plan)
    stages = sorted({(task.stage, task.ipu) for task in plan.tasks})
    return {
        "inputs": described(contents.feeds),
        "outputs": described({name: results[name] for name in contents.fetches}),
        "micro_batches_per_run": plan.updates * plan.micro_batches * plan.replicas,
        "strategy": options_of(contents.strategy),
        "parameters": sum(contents.state[name].size for name in contents.parameters),
        "ops": counted(origin.op for _, origin in sorted(origins) if origin.op),
        "host_calls": [
            {"op": x.origin.op, "source": x.origin.source, "stage": x.site.stage}
            for x in plan.host_calls
        ],
        "stages": [_stage(contents, *place, flops, estimate) for place in stages],
        "schedule": diagram(plan),
        "bubble": idle_share(plan, flops),
    }


def _origins(graph: Graph) -> Iterator[tuple[int, Origin]]:
    for node in graph.nodes:
        yield node.site.position, node.origin
        for subgraph in node.primitive.subgraphs:
            yield from _origins(subgraph)


def _stage(
    contents: Contents, stage: int, ipu: int, flops: Mapping[Task, int], estimate: Estimate
) -> Summary:
    plan = contents.plan
    tasks = [task for task in plan.tasks if (task.stage, task.ipu) == (stage, ipu)]
    passes = [task for task in tasks if not task.work.is_per_update]
    state = _state_of(tasks)
    return {
        "stage": stage,
        "ipu": plan.ipu_numbers[ipu],
        "parameters": sum(x.type.size for x in _state_of(passes) if x.name in contents.parameters),
        "flops": sum(flops[task] for task in passes),
        "peak_bytes": estimate.working_bytes(tasks) + sum(slot.type.nbytes for slot in state),
    }


def _state_of(tasks: Iterable[Task]) -> set[Slot]:
    places = [x for task in tasks for x in (*task.sources, *task.destinations)]
    return {x for x in places if isinstance(x, Slot) and x.kind is SlotKind.STATE}
