"""An optimizer in dynamic mode. It appends its update once, and records that at each step."""

from __future__ import annotations

import functools
import re
from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from staticflow._engine.eager.autograd import filled
from staticflow._engine.eager.fragments import fragment
from staticflow._engine.eager.running import array_of
from staticflow._engine.eager.sharing import SharedTensor, shared_tensors
from staticflow._engine.eager.signatures import Signature
from staticflow._engine.eager.state import first_value, set_contents, update
from staticflow._engine.eager.tensor import Tensor, keep_in_cell, tensor_of
from staticflow._engine.graph import Array, DType, TensorType
from staticflow._engine.program import (
    Block,
    Parameter,
    Program,
    Variable,
    default_main_program,
    program_guard,
)
from staticflow._engine.program.block import add_variable
from staticflow._engine.program.host_values import HostValues
from staticflow._engine.program.operator import desc_of
from staticflow._engine.program.program import host_values_of, shared_state_of
from staticflow._engine.program.scope import Scope, fitted_arrays, scope_guard
from staticflow._engine.program.variable import type_of
from staticflow.optimizer.hyperparameters import Group
from staticflow.optimizer.state import MASTER_SUFFIX

if TYPE_CHECKING:
    from staticflow.optimizer.base import Optimizer

MASTERS_KEY = "master_weights"
_MAX_UPDATES = 64
_COUNTERS = re.compile(rf"(?<={MASTER_SUFFIX})_\d+|_\d+$")
"""They tell how many optimizers a process has made, which must not matter to a checkpoint."""


class _Update(NamedTuple):
    signature: Signature
    members: Sequence[Tensor]
    """They are kept alive, since the update is known by their identities."""
    state: Sequence[Tensor]
    others: Sequence[Tensor]
    """The state that it only reads."""
    numbers: Sequence[tuple[Group, str, DType]]


