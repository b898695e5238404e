"""Follows a forward pass op by op, and appends what each op means to the default Program.

Autograd is out of the way, so composite ops such as `linear` and `lstm` arrive whole. A call whose
tensors depend on no input and no state is left to PyTorch, and gives a constant.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from staticflow import tensor as sf
from staticflow._engine.graph import wide
from staticflow._engine.program import Variable, default_main_program, ipu_shard_guard
from staticflow._engine.program.transaction import count_as_library, user_line
from staticflow.frontends.aten import rules, table  # noqa: F401  (`rules` fills the tables.)
from staticflow.frontends.aten.aliasing import (
    DETACHED,
    Alias,
    Memory,
    View,
    detached,
    repeats_elements,
    unseen_write,
)
from staticflow.frontends.aten.calls import Call, each_tensor, name_of, traits_of
from staticflow.frontends.aten.marks import current_block
from staticflow.frontends.aten.tensors import Traced, dtype_of, type_of, untraced, without_values
from staticflow.frontends.aten.torch_internals import DispatchMode, OpOverload, decompositions_of
from staticflow.tensor.creation import converted

count_as_library(os.path.dirname(torch.__file__))

_NEEDS_VALUES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
_COPY_BY_STRIDES = {"contiguous", "reshape", "reshape_as", "flatten", "ravel"}

Proceed = Callable[[Call], Any]
Layer = Callable[[Call, Proceed], Any]
"""Sees a call before the tables do. It gives the result, or passes a call on."""


class Unsupported(NotImplementedError):
    """Lists every call that has no translation. It ends a trace that cannot go on."""


class Tracer(DispatchMode):
    supports_higher_order_operators = True  # To refuse them by name.

    def __init__(self, shard_of: Callable[[object], tuple[int, int]]) -> None:
        super().__init__()
        self._shard_of = shard_of
        self._aliases: dict[int, tuple[torch.Tensor, Alias]] = {}
        """By the tensor's id, which stays its own because the tensor is kept."""
        self._open_calls: list[Call] = []
        self._refusals: dict[str, list[str]] = {}
        self._result_types: dict[object, Any] = {}
        """PyTorch is slow to work them out, and equal layers ask the same."""
        self._translate: Proceed = self._trace
        self._outer_writes: dict[Memory, Variable | None] | None = None
        """In a gradient's block, what each memory from outside held before it was written."""
        self.alias_in_state: Callable[[torch.Tensor], Alias | None] = lambda tensor: None
        self.unreadable: dict[int, str] = {}
        """Why a tensor has no one Variable, by its id. Only a layer knows what it means."""
        self.used: set[int] = set()
        """The ids of the tensors that the model has passed to an op."""
        self.depends_on_strides = False
        """Whether arguments with other strides could give another Program."""

    def add_layer(self, layer: Layer) -> None:
        """Put it before those that there are."""
        proceed = self._translate
        self._translate = lambda call: layer(call, proceed)

    @property
    def is_outermost(self) -> bool:
        """Whether the present call is the model's, and no part of another."""
        return len(self._open_calls) == 1

    def bind(self, tensor: torch.Tensor, alias: Alias) -> torch.Tensor:
        self._aliases[id(tensor)] = tensor, alias
        return tensor

    def _bind_constant(self, tensor: torch.Tensor, is_foreign: bool = False) -> torch.Tensor:
        with untraced():
            whole = tensor.detach()  # It keeps these sizes, whatever becomes of `tensor`.
        return self.bind(tensor, Alias(Memory(constant=whole, is_foreign=is_foreign)))

    def has_met(self, tensor: object) -> bool:
        return id(tensor) in self._aliases

    def alias_of(self, tensor: torch.Tensor) -> Alias:
        if not self.has_met(tensor):
            if isinstance(tensor, Traced):
                raise ValueError(f"a tensor at {user_line()} was kept from an earlier capture")
            if alias := self.alias_in_state(tensor):
                self.bind(tensor, alias)
            else:
                self._bind_constant(tensor, is_foreign=True)
        return self._aliases[id(tensor)][1]

    def is_constant(self, tensor: torch.Tensor) -> bool:
        return self.alias_of(tensor).memory.variable is None

    def read(self, tensor: torch.Tensor) -> Variable:
        if reason := self.unreadable.get(id(tensor)):
            raise NotImplementedError(f"{reason}, and cannot be used as it is at {user_line()}")
        return self._read(tensor)

    def _read(self, tensor: torch.Tensor) -> Variable:
        return self.alias_of(tensor).read(tensor)

    def stand_in(self, model: torch.Tensor, variable: Variable) -> torch.Tensor:
        return self.bind(Traced.like(model), Alias(Memory(variable, written_in=current_block())))

    def replace_data(self, tensor: torch.Tensor, value: torch.Tensor) -> None:
        """Do `tensor.data = value`. Earlier views keep the old memory, and autograd the history."""
        if self.alias_of(tensor).memory.is_foreign:
            raise NotImplementedError(
                f"{user_line()} assigns the data of a tensor that is no input or registered buffer"
            )
        if self.is_constant(tensor) and self.is_constant(value):
            with untraced():
                tensor.data = value
            self.bind(tensor, self.alias_of(value))
            return
        old, new = self.read(tensor), self.read(value)
        is_alike = (old.shape, old.dtype) == (new.shape, new.dtype)
        if not is_alike and not (isinstance(tensor, Traced) and old.stop_gradient):
            raise NotImplementedError(f"{user_line()} assigns data of another shape or dtype")
        value = self.stand_in(value, new) if self.is_constant(value) else value
        if isinstance(tensor, Traced):
            with untraced():
                tensor.data = Traced.like(value)
        if self.alias_of(tensor).is_view and not old.stop_gradient:
            for each in tensor, value:  # PyTorch's autograd would still take it for a view.
                self.alias_of(
                    each
                ).memory.frozen_because = "a view whose data was assigned, or its base"
        self.bind(tensor, self.alias_of(value).viewed(DETACHED))
        self.alias_of(tensor).remember(unseen_write(new, old))

    def note_copy_by_strides(self, *tensors: torch.Tensor) -> None:
        for tensor in tensors:
            self.alias_of(tensor).memory.may_be_copied = True

    @contextmanager
    def in_gradient(self) -> Iterator[None]:
        """Trace code of the backward pass. The forward pass, which goes on, sees no write of it."""
        outer, self._outer_writes = self._outer_writes, {}
        try:
            with torch.no_grad():
                yield
        finally:
            for memory, variable in self._outer_writes.items():
                memory.variable = variable
                memory.version += 1
            self._outer_writes = outer

    @contextmanager
    def placed(self, block: object) -> Iterator[None]:
        with ipu_shard_guard(*(() if block is None else self._shard_of(block))):
            yield

    def check_support(self) -> None:
        if self._refusals:
            lines = [f"  {what} at {', '.join(where)}" for what, where in self._refusals.items()]
            raise Unsupported("\n".join(["the model uses ops that are not supported:", *lines]))

    def __torch_dispatch__(
        self, op: OpOverload, types: object, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if not isinstance(op, OpOverload):
            self._note(str(op))
            self.check_support()
        call = Call(op, args, kwargs or {})
        self._open_calls.append(call)
        if self.is_outermost:
            self.used.update(map(id, call.tensors()))
        try:
            with self.placed(current_block()):
                result = self._translate(call)
            name = name_of(op)
            has_format = name == "to" and call.named()["memory_format"] is not None
            if self.is_outermost and (name in _COPY_BY_STRIDES or has_format):
                self.note_copy_by_strides(args[0], result)
            self.depends_on_strides |= name == "as_strided"
            return result
        except Unsupported:
            raise
        except NotImplementedError as error:
            return self._refuse(call, str(error))
        finally:
            self._open_calls.pop()

    def _trace(self, call: Call) -> Any:
        traits = traits_of(call.op)
        is_constant = not traits.is_random and all(map(self.is_constant, call.tensors()))
        if rewrite := table.find(table.REWRITES, call.op):
            with self:
                if (result := rewrite(*call.positional(), **call.kwargs)) is not NotImplemented:
                    return result
        if traits.is_mutating and (compute := call.without_mutation()):
            return self._mutate(call, compute)
        if traits.is_view and not traits.is_composite:
            return self._view(call)
        if is_constant and not traits.is_composite and not traits.is_mutating:
            return self.fold(call)
        rule = None if is_constant else table.find(table.RULES, call.op)
        if rule and (result := self._apply(rule, call)) is not NotImplemented:
            return result
        return self._decompose(call)

    def fold(self, call: Call) -> Any:
        results = call.run()
        each_tensor(self._bind_constant, results)
        return results

    def _apply(self, rule: table.Rule, call: Call) -> Any:
        if (expected := self._result_types.get(outline := call.outline())) is None:
            expected = self._result_types[outline] = call.result_types(rule.types)
        is_single = isinstance(expected, torch.Tensor)
        models = [expected] if is_single else list(expected)
        args, kwargs = call.arguments(self._promoting(rule.promotion, call, models[0]))
        if rule.wants_out:
            kwargs["out"] = type_of(models[0])
        found = rule.function(*args, **kwargs)
        if found is NotImplemented:
            return NotImplemented
        results = []
        for model, variable in zip(models, [found] if is_single else found, strict=True):
            assert variable.shape == model.shape, f"{call.op} gave {variable}, not {model.shape}"
            variable = converted(variable, type_of(model).dtype)
            results.append(self.stand_in(model, _as_autograd_sees(variable)))
        return results[0] if is_single else type(expected)(results)

    def _promoting(
        self, promotion: table.Promotion, call: Call, result: torch.Tensor
    ) -> Callable[[torch.Tensor], Variable]:
        if promotion == "none":
            return self._read
        if promotion == "operands":
            dtype = dtype_of(torch.result_type(*each_tensor(without_values, call.args[:2])))
        else:
            dtype = dtype_of(result.dtype)
        if promotion == "result" and any(isinstance(x, float | int) for x in call.args[:2]):
            dtype = wide(dtype)  # A number may be beyond the range of 16 bits.
        return lambda x: converted(self._read(x), dtype)

    def _decompose(self, call: Call) -> Any:
        op, args, kwargs = call.op, call.args, call.kwargs
        # The decomposition of an op may come back to it through a primitive.
        is_circular = sum(outer.op is op for outer in self._open_calls) > 3
        for way in [] if is_circular else decompositions_of(op):
            with self:
                if (result := way(*args, **kwargs)) is not NotImplemented:
                    return result
        needs_values = not _NEEDS_VALUES.isdisjoint(op.tags)
        raise NotImplementedError("Python or a shape would depend on data" * needs_values)

    def _view(self, call: Call) -> Any:
        rule = table.find(table.RULES, call.op)
        if rule is None:
            return self._decompose(call)
        base = self.alias_of(call.args[0])
        holds_values = base.memory.constant is not None
        result = call.run() if holds_values else Traced.like(call.view_type())
        (_, *args), kwargs = call.arguments(lambda x: None)
        keywords = kwargs | {"out": type_of(result)} if rule.wants_out else kwargs
        inverse = table.find(table.INVERSES, call.op)
        view = View(
            lambda x: rule.function(x, *args, **keywords),
            inverse and (lambda *both: inverse(*both, *args, **kwargs)),
            repeats=repeats_elements(result),
            is_detached=name_of(call.op) == "detach" or not torch.is_grad_enabled(),
        )
        alias = base.viewed(view)
        if base.memory.variable is not None:
            alias.read()  # Now, so that its ops get this line and block.
        return self.bind(result, alias)

    def _mutate(self, call: Call, compute: Callable[[], Any]) -> Any:
        outs = traits_of(call.op).outs
        with self:
            computed = compute()
        if torch.Tag.inplace_view in call.op.tags:
            memory = self.alias_of(call.args[0]).memory
            if memory.has_views and self.alias_of(computed).memory is not memory:
                raise NotImplementedError("the tensor has views, which would not follow it")
            return self._become(call.args[0], computed)
        targets = [call.kwargs[name] for name in outs] or [call.args[0]]
        values = computed if len(targets) > 1 else [computed]
        for target, value in zip(targets, values, strict=True):
            if not torch.can_cast(value.dtype, target.dtype):
                raise ValueError(
                    f"{call.op} ({user_line()}) cannot store {value.dtype} in {target.dtype}"
                )
            if outs and target.shape != value.shape:
                self._resize(target, value.shape)
            self._write(target, value)
        return tuple(targets) if len(targets) > 1 else targets[0]

    def _write(self, target: torch.Tensor, value: torch.Tensor) -> None:
        alias = self.alias_of(target)
        memory = alias.memory
        if target.shape != value.shape:
            raise ValueError(
                f"a tensor of shape {list(target.shape)} ({user_line()}) "
                f"cannot hold a result of shape {list(value.shape)}"
            )
        is_local = self._check_write(target, memory)
        memory.written_in, memory.written_at = current_block(), user_line()
        self.depends_on_strides |= memory.may_be_copied
        if is_local and self.is_constant(target) and self.is_constant(value):
            target.copy_(value)
            memory.version += 1
            return
        new = converted(self._read(value), type_of(target).dtype)
        alias.write(new if torch.is_grad_enabled() else unseen_write(new, self._read(target)))

    def _check_write(self, target: torch.Tensor, memory: Memory) -> bool:
        """Return whether the memory was made in the Program's present block."""
        if memory.is_foreign:
            raise NotImplementedError("it changes a tensor that is no input or registered buffer")
        if memory.frozen_because:
            raise NotImplementedError(f"it changes {memory.frozen_because}; clone that first")
        if repeats_elements(target):
            raise NotImplementedError("several elements of its target have one address")
        if memory.home is default_main_program().current_block():
            return True
        if self._outer_writes is None or memory.outlasts_the_call:
            where = "a branch" if self._outer_writes is None else "the backward pass"
            raise NotImplementedError(f"{where} changes a tensor that was made outside it")
        self._outer_writes.setdefault(memory, memory.variable)
        return False

    def _become(self, tensor: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
        """Give `tensor` the sizes and the memory of `other`."""
        if (tensor.shape, tensor.stride()) != (other.shape, other.stride()):
            is_state = isinstance(tensor, Traced) != isinstance(other, Traced)
            if is_state or self.alias_of(tensor).memory.is_foreign:
                raise NotImplementedError("it changes the shape of a tensor that the model keeps")
            with untraced():
                tensor.data = other
        return self.bind(tensor, self.alias_of(other))

    def _resize(self, out: torch.Tensor, shape: torch.Size) -> None:
        fresh = torch.zeros(shape, dtype=out.dtype)
        if isinstance(out, Traced):
            zeros = sf.zeros(tuple(shape), type_of(out).dtype)
            self._become(out, self.stand_in(fresh, zeros))
        else:
            self._become(out, self._bind_constant(fresh))

    def _note(self, refusal: str) -> None:
        lines = self._refusals.setdefault(refusal, [])
        lines += {user_line()}.difference(lines)

    def _refuse(self, call: Call, reason: str) -> Any:
        """Note the user's op, and go on with zeros if the types of the results are known."""
        outermost = self._open_calls[0].op
        reason = reason or f"it needs {call.op}" * (call.op is not outermost)
        self._note(f"{outermost} ({reason})" if reason else str(outermost))
        if traits_of(call.op).is_in_place:
            return call.args[0]
        try:
            return _like(call.result_types(), self._zeros)
        except (RuntimeError, TypeError):
            self.check_support()

    def _zeros(self, model: torch.Tensor) -> torch.Tensor:
        return self.stand_in(model, sf.zeros(tuple(model.shape), type_of(model).dtype))


def _as_autograd_sees(x: Variable) -> Variable:
    return x if torch.is_grad_enabled() else detached(x)


def _like(results: Any, make: Callable[[torch.Tensor], torch.Tensor]) -> Any:
    made = each_tensor(make, results)
    return tuple(made) if isinstance(results, tuple) else made
