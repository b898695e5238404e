"""Lowers a Program's ops, for known feed sizes, to one graph of primitives."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence

import staticflow.graph as g
from staticflow import ops as op_definitions
from staticflow.compiler.dataflow import Dataflow, Kind, Slot
from staticflow.compiler.placement import Placement
from staticflow.compiler.settings import Settings
from staticflow.graph import Origin, Phase, TensorType, Value
from staticflow.program import BACKWARD_OP, Block, Operator, Role

_PHASES = {Role.FORWARD: Phase.FORWARD, Role.BACKWARD: Phase.BACKWARD, Role.OPTIMIZE: Phase.UPDATE}


def lower(
    block: Block,
    ops: Sequence[Operator],
    feeds: Mapping[str, TensorType],
    fetches: Sequence[str],
    placement: Placement,
    settings: Settings,
) -> Dataflow:
    tracer = _Tracer(block, feeds, settings)
    for position, op in enumerate(ops):
        phase = _PHASES[op._role]
        stage = len(placement.ipus) - 1 if phase is Phase.BACKWARD else placement.stages.get(op, 0)
        origin = Origin(op.type, op._source, position, stage, phase)
        try:
            with g.originating(origin), g.answering(_folded):
                tracer.run(op)
        except (ValueError, TypeError) as error:
            fed = ", ".join(f"'{name}' {list(type.shape)}" for name, type in feeds.items())
            raise type(error)(f"{origin}: {error}. The inputs have shapes {fed}") from error
    return tracer.finish(fetches).pruned()


def _folded(x: Value) -> g.Array:
    graph = g.Graph((), (x,))
    if any(isinstance(node.primitive, g.Placeholder) for node in graph.nodes):
        raise NotImplementedError("a size that depends on data is not supported yet")
    return g.evaluate(graph, [])[0]


class _Tracer:
    """Runs ops on symbolic values. A variable that is written again gets a new version."""

    def __init__(self, block: Block, feeds: Mapping[str, TensorType], settings: Settings) -> None:
        self._block, self._feeds, self._settings = block, feeds, settings
        self._versions: dict[str, list[Value]] = defaultdict(list)
        self._names: dict[Value, str] = {}
        self._reads: dict[Value, Slot] = {}
        self._gradients: dict[Value, str] = {}
        self._key = self._input(Slot(Kind.KEY, "key", g.KEY))
        self._random_ops = 0

    def _input(self, slot: Slot) -> Value:
        value = g.placeholder(slot.type, slot.name)
        self._reads[value] = slot
        return value

    def _read(self, name: str) -> Value:
        if not self._versions[name]:
            kind = Kind.FEED if name in self._feeds else Kind.STATE
            type = self._feeds.get(name) or self._block.vars[name]._type
            self._write(name, self._input(Slot(kind, name, type)))
        return self._versions[name][-1]

    def _write(self, name: str, value: Value) -> Value:
        if value in self._names:  # Gradients are asked for, and stopped, by name.
            value = g.identity(value)
        self._names[value] = name
        self._versions[name].append(value)
        return value

    def run(self, op: Operator) -> None:
        inputs = {slot: [self._read(name) for name in names] for slot, names in op._inputs.items()}
        if op.type == BACKWARD_OP:
            return self._differentiate(op, inputs)
        definition = op_definitions.lookup(op.type)
        assert definition
        attrs = {**op._attrs, **self._settings.attr_overrides.get(op.type, {})}
        key = None
        if definition.is_random(attrs):
            key = g.fold_in(self._key, self._random_ops)
            self._random_ops += 1
        results = definition.apply(inputs, attrs, key)
        for slot, names in op._outputs.items():
            for name, value in zip(names, results.get(slot, ()), strict=True):
                self._write(name, value)

    def _differentiate(self, op: Operator, inputs: dict[str, list[Value]]) -> None:
        targets, given = inputs["Targets"], iter(inputs.get("TargetGrads", ()))
        seeds = [
            g.broadcast_to(next(given), target.shape) if seeded else g.full_like(target, 1)
            for target, seeded in zip(targets, op._attrs["seeded"], strict=True)
        ]
        # An earlier optimizer may have replaced a source since the targets were computed.
        used = set(g.ancestors(targets))
        versions = [self._versions[name] for name in op._inputs["Sources"]]
        sources = [next((v for v in reversed(vs) if v in used), vs[-1]) for vs in versions]
        constants = {value for name in op._attrs["no_grad"] for value in self._versions[name]}
        grads = g.gradients(targets, seeds, sources, constants)
        for name, source, grad in zip(op._outputs["Grads"], sources, grads, strict=True):
            self._gradients[self._write(name, grad or g.full_like(source, 0))] = name

    def finish(self, fetches: Sequence[str]) -> Dataflow:
        writes: dict[Slot, Value] = {}
        for name in fetches:
            value = self._read(name)
            writes[Slot(Kind.FETCH, name, value.type)] = value
        state = {slot.name: slot for slot in self._reads.values() if slot.kind is Kind.STATE}
        for name, versions in self._versions.items():
            if versions and versions[-1] not in self._reads and self._block.vars[name].persistable:
                value = versions[-1]
                slot = state.get(name) or Slot(Kind.STATE, name, value.type)
                if slot.type != value.type:
                    raise ValueError(
                        f"{value.origin} writes {value.type} to '{name}', a {slot.type}"
                    )
                writes[slot] = value
        return Dataflow(self._reads, writes, self._gradients)
