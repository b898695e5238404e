"""The facts about a plan that `inspect` reports, as plain data. No kernel is compiled for them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from staticflow._engine.backends.cpu.backend import CPU
from staticflow._engine.backends.cpu.kernels.cost import graph_flops
from staticflow._engine.formats.plans.files import planned_contents
from staticflow._engine.formats.plans.manifest import Contents
from staticflow._engine.formats.plans.open_state import state_read_by
from staticflow._engine.graph import Graph, Origin, TensorType
from staticflow._engine.plan.estimate import Estimate
from staticflow._engine.plan.plan import Task
from staticflow._engine.plan.simulator import diagram, idle_share
from staticflow._engine.plan.slots import Slot, SlotKind
from staticflow._engine.program.operator import with_nested
from staticflow._engine.program.variable import type_of
from staticflow._engine.runtime.ipu_program import IpuProgram, compilation_of
from staticflow._engine.strategy.data import options_of

Summary = dict[str, Any]


def described(types: Mapping[str, TensorType]) -> list[Summary]:
    return [
        {"name": name, "dtype": type.dtype.name, "shape": list(map(int, type.shape))}
        for name, type in types.items()
    ]


def counted(op_types: Iterable[str]) -> dict[str, int]:
    return dict(Counter(op_types).most_common())


def has_one_plan(compiled: IpuProgram) -> bool:
    """Whether the number of rows decides it. If so, it has now been made for a first run."""
    compilation = compilation_of(compiled)
    return compilation.can_plan_unfed and not compilation.executable.plan.is_probe


def summarize(compiled: IpuProgram) -> Summary:
    """An open batch is costed for `micro_batch_size` rows. Other open sizes leave no costs."""
    compilation = compilation_of(compiled)
    costs = {}
    if has_one_plan(compiled):
        costs = summarize_plan(planned_contents(compiled, compilation.scope))
    if compilation.is_fixed or not compilation.source:
        return costs
    request = compilation.source.request
    variables = request.block.vars
    weights = [variables[name] for name in state_read_by(request) if variables[name].is_parameter]
    summary = {
        "inputs": described(compilation.types),
        "outputs": described({name: type_of(variables[name]) for name in compilation.fetches}),
        "micro_batches_per_run": compilation.count,
        "strategy": options_of(compilation.strategy),
        "parameters": sum(type_of(x).size for x in weights),
        "ops": counted(x.type for op in request.ops for x in with_nested(op)),
    }
    rows = {"costed_rows": compilation.strategy.get_option("micro_batch_size")} if costs else {}
    return costs | summary | rows


def summarize_plan(contents: Contents) -> Summary:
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
