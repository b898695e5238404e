"""Runs ops on symbolic values. A variable that is written again gets a new version."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import staticflow.graph as g
from staticflow import ops as op_definitions
from staticflow.compiler.dataflow import Kind, Slot
from staticflow.compiler.folding import Folder
from staticflow.compiler.settings import Settings
from staticflow.graph import Array, Origin, Phase, TensorType, Value
from staticflow.program import BACKWARD_OP, Block, Operator, Role

Rule = Callable[["Tracer", Operator], None]

RULES: dict[str, Rule] = {}
"""For the ops that are more than a function of their inputs."""


def rule(op_type: str) -> Callable[[Rule], Rule]:
    return lambda function: RULES.setdefault(op_type, function)


class NeedsUnrolling(Exception):
    """A loop or a branch has sizes that depend on how it runs, so it cannot be a subgraph."""


class Tracer:
    def __init__(
        self,
        block: Block,
        feeds: Mapping[str, TensorType],
        settings: Settings,
        answers: Sequence[Array],
    ) -> None:
        self._feeds, self._settings = feeds, settings
        self._variables = {x.name: x for x in block.program.list_vars()}
        backward_ops = [op for x in block.program.blocks for op in x.ops if op.type == BACKWARD_OP]
        self._stopped = {name for op in backward_ops for name in op._attrs["no_grad"]}
        self._names: set[Value] = set()
        self._random_ops = 0
        self.folder = Folder(answers)
        self.versions: ChainMap[str, tuple[Value, ...]] = ChainMap()
        """A layer for each block that is open."""
        self.reads: dict[Value, Slot] = {}
        self.gradients: dict[Value, str] = {}
        self.effects: list[Value] = []
        """Bools that nobody reads, but whose computation the user can see."""
        self.key = self._input(Slot(Kind.KEY, "key", g.KEY))
        self.origin = Origin()
        self.in_branch = False

    def _input(self, slot: Slot) -> Value:
        value = g.placeholder(slot.type, slot.name)
        self.reads[value] = slot
        return value

    def read(self, name: str) -> Value:
        if name not in self.versions:
            variable = self._variables[name]
            if variable._is_array:
                return g.pack()
            kind = Kind.FEED if name in self._feeds else Kind.STATE
            value = self._input(Slot(kind, name, self._feeds.get(name) or variable._type))
            self._names.add(value)
            self.versions.maps[-1][name] = (value,)
        return self.versions[name][-1]

    def inputs(self, op: Operator, slot: str) -> list[Value]:
        return [self.read(name) for name in op._inputs.get(slot, ())]

    def write(self, name: str, value: Value) -> Value:
        """Gradients are asked for, and stopped, by name, so no two names share a value."""
        if len(self.versions.maps) > 1 and name in self._stopped and value.type.is_float:
            value = g.stop_gradient(value)  # The backward op cannot see into a sub-block.
        elif value in self._names and value.type is not g.BUNDLE:
            value = g.identity(value)
        self._names.add(value)
        self.versions[name] = (*self.versions.get(name, ()), value)
        return value

    def next_key(self) -> Value:
        self._random_ops += 1
        return g.fold_in(self.key, self._random_ops - 1)

    def value_of(self, x: Value) -> Array:
        constant = self.folder.constant(x)
        if constant is not None:
            return constant
        if len(self.versions.maps) > 1:
            sources = [y for y in g.ancestors([x]) if isinstance(y.primitive, g.Placeholder)]
            if self.in_branch or not all(y in self.reads for y in sources):
                raise NeedsUnrolling
        if self._settings.batches * self._settings.accumulation * self._settings.replicas > 1:
            raise NotImplementedError(
                f"{self.origin}: a size depends on data, so it could differ between "
                "micro-batches. Use a fixed size with a mask, or one micro-batch for each run"
            )
        return self.folder.probed(x)

    def run(self, op: Operator, origin: Origin) -> None:
        """If it fails, `self.origin` is left at the op at fault."""
        outer, self.origin = self.origin, origin
        with g.originating(origin):
            RULES.get(op.type, Tracer._apply)(self, op)
        self.origin = outer

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Forget the writes made inside."""
        self.versions.maps.insert(0, {})
        try:
            yield
        finally:
            del self.versions.maps[0]

    @contextmanager
    def letting_through(self, names: Sequence[str]) -> Iterator[None]:
        """Stop no gradient at these variables inside."""
        outer, self._stopped = self._stopped, self._stopped.difference(names)
        try:
            yield
        finally:
            self._stopped = outer

    def run_block(self, block: Block) -> None:
        """Its ops take the place in the schedule of the op that owns it."""
        settings, owner = self._settings, self.origin
        for op in block.ops:
            if op._role is Role.OPTIMIZE and not settings.training:
                continue
            if op._role is Role.OPTIMIZE and settings.accumulation * settings.replicas > 1:
                raise NotImplementedError(
                    f"{owner} holds an optimizer, whose gradients cannot be accumulated or "
                    "replicated there; compute the loss inside it, and minimize outside"
                )
            self.run(op, owner._replace(op=op.type, source=op._source))

    def _apply(self, op: Operator) -> None:
        if op.type == "assign" and (x := self.inputs(op, "X")[0]).type is g.BUNDLE:
            self.write(op._outputs["Out"][0], x)
            return
        definition = op_definitions.lookup(op.type)
        assert definition
        inputs = {slot: self.inputs(op, slot) for slot in op._inputs}
        attrs = {**op._attrs, **self._settings.numerics.attr_overrides.get(op.type, {})}
        key = self.next_key() if definition.is_random(attrs) else None
        results = definition.apply(inputs, attrs, key)
        self.effects += results.get(op_definitions.EFFECT, ())
        for slot, names in op._outputs.items():
            for name, value in zip(names, results.get(slot, ()), strict=True):
                self.write(name, value)


@rule(BACKWARD_OP)
def _differentiate(tracer: Tracer, op: Operator) -> None:
    targets, given = tracer.inputs(op, "Targets"), iter(tracer.inputs(op, "TargetGrads"))
    seeds = [
        g.broadcast_to(next(given), target.shape) if seeded else g.full_like(target, 1)
        for target, seeded in zip(targets, op._attrs["seeded"], strict=True)
    ]
    used = set(g.ancestors(targets))
    latest = zip(op._inputs["Sources"], tracer.inputs(op, "Sources"), strict=True)
    sources = [_source([x for x in tracer.versions[name] if x in used]) or x for name, x in latest]
    constants = {value for name in op._attrs["no_grad"] for value in tracer.versions.get(name, ())}
    grads = g.gradients(targets, seeds, sources, constants)
    for name, source, grad in zip(op._outputs["Grads"], sources, grads, strict=True):
        tracer.gradients[tracer.write(name, grad or g.full_like(source, 0))] = name


def _source(versions: Sequence[Value]) -> Value | None:
    """Choose the version that a variable's gradient belongs to: its first since any update."""
    updated = [x for x in versions if x.origin.phase is Phase.UPDATE and x.operands]
    return updated[-1] if updated else next(iter(versions), None)
