"""Gradient hooks on tensors and modules, which become part of the backward pass.

A hook is traced once the forward pass has ended, which is when PyTorch would call it. Its op is
then moved to where the hooked values are first read.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils.hooks import BackwardHook, RemovableHandle

from staticflow import tensor as sf
from staticflow._engine.program import Operator, Variable, default_main_program
from staticflow._engine.program.block import new_temporary, replace_ops
from staticflow._engine.program.nesting import copy_into
from staticflow._engine.program.operator import desc_of, with_nested
from staticflow._engine.program.transaction import user_line, warn_user
from staticflow._engine.program.variable import type_of
from staticflow.frontends.aten import torch_internals
from staticflow.frontends.aten.marks import is_capturing
from staticflow.frontends.aten.tracer import Tracer
from staticflow.static.custom import custom_op

Hook = Callable[..., Any]
Gradients = list[torch.Tensor]

_PLACEMENT = "ipu_index", "ipu_stage"


@dataclass
class _Tap:
    """Passes values on, and lets `backward` change their gradients."""

    what: str
    sources: list[Variable]
    results: list[Variable]
    """Not yet written. Those without a source are zeros, whose gradients carry other values."""
    models: list[torch.Tensor]
    """The layout of each result."""
    backward: Callable[[Gradients], Sequence[torch.Tensor | None]]


class Hooks:
    def __init__(self, tracer: Tracer, is_training: bool) -> None:
        self._tracer, self._is_training = tracer, is_training
        self._taps: list[_Tap] = []
        self._of_tensors: dict[int, OrderedDict[int, Hook]] = {}
        self._observers: list[Hook] = []
        self.after_accumulation: list[str] = []
        """The parameters whose hooks see `grad`."""

    @property
    def are_wanted(self) -> bool:
        return bool(self._taps or self._observers)

    def requires_grad(self, tensor: torch.Tensor) -> bool:
        tracer = self._tracer
        if not self._is_training or tracer.is_constant(tensor):
            return False
        return not tracer.alias_of(tensor).read().stop_gradient

    def follow_model(self, model: torch.nn.Module) -> None:
        if not self._is_training:
            return
        for name, module in model.named_modules():
            if torch_internals.backward_hooks(module).deprecated:
                raise NotImplementedError(
                    f"'{name or type(model).__name__}' has a hook from register_backward_hook, "
                    "which sees the last op of PyTorch's graph; use register_full_backward_hook"
                )
        for name, weight in model.named_parameters():
            before = torch_internals.gradient_hooks(weight)
            after = torch_internals.accumulation_hooks(weight)
            if (before or after) and weight.requires_grad:
                self.after_accumulation += [name] * bool(after)
                self._tap_tensor(f"'{name}'", weight, before, after)

    def register(self, tensor: torch.Tensor, hook: Hook) -> RemovableHandle:
        """Do `tensor.register_hook(hook)`."""
        is_first = id(tensor) not in self._of_tensors
        hooks = self._of_tensors.setdefault(id(tensor), OrderedDict())
        if self.requires_grad(tensor):
            if id(tensor) in self._tracer.used:
                raise NotImplementedError(
                    f"the tensor that gets a hook at {user_line()} has been used already; "
                    "register the hook as soon as the tensor is made"
                )
            if is_first:
                self._tap_tensor(f"the tensor at {user_line()}", tensor, hooks.values(), ())
        elif self._is_training:
            self._observers.append(hook)
        handle = RemovableHandle(hooks)
        hooks[handle.id] = hook
        return handle

    def _tap_tensor(
        self, what: str, tensor: torch.Tensor, before: Iterable[Hook], after: Iterable[Hook]
    ) -> None:
        def backward(grads: Gradients) -> Gradients:
            for hook in before:
                returned = self.call(hook, grads, grads[0])
                grads = grads if returned is None else [returned]
            for hook in after:
                held, tensor.grad = tensor.grad, grads[0]
                try:
                    state = self._state_of(grads)
                    hook(tensor)
                    grads = [torch.zeros_like(tensor) if tensor.grad is None else tensor.grad]
                    self._observers += [hook] * (self._state_of(grads) == state)
                finally:
                    tensor.grad = held
            return grads

        tap = self.tap(what, [tensor], backward)
        self._tracer.alias_of(tensor).remember(tap.results[0])

    def call(self, hook: Hook, grads: Sequence[Any], *args: Any) -> Any:
        """Call a hook, and note if it neither returns gradients nor changes these."""
        state = self._state_of(grads)
        returned = hook(*args)
        self._observers += [hook] * (returned is None and self._state_of(grads) == state)
        return returned

    def _state_of(self, grads: Sequence[Any]) -> list[tuple[int, int]]:
        aliases = [self._tracer.alias_of(x) for x in grads if x is not None]
        return [(id(x), x.memory.version) for x in aliases]

    def tap(
        self, what: str, tensors: Sequence[torch.Tensor], backward: Callable[[Gradients], Any]
    ) -> _Tap:
        program = default_main_program()
        if program.current_block() is not program.global_block():
            raise NotImplementedError(f"{what} has a gradient hook inside a branch ({user_line()})")
        sources = [self._tracer.read(x) for x in tensors]
        self._taps.append(_Tap(what, sources, list(map(_unwritten, sources)), [*tensors], backward))
        return self._taps[-1]

    def passed_through(self, tap: _Tap, values: Sequence[Any], places: list[int]) -> list[Any]:
        """Return `values`, with the tap's results in these places."""
        passed = list(values)
        for i, result in zip(places, tap.results, strict=False):
            passed[i] = self._tracer.stand_in(values[i], result)
            reason = "an input or output of a module that has a backward hook"
            self._tracer.alias_of(passed[i]).memory.frozen_because = reason
        return passed

    def for_module(self, module: torch.nn.Module, full: list[Hook], before: list[Hook]) -> Any:
        """Stand in for torch's BackwardHook. Other threads still get that."""
        if not is_capturing():
            return BackwardHook(module, full, before)
        return _ModuleCall(self, module, full, before)

    def finish(self) -> None:
        """Trace the hooks. The last come first, as they may read the results of earlier ones."""
        originals = {
            result.name: source.name
            for tap in self._taps
            for source, result in zip(tap.sources, tap.results, strict=False)
        }
        block = default_main_program().global_block()
        for tap in reversed(self._taps):
            earlier = list(block.ops)
            self._append(tap)
            added, results = block.ops[len(earlier) :], {x.name for x in tap.results}
            readers = (i for i, op in enumerate(earlier) if results & {*op.input_arg_names})
            place = next(readers, len(earlier))
            _read_originals(added[0], originals)
            later = {name for op in earlier[place:] for name in op.output_arg_names}
            if later.intersection(added[0].input_arg_names):
                raise NotImplementedError(
                    f"a gradient hook of {tap.what} reads a tensor that forward computes after it; "
                    "use an autograd.Function, which can save that"
                )
            for neighbour in earlier[place:][:1] or earlier[-1:]:
                _place_beside(added, neighbour)
            replace_ops(block, [*earlier[:place], *added, *earlier[place:]])
        if names := {getattr(x, "__qualname__", type(x).__name__) for x in self._observers}:
            warn_user(
                f"the hooks {sorted(names)} change no gradient, and a compiled model calls no "
                "Python, so they will see no values; Options.anchorTensor can fetch a gradient"
            )

    def _append(self, tap: _Tap) -> None:
        tracer = self._tracer

        def hooked(*sources: Variable) -> list[Variable]:
            carriers = [sf.zeros(x.shape, x.dtype) for x in tap.results[len(sources) :]]
            return [*sources, *carriers][: len(tap.results)]

        @tracer.in_gradient()
        def gradient(seeds: list[Variable], *_: object) -> list[Variable | None]:
            dense = [torch.empty(x.shape, dtype=x.dtype) for x in tap.models]
            found = tap.backward(list(map(tracer.stand_in, dense, seeds)))
            return [None if x is None else tracer.read(x) for x in found]

        results = custom_op(hooked, gradient)(*tap.sources)
        for target, result in zip(tap.results, results, strict=True):
            copy_into(target, result)