class Stepper:
    def __init__(self) -> None:
        self.accumulators: dict[str, Tensor] = {}
        self.inputs: dict[tuple[Group, str, DType], Variable] | None = None
        """While an update is appended, the hyper-parameters that it is fed."""
        self.varying: set[str] = set()
        """The hyper-parameters that have changed between steps."""
        self._updates: dict[Hashable, _Update] = {}
        self._constants: list[dict[str, Any]] = []
        self._restored: dict[str, Any] = {}

    def step(self, optimizer: Optimizer, pairs: Sequence[tuple[Tensor, Tensor | None]]) -> None:
        """A gradient of None stands for zeros."""
        grads = [filled(type_of(p), 0.0) if grad is None else grad for p, grad in pairs]
        members = [p for p, _ in pairs]
        key = self._settings(optimizer), *map(_description, members), *[type_of(x) for x in grads]
        if not (known := self._updates.get(key)):
            if len(self._updates) == _MAX_UPDATES:
                self._updates.clear()
            known = self._updates[key] = self._appended(optimizer, members, grads)
        numbers = [tensor_of(np.array(x.number(name), dtype)) for x, name, dtype in known.numbers]
        update(known.signature, known.state, [*known.others, *grads, *numbers])

    def _settings(self, optimizer: Optimizer) -> Hashable:
        hyper = optimizer._hyper
        hyper.follow_regularizers()
        constants = [
            {
                name: id(x) if isinstance(x, Variable) else x
                for name, x in group.values.maps[0].items()
                if name not in hyper.variable
            }
            for group in hyper.all_groups
        ]
        if constants != self._constants:
            for old, new in zip(self._constants, constants, strict=False):
                self.varying.update(name for name in new if new[name] != old.get(name))
            self._constants = constants
        fixed = [[x for x in group.items() if x[0] not in self.varying] for group in constants]
        functions = [x for x in vars(optimizer).values() if callable(x)]
        rates = [id(x) for x in hyper.default.values.maps[0].values() if isinstance(x, Variable)]
        return repr((optimizer._form(), fixed, rates)), len(self.varying), *functions

    def fed(self, block: Block, group: Group, name: str, dtype: DType) -> Variable:
        assert self.inputs is not None
        if (group, name, dtype) not in self.inputs:
            type, label = TensorType((), dtype), f"{name}@{len(self.inputs)}"
            variable = Variable(block, label, type, stop_gradient=True, is_data=True)
            self.inputs[group, name, dtype] = add_variable(block, variable)
        return self.inputs[group, name, dtype]

    def _appended(
        self, optimizer: Optimizer, members: Sequence[Tensor], grads: Sequence[Tensor]
    ) -> _Update:
        main, startup = Program(), Program()
        block = main.global_block()
        weights = [add_variable(block, _stand_in(block, x)) for x in members]
        fed = [
            add_variable(block, Variable(block, x.grad_name, type_of(grad), is_data=True))
            for x, grad in zip(weights, grads, strict=True)
        ]
        for group in optimizer._hyper.all_groups:
            for x in group.values.values():
                if isinstance(x, Tensor):
                    x.persistable = True  # Or the update would keep its present value.
        numbers = self.inputs = {}
        try:
            with program_guard(main, startup), scope_guard(Scope()):
                optimizer.apply_gradients(list(zip(weights, fed, strict=True)))
        finally:
            self.inputs = None

        state = {x.name: x for x in members}
        state |= self._accumulators_in(startup, state)
        others = shared_tensors(main)
        inputs = [*map(block.var, [*state, *others]), *fed, *numbers.values()]
        signature = fragment(main, inputs, inputs[: len(state)])
        return _Update(signature, members, [*state.values()], [*others.values()], list(numbers))

    def key(self, optimizer: Optimizer, members: Sequence[Tensor]) -> Hashable:
        """Return what changes whenever the ops of an update would."""
        return self._settings(optimizer), *[(_description(x), x.stop_gradient) for x in members]

    def append_shared(
        self, optimizer: Optimizer, pairs: Sequence[tuple[Variable, Variable]], scope: Scope
    ) -> None:
        """Append an update to the default Program, which shares the accumulators with `step`."""
        main, startup = default_main_program(), Program()
        numbers = self.inputs = {}
        try:
            with program_guard(main, startup), scope_guard(scope):
                optimizer.apply_gradients(pairs)
        finally:
            self.inputs = None
        for name, tensor in self._accumulators_in(startup, shared_tensors(main)).items():
            shared_state_of(main)[id(tensor)] = SharedTensor(name, tensor)
        host_values_of(main).append(host := HostValues())
        for (group, name, dtype), x in numbers.items():
            x.is_data, x.persistable = False, True
            scope.var(x.name).get_tensor().set(np.zeros((), dtype))
            host.sources[x.name] = functools.partial(group.number, name)

    def _accumulators_in(
        self, startup: Program, weights: Mapping[str, Tensor]
    ) -> dict[str, Tensor]:
        found = {}
        for op in startup.global_block().ops:
            (name,) = op.output_arg_names
            if name not in self.accumulators:
                self.accumulators[name] = self._started(name, op.type, desc_of(op).attrs, weights)
            found[name] = self.accumulators[name]
        return found

    def _started(
        self, name: str, op_type: str, attrs: Mapping[str, Any], weights: Mapping[str, Tensor]
    ) -> Tensor:
        tensor, start = tensor_of(np.empty(0)), first_value(op_type, attrs)
        tensor.name, stem = name, _COUNTERS.sub("", name)
        if stem.endswith(MASTER_SUFFIX) and stem not in self._restored:
            weight = array_of(weights[stem.removesuffix(MASTER_SUFFIX)])
            keep_in_cell(tensor, weight.astype(start.type.dtype))
        else:
            keep_in_cell(
                tensor, _fitted(stem, start.type, self._restored) if self._restored else start
            )
        return tensor

    def state_dict(self) -> dict[str, Any]:
        """Return the accumulators, with the master copies by their parameters' names."""
        state: dict[str, Any] = {f"{stem}_0": x for stem, x in self._restored.items()}
        for name, tensor in self.accumulators.items():
            state.pop(f"{_COUNTERS.sub('', name)}_0", None)
            state[name] = tensor
        for name in list(state):
            if (stem := _COUNTERS.sub("", name)).endswith(MASTER_SUFFIX):
                state.setdefault(MASTERS_KEY, {})[stem.removesuffix(MASTER_SUFFIX)] = state.pop(
                    name
                )
        return state

    def restore(self, state: Mapping[str, Any]) -> None:
        """Accumulators that do not exist yet take their values when the first step makes them."""
        named = {f"{name}{MASTER_SUFFIX}": x for name, x in state.get(MASTERS_KEY, {}).items()}
        named |= {_COUNTERS.sub("", name): x for name, x in state.items() if name != MASTERS_KEY}
        arrays = {stem: np.array(x) for stem, x in named.items()}
        existing = [
            (x, _fitted(_COUNTERS.sub("", name), type_of(x), arrays))
            for name, x in self.accumulators.items()
        ]
        for tensor, array in existing:
            set_contents(tensor, array)
            del arrays[_COUNTERS.sub("", tensor.name)]
        self._restored = arrays


def _fitted(stem: str, type: TensorType, arrays: Mapping[str, Array]) -> Array:
    if stem not in arrays:
        raise ValueError(
            f"the optimizer's saved state lacks '{stem}'. Its keys follow the parameters' names: "
            "make the model as the process that saved it did, or under utils.unique_name.guard()"
        )
    return fitted_arrays({stem: type}, arrays)[stem]


def _description(parameter: Tensor) -> Hashable:
    """Return what an update depends on, of a parameter's settings."""
    fields = vars(parameter)
    penalty = fields.get("regularizer")
    return (
        id(parameter),
        type_of(parameter),
        fields.get("need_clip"),
        parameter.has_sparse_gradient,
        *fields.get("optimize_attr", {}).values(),
        penalty and (type(penalty), *vars(penalty).values()),
    )


def _stand_in(block: Block, parameter: Tensor) -> Parameter:
    """It has the attributes that the user's functions of a parameter may read."""
    parameter.persistable = True
    variable = Parameter(block, parameter.name, type_of(parameter))
    vars(variable).update({name: x for name, x in vars(parameter).items() if name[0] != "_"})
    return variable
