"""The tensors that stand in for a call's arguments, and what a forward pass does to them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from staticflow._engine.program import Variable, default_main_program
from staticflow._engine.program.block import unused_name
from staticflow.frontends.aten import structures
from staticflow.frontends.aten.aliasing import unshared
from staticflow.frontends.aten.calls import Call, name_of, traits_of
from staticflow.frontends.aten.tensors import type_of
from staticflow.frontends.aten.tracer import Proceed, Tracer
from staticflow.static.inputs import data

_REPEATABLE = {"t_", "transpose_", "squeeze_", "unsqueeze_"}


@dataclass
class Changes:
    """What is to be done to the caller's tensors, each by its position among them."""

    values: dict[int, Variable] = field(default_factory=dict)
    """The final ones, in the shape that the tensor came in, unless it is `replaced`."""
    lines: dict[int, str] = field(default_factory=dict)
    """Where the model last writes each that keeps its memory."""
    replaced: list[int] = field(default_factory=list)
    """Those that get new memory, by `.data` or by an `out=` of another shape."""
    reshapes: list[tuple[int, str, list[Any]]] = field(default_factory=list)
    """Methods such as `t_`, with their arguments."""
    objects: list[int] = field(default_factory=list)
    """Those among `structures.objects_in` the arguments whose attributes change."""


class Arguments:
    def __init__(self, args: Sequence[Any], kwargs: Mapping[str, Any], tracer: Tracer) -> None:
        self._tracer = tracer
        self._leaves, self._structure = structures.flatten_arguments((tuple(args), dict(kwargs)))
        self.examples = [x for x in self._leaves if isinstance(x, torch.Tensor)]
        block = default_main_program().global_block()
        self.inputs = [data(unused_name(block, "input"), *type_of(x)) for x in self.examples]
        self._stand_ins = list(map(tracer.stand_in, self.examples, self.inputs))
        self._positions = {id(x): i for i, x in enumerate(self._stand_ins)}
        self._aliases = [tracer.alias_of(x) for x in self._stand_ins]
        for alias in self._aliases:
            alias.memory.outlasts_the_call = True
        self._reshaped = list(self._aliases)
        self._objects: list[tuple[object, list[Any], str]] = []
        self.changes = Changes()

    def for_forward(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        fresh = iter(self._stand_ins)
        leaves = [next(fresh) if isinstance(x, torch.Tensor) else x for x in self._leaves]
        args, kwargs = self._structure.unflatten(leaves)
        self._objects = [(x, *_contents(x)) for x in structures.objects_in((args, kwargs))]
        return args, kwargs

    def __call__(self, call: Call, proceed: Proceed) -> Any:
        """Note each change of an argument's shape or strides."""
        is_reshape = traits_of(call.op).is_in_place and torch.Tag.inplace_view in call.op.tags
        if not is_reshape or (position := self._positions.get(id(call.args[0]))) is None:
            return proceed(call)
        if (name := name_of(call.op)) in _REPEATABLE:
            self.changes.reshapes.append((position, name, list(call.args[1:])))
        elif name != "detach_":
            raise NotImplementedError("it changes the layout of an argument; clone that first")
        is_own = self._tracer.alias_of(call.args[0]) is self._reshaped[position]
        result = proceed(call)
        if is_own:
            self._reshaped[position] = self._tracer.alias_of(result)
        return result

    def changed_objects(self) -> list[object]:
        """Return the objects, such as caches, in which forward has assigned something."""
        for i, (each, leaves, structure) in enumerate(self._objects):
            now, nesting = _contents(each)
            if nesting != structure or list(map(id, now)) != list(map(id, leaves)):
                self.changes.objects.append(i)
        return [self._objects[i][0] for i in self.changes.objects]

    def note_values(self) -> None:
        changes = self.changes
        for i, (tensor, first) in enumerate(zip(self._stand_ins, self._aliases, strict=True)):
            if self._tracer.alias_of(tensor) is not self._reshaped[i]:
                if first.memory.version:
                    raise NotImplementedError(
                        f"forward changes an argument ({first.memory.written_at}), and also gives "
                        "it other memory; do one of these to a clone"
                    )
                changes.values[i] = unshared(self._tracer.read(tensor))
                changes.replaced.append(i)
            elif first.memory.version:
                changes.values[i] = unshared(first.read())
                changes.lines[i] = first.memory.written_at
        changes.reshapes = [x for x in changes.reshapes if x[0] not in changes.replaced]


def _contents(value: object) -> tuple[list[Any], str]:
    leaves, structure = structures.flatten_arguments(value)
    return leaves, structures.outline(structure)