def _unwritten(like: Variable) -> Variable:
    block = default_main_program().global_block()
    return new_temporary(block, "hooked", type_of(like), is_constant=False)


def _read_originals(owner: Operator, originals: dict[str, str]) -> None:
    """A hook that reads a hooked value needs only what it was before."""

    def original(name: str) -> str:
        return original(originals[name]) if name in originals else name

    for op in with_nested(owner):
        inputs = desc_of(op).inputs
        for slot in ["Captures"] if op is owner else inputs:
            inputs[slot] = list(map(original, inputs.get(slot, [])))


def _place_beside(ops: Sequence[Operator], neighbour: Operator) -> None:
    theirs = desc_of(neighbour).attrs
    for op in (inner for outer in ops for inner in with_nested(outer)):
        for name in _PLACEMENT:
            desc_of(op).attrs.pop(name, None)
        desc_of(op).attrs.update({name: theirs[name] for name in _PLACEMENT if name in theirs})


class _ModuleCall:
    """One call of a module with backward hooks. A full hook needs the gradients of both ends."""

    def __init__(
        self, hooks: Hooks, module: torch.nn.Module, full: list[Hook], before: list[Hook]
    ) -> None:
        self._hooks, self._module, self._full, self._before = hooks, module, full, before
        self._what = f"a {type(module).__name__}"
        self._entry: _Tap | None = None

    def setup_input_hook(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        self._inputs, self._outputs = self._slots(args), _Slots(0, [])
        if not (self._full and self._inputs.places):
            return args
        tensors = self._inputs.taken(args)
        self._entry = self._hooks.tap(self._what, tensors, self._at_inputs)
        return tuple(self._hooks.passed_through(self._entry, args, self._inputs.places))

    def setup_output_hook(self, result: Any) -> Any:
        values = result if isinstance(result, tuple) else (result,)
        self._outputs = self._slots(values)
        if not self._outputs.places:
            return result
        tensors = self._outputs.taken(values)
        tap = self._hooks.tap(self._what, tensors, self._at_outputs)
        if self._entry:
            carriers = list(map(_unwritten, tap.sources))
            self._entry.results += carriers
            self._entry.models += tensors
            tap.sources += carriers
        passed = self._hooks.passed_through(tap, values, self._outputs.places)
        if not isinstance(result, tuple):
            return passed[0]
        return tuple(passed) if type(result) is tuple else type(result)(*passed)

    def _slots(self, values: Sequence[Any]) -> _Slots:
        tensors = [i for i, x in enumerate(values) if torch.is_tensor(x)] * torch.is_grad_enabled()
        return _Slots(len(values), [i for i in tensors if self._hooks.requires_grad(values[i])])

    def _at_outputs(self, grads: Gradients) -> list[Any]:
        found = self._outputs.taken(self._through(self._before, self._outputs.spread(grads)))
        if self._entry:
            return found * 2
        self._through(self._full, self._inputs.spread([]), self._outputs.spread(grads))
        return found

    def _at_inputs(self, grads: Gradients) -> list[Any]:
        count = len(self._inputs.places)
        if not self._outputs.places:
            return grads
        ends = self._inputs.spread(grads[:count]), self._outputs.spread(grads[count:])
        return self._inputs.taken(self._through(self._full, *ends))

    def _through(self, hooks: list[Hook], grads: tuple[Any, ...], *rest: Any) -> tuple[Any, ...]:
        for hook in hooks:
            returned = self._hooks.call(hook, grads, self._module, grads, *rest)
            if returned is not None and len(returned) != len(grads):
                raise ValueError(
                    f"a backward hook of {self._what} returns {len(returned)} gradients, "
                    f"and not {len(grads)}"
                )
            grads = grads if returned is None else tuple(returned)
        return grads


@dataclass(frozen=True)
class _Slots:
    """Which of a module's inputs, or of its outputs, have a gradient."""

    count: int
    places: list[int]

    def taken(self, values: Sequence[Any]) -> list[Any]:
        return [values[i] for i in self.places]

    def spread(self, grads: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(map(dict(zip(self.places, grads, strict=False)).get, range(self.count)))
