"""A model's parameters and buffers as Variables, with the memory that they share."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import torch

from staticflow import tensor as sf
from staticflow._engine.program import Parameter, Variable, default_main_program
from staticflow._engine.program.block import declare_variable
from staticflow.frontends.aten.aliasing import Alias, Memory, View, detached, unshared
from staticflow.frontends.aten.overlaps import overlap, overlapping_groups, span, view_within
from staticflow.frontends.aten.tensors import as_real, type_of, untraced
from staticflow.frontends.aten.tracer import Tracer


@dataclass(frozen=True)
class Tie:
    """State that lies within one tensor's memory. Each keeps a Variable of its own."""

    whole: Variable
    parts: Sequence[tuple[Variable, View]]

    @property
    def names(self) -> list[str]:
        return [self.whole.name, *(x.name for x, _ in self.parts)]

    def spread(self, changed: str) -> None:
        """Append ops that show a change of one member in the others."""
        for part, view in self.parts:
            if part.name == changed:
                sf.assign(view.written(part, self.whole), self.whole)
        for part, view in self.parts:
            if part.name != changed:
                sf.assign(view.read(self.whole), part)


class State:
    def __init__(self, model: torch.nn.Module, tracer: Tracer, is_training: bool) -> None:
        self._tracer, self._is_training = tracer, is_training
        self.variables: dict[str, Variable] = {}
        """By every qualified name. One tensor under several has the Variable of the first."""
        self.tensors: dict[str, torch.Tensor] = {}
        """By the first name. A complex one is its view as real numbers."""
        self.complex: list[tuple[torch.Tensor, torch.Tensor]] = []
        """Each complex tensor with that view."""
        self.ties: list[Tie] = []
        self._loose: dict[str, str] = {}
        """What shares memory in a way that cannot be followed, and with what."""
        self._declare(model)
        self._aliases = {
            name: Alias(Memory(self.variables[name], outlasts_the_call=True))
            for name in self.tensors
        }
        for group in overlapping_groups(self.tensors):
            self._tie(group)
        for name, tensor in self.tensors.items():
            tracer.bind(tensor, self._aliases[name])
        self._spans = {name: span(x) for name, x in self.tensors.items()}
        tracer.alias_in_state = self._alias_of_stranger

    def _declare(self, model: torch.nn.Module) -> None:
        block = default_main_program().global_block()
        parameters = dict(model.named_parameters(remove_duplicate=False))
        first_names: dict[int, str] = {}
        for name, given in (parameters | dict(model.named_buffers(remove_duplicate=False))).items():
            if (first := first_names.setdefault(id(given), name)) != name:
                self.variables[name] = self.variables[first]
                continue
            if torch.nn.parameter.is_lazy(given):
                raise ValueError(f"'{name}' has no shape yet; call the model once in PyTorch")
            tensor = self.tensors[name] = as_real(given)
            if given.is_complex():
                if self._is_training and given.requires_grad:
                    raise NotImplementedError(
                        f"the complex '{name}' cannot be trained; keep torch.view_as_real of it"
                    )
                self.complex.append((given, tensor))
            self.variables[name] = declare_variable(
                block,
                Parameter(block, name, type_of(tensor), trainable=tensor.requires_grad)
                if name in parameters
                else Variable(block, name, type_of(tensor), persistable=True, stop_gradient=True),
            )

    def is_trained(self, name: str) -> bool:
        return self._is_training and not self.variables[name].stop_gradient

    def _tie(self, group: list[str]) -> None:
        """A trained part has a gradient of its own. Any other is a view of the whole."""
        whole = max(group, key=lambda name: len(span(self.tensors[name])))
        parts = []
        for name in (name for name in group if name != whole):
            view = view_within(self.tensors[name], self.tensors[whole])
            if view is None or (view.repeats and self.is_trained(name)):
                self._loose |= dict.fromkeys(group, f"'{name}'") | {name: f"'{whole}'"}
                continue
            parts.append((self.variables[name], view))
            if not self.is_trained(name):
                is_detached = not self.tensors[name].requires_grad or self.tensors[name].is_leaf
                self._aliases[name] = self._aliases[whole].viewed(
                    replace(view, is_detached=is_detached)
                )
        self.ties.append(Tie(self.variables[whole], parts))

    @untraced()
    def _alias_of_stranger(self, tensor: torch.Tensor) -> Alias | None:
        """A tensor that is not registered may still be a view of one that is."""
        own = span(tensor)
        near = [name for name, x in self._spans.items() if x.start < own.stop > own.start < x.stop]
        shared = [name for name in near if overlap(tensor, self.tensors[name])]
        for name in shared:
            if view := view_within(tensor, self.tensors[name]):
                return self._aliases[name].viewed(replace(view, is_detached=tensor.is_leaf))
        self._loose |= dict.fromkeys(shared, "a tensor that is not registered")
        return None

    def write_back(
        self,
        assigned: Mapping[int, torch.Tensor],
        arguments: Sequence[torch.Tensor],
        unchanging: Collection[str],
    ) -> None:
        """Append the changes, all at once. `assigned` has replacements, by the old tensor's id."""
        tracer = self._tracer
        finals = {
            name: tracer.alias_of(assigned.get(id(x), x))
            for name, x in self.tensors.items()
            if name not in unchanging
        }
        changed = {
            name: final
            for name, final in finals.items()
            if final is not self._aliases[name] or final.memory.version
        }
        for name in self._loose:
            if name in changed or self.is_trained(name):
                raise NotImplementedError(
                    f"'{name}' changes, and shares part of its memory with {self._loose[name]}; "
                    "clone one of them, or take the view inside forward"
                )
        writes = []
        for name, final in changed.items():
            self._check_change(name, finals, arguments)
            with tracer.placed(block := final.memory.written_in):
                value = tracer.read(assigned.get(id(self.tensors[name]), self.tensors[name]))
                writes.append((unshared(detached(value)), self.variables[name], block))
        for value, variable, block in writes:
            with tracer.placed(block):
                sf.assign(value, variable)

    def _check_change(
        self, name: str, finals: Mapping[str, Alias], arguments: Sequence[torch.Tensor]
    ) -> None:
        first, final = self._aliases[name], finals[name]
        tied = next((tie.names for tie in self.ties if name in tie.names), [name])
        line = first.memory.written_at
        change = f"forward changes '{name}'" + f" ({line})" * bool(line)
        if trained := [other for other in tied if self.is_trained(other)]:
            raise NotImplementedError(
                f"forward changes the trainable parameter '{trained[0]}' in place"
                f"{f' ({line})' * bool(line)}; make it a buffer"
            )
        if final is not first and len(tied) > 1:
            raise NotImplementedError(
                f"forward replaces '{name}', which ends the sharing among {tied}; use copy_"
            )
        if not first.memory.version:
            return
        if any(overlap(x, self.tensors[name]) for x in arguments):
            raise NotImplementedError(f"{change}, which shares memory with an argument; clone that")
        for other in (x for x in finals if x not in tied and finals[x].memory is final.memory):
            raise NotImplementedError(
                f"{change}, and leaves it sharing memory with '{other}'; assign a clone"
            )
