"""A compiled program and its state as a Plan message, and back."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import staticflow._engine.graph as g
from staticflow._engine.formats import plan_pb2 as pb
from staticflow._engine.formats.plans.graphs import GraphDecoder, GraphEncoder
from staticflow._engine.formats.plans.types import decode_dtype, decode_type, encode_type, numbered
from staticflow._engine.graph import Array, TensorType
from staticflow._engine.plan.checks import verify_plan
from staticflow._engine.plan.plan import AllReduce, Plan, Run, Task, Work
from staticflow._engine.plan.schedule import schedule
from staticflow._engine.plan.slots import Slot, SlotKind
from staticflow._engine.plan.timetable import Timetable
from staticflow._engine.strategy.data import options_of, strategy_from
from staticflow._engine.strategy.ipu_strategy import IpuStrategy
from staticflow._engine.strategy.settings import Settings

_MOST_LISTED = 64
"""Format 1 lists every run, which is worth its older readers for so many micro-batches."""


class Contents(NamedTuple):
    """All that a file of fixed sizes holds."""

    plan: Plan
    strategy: IpuStrategy
    feeds: Mapping[str, TensorType]
    """For one micro-batch. The plan may not read them all."""
    fetches: Sequence[str]
    state: Mapping[str, Array]
    parameters: Collection[str]
    random_key: int


def encode(contents: Contents) -> tuple[pb.Plan, list[Array]]:
    plan, encoder = contents.plan, GraphEncoder()
    read = {slot.name: slot for slot in plan.slots(SlotKind.FEED)}
    written = {slot.name: slot for slot in plan.slots(SlotKind.FETCH, SlotKind.LATE_FETCH)}
    signature = [read.get(x) or Slot(SlotKind.FEED, x, type) for x, type in contents.feeds.items()]
    signature += [written[name] for name in contents.fetches]
    slots = {x: i for i, x in enumerate(dict.fromkeys([*signature, *plan.slots(*SlotKind)]))}
    tasks = {task: i for i, task in enumerate(plan.tasks)}

    def slot_message(slot: Slot) -> pb.Slot:
        message = pb.Slot(kind=slot.kind.name, name=slot.name, type=encode_type(slot.type))
        message.declared_dtype = slot.declared.name if slot.declared else ""
        if slot.kind is SlotKind.STATE and slot.name in contents.state:
            message.tensor = encoder.tensor(contents.state[slot.name])
            message.is_parameter = slot.name in contents.parameters
        return message

    def source_message(value: g.Value, source: Slot | Task) -> pb.Task.Source:
        if isinstance(source, Slot):
            return pb.Task.Source(slot=slots[source])
        return pb.Task.Source(task=tasks[source], output=source.kept[value])

    def task_message(task: Task) -> pb.Task:
        return pb.Task(
            work=task.work.name,
            stage=task.stage,
            ipu=task.ipu,
            graph=encoder.graph(task.graph),
            sources=map(source_message, task.graph.inputs, task.sources),
            destinations=[
                pb.Task.Destination(slot=slots[x] if x else None) for x in task.destinations
            ],
        )

    message = pb.Plan(
        strategy=encode_strategy(contents.strategy),
        slots=map(slot_message, slots),
        tasks=map(task_message, tasks),
        random_key=contents.random_key,
    )
    for number, actions in zip(plan.ipu_numbers, plan.actions, strict=True):
        ipu = message.ipus.add(number=number)
        for action in actions:
            if isinstance(action, AllReduce):
                ipu.all_reduces.add(slots=[slots[slot] for slot in action.slots])
        if plan.micro_batches <= _MOST_LISTED:
            own = [action.task for action in actions if isinstance(action, Run)]
            for task, micro_batch in Timetable.of(plan).unrolled(own):
                ipu.runs.add(task=tasks[task], micro_batch=micro_batch)
    message.origins.extend(encoder.origins)
    return message, encoder.tensors


def decode(message: pb.Plan, tensors: Sequence[Array]) -> Contents:
    """Raise ValueError unless the contents are safe to generate code from, and to run."""
    strategy = decode_strategy(message.strategy)
    settings = Settings.of(strategy)
    slots = [_slot(x) for x in message.slots]
    decoder = GraphDecoder(message.origins, tensors)
    tasks: list[Task] = []
    for number, task in enumerate(message.tasks):
        try:
            tasks.append(_task(task, slots, tasks, decoder))
        except (ValueError, TypeError) as error:
            raise ValueError(f"task {number}: {error}") from None

    def slots_at(numbers: Iterable[int]) -> tuple[Slot, ...]:
        return tuple(numbered(slots, number, "slot") for number in numbers)

    sums = [[AllReduce(slots_at(x.slots)) for x in ipu.all_reduces] for ipu in message.ipus]
    plan = verify_plan(schedule(tasks, [ipu.number for ipu in message.ipus], settings, sums))

    feeds = {slot.name: slot.type for slot in slots if slot.kind is SlotKind.FEED}
    named = [slot for slot in slots if slot.kind in (SlotKind.FEED, SlotKind.STATE)]
    if len({slot.name for slot in named} - {""}) < len(named):
        raise ValueError("the inputs and the state need distinct names")
    results = set(plan.slots(SlotKind.FETCH, SlotKind.LATE_FETCH))
    fetches = [slot.name for slot in slots if slot in results]
    state = _state(plan, dict(zip(slots, message.slots, strict=True)), tensors)
    parameters = {x.name for x in message.slots if x.is_parameter and x.name in state}
    return Contents(plan, strategy, feeds, fetches, state, parameters, message.random_key)


def encode_strategy(strategy: IpuStrategy) -> str:
    return json.dumps(options_of(strategy), sort_keys=True)


def decode_strategy(text: str) -> IpuStrategy:
    try:
        strategy = strategy_from(json.loads(text))
        Settings.of(strategy)
    except (TypeError, NotImplementedError, RecursionError) as error:
        raise ValueError(f"its strategy cannot be used: {error}") from None
    return strategy


def _slot(message: pb.Slot) -> Slot:
    kind, type = SlotKind[pb.Slot.Kind.Name(message.kind)], decode_type(message.type)
    declared = decode_dtype(message.declared_dtype) if message.declared_dtype else None
    if declared and not (kind is SlotKind.STATE and type.is_float and g.kind_of(declared) == "f"):
        raise ValueError(f"'{message.name}' is {type}, and cannot stand for {declared}")
    return Slot(kind, message.name, type, declared)


def _task(
    message: pb.Task, slots: Sequence[Slot], earlier: Sequence[Task], decoder: GraphDecoder
) -> Task:
    sources: list[Slot | Task] = []
    inputs = []
    for source in message.sources:
        if source.HasField("task"):
            sources.append(producer := numbered(earlier, source.task, "task"))
            inputs.append(numbered(producer.graph.outputs, source.output, "output"))
        else:
            sources.append(slot := numbered(slots, source.slot, "slot"))
            inputs.append(g.placeholder(slot.type, slot.name))
    destinations = tuple(
        numbered(slots, x.slot, "slot") if x.HasField("slot") else None
        for x in message.destinations
    )
    work, graph = Work[pb.Task.Work.Name(message.work)], decoder.graph(message.graph, inputs)
    return Task(work, message.stage, message.ipu, graph, tuple(sources), destinations)


def _state(
    plan: Plan, messages: Mapping[Slot, pb.Slot], tensors: Sequence[Array]
) -> dict[str, Array]:
    state, read = {}, set(plan.read_slots)
    for slot in plan.slots(SlotKind.STATE):
        if messages[slot].HasField("tensor"):
            array = state[slot.name] = numbered(tensors, messages[slot].tensor, "tensor")
            if (array.shape, array.dtype) != slot.type:
                raise ValueError(f"'{slot.name}' is {slot.type}, but its tensor is not")
        elif slot in read:
            raise ValueError(f"'{slot.name}' has no value")
    if len(set(map(id, state.values()))) < len(state):
        raise ValueError("two variables share a tensor")
    return state
