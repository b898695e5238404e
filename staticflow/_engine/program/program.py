"""The Program, and its copies for training and for testing."""

from __future__ import annotations

import copy
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any

from staticflow._engine.program.block import Block, add_op
from staticflow._engine.program.feeding import Feeding
from staticflow._engine.program.host_values import HostValues
from staticflow._engine.program.labels import Role, role_guard
from staticflow._engine.program.operator import Operator, desc_of, role_of, sub_blocks_of
from staticflow._engine.program.scaling_state import types_among
from staticflow._engine.program.scope import Scope, Tensor, fitted_arrays, global_scope, store_of
from staticflow._engine.program.transaction import warn_user
from staticflow._engine.program.variable import Parameter, Variable


class Program:
    """A list of ops that the API appends to and an Executor runs."""

    lr_scheduler: object
    """Present, as in Paddle, only if an optimizer of this Program has a scheduler."""

    def __init__(self) -> None:
        self.blocks = [Block(self, 0)]
        self.current_block_idx = 0
        self._random_seed = 0
        self._version = 0
        """Grows with every change that can change a run."""
        self._lineage = object()
        """Shared with clones, whose variables stand for one another."""
        self._host_values: list[HostValues] = []
        self._feeding = Feeding()
        self._own_options: Mapping[str, object] = {}
        """If there are any, those of the IpuStrategy under which every run goes."""
        self._shared_state: dict[int, Callable[[Scope], None]] = {}

    @cached_property
    def _names_ever_used(self) -> set[str]:
        """Spares a new name the search through every block."""
        return {name for block in self.blocks for name in block.vars}

    @property
    def random_seed(self) -> int:
        """If not 0, the fixed seed of each random op that is added from now on."""
        return self._random_seed

    @random_seed.setter
    def random_seed(self, seed: int) -> None:
        self._random_seed = operator.index(seed)

    def global_seed(self, seed: int = 0) -> None:
        """Set `random_seed`."""
        self.random_seed = seed

    @property
    def num_blocks(self) -> int:
        return len(self.blocks)

    def global_block(self) -> Block:
        return self.blocks[0]

    def current_block(self) -> Block:
        """Return the block that new ops go to."""
        return self.blocks[self.current_block_idx]

    def block(self, index: int) -> Block:
        return self.blocks[index]

    def list_vars(self) -> Iterator[Variable]:
        for block in self.blocks:
            yield from list(block.vars.values())

    def all_parameters(self) -> list[Parameter]:
        return [parameter for block in self.blocks for parameter in block.all_parameters()]

    def clone(self, for_test: bool = False) -> Program:
        """Return an independent copy that shares this program's state, by name.

        A copy for testing has no backward pass and no updates, no dropout, and frozen batch norm.
        """
        clone = Program()
        clone._lineage, clone._random_seed = self._lineage, self._random_seed
        clone._host_values = [] if for_test else list(self._host_values)
        clone._feeding = self._feeding.copy()
        clone._own_options = {} if for_test else self._own_options
        clone._shared_state = dict(self._shared_state)
        if hasattr(self, "lr_scheduler"):
            clone.lr_scheduler = self.lr_scheduler
        clone.blocks = [Block(clone, block.idx, block.parent_idx) for block in self.blocks]
        kept = [_forward_ops(block.ops) if for_test else block.ops for block in self.blocks]
        unused = _names_in(op for block in self.blocks for op in block.ops)
        unused -= _names_in(op for ops in kept for op in ops)
        for variable in self.list_vars():
            if variable.name not in unused or variable.is_data or isinstance(variable, Parameter):
                twin = copy.copy(variable)
                twin.block = clone.blocks[variable.block.idx]
                twin.block.vars[twin.name] = twin
                if isinstance(twin, Parameter):
                    twin.optimize_attr = dict(twin.optimize_attr)
        for block, ops in zip(clone.blocks, kept, strict=True):
            for op in ops:
                is_test = {"is_test": True} if for_test and op.has_attr("is_test") else {}
                attrs = desc_of(op).attrs | is_test
                add_op(
                    block,
                    Operator(
                        block,
                        op.type,
                        desc_of(op).inputs,
                        desc_of(op).outputs,
                        attrs,
                        desc_of(op).source,
                    ),
                )
        return clone

    def state_dict(self, mode: str = "all", scope: Scope | None = None) -> dict[str, Tensor]:
        """Return the scope's live tensors for the "param"eters, the "opt"imizer or "all" state."""
        if mode not in ("all", "param", "opt"):
            raise ValueError(f"mode must be 'all', 'param' or 'opt', not {mode!r}")
        scope = global_scope() if scope is None else scope
        parameters = {parameter.name for parameter in self.all_parameters()}
        ops = [op for block in self.blocks for op in block.ops if not sub_blocks_of(op)]
        updates = [op for op in ops if role_of(op) == Role.OPTIMIZE]
        forward = _names_in(op for op in ops if role_of(op) == Role.FORWARD)
        of_optimizer = _names_in(updates) - forward - parameters
        wanted = {"param": parameters, "opt": of_optimizer, "all": parameters | of_optimizer}[mode]
        state = {}
        for variable in self.list_vars():
            if variable.persistable and variable.name in wanted:
                if not store_of(scope).has(variable.name):
                    raise RuntimeError(
                        f"'{variable.name}' has no value in this scope; run the startup program"
                    )
                state[variable.name] = scope.var(variable.name).get_tensor()
        if mode != "param" and updates:
            scaling = types_among(scope.local_var_names(), self.global_block().vars)
            state |= {name: scope.var(name).get_tensor() for name in scaling}
        return state

    def set_state_dict(self, state_dict: Mapping[str, Any], scope: Scope | None = None) -> None:
        """Give the state the values in `state_dict`. What is not named keeps its value.

        If a value does not fit, none is set.
        """
        if not isinstance(state_dict, Mapping):
            raise TypeError(f"expected a dict of arrays by name, not {type(state_dict).__name__}")
        state = [x for x in self.list_vars() if x.persistable]
        types = {x.name: x._type for x in state if x.name in state_dict}
        types |= types_among(state_dict, self.global_block().vars)
        arrays = fitted_arrays(types, state_dict)
        if unused := [name for name in state_dict if name not in types]:
            warn_user(f"the Program has no state named {unused}; ignoring it")
        store_of(scope or global_scope()).set_all(arrays)

    def _optimized_guard(self, param_and_grads: object = None) -> AbstractContextManager[None]:
        """Make the ops inside a part of the update, which a copy for testing leaves out."""
        return role_guard(Role.OPTIMIZE)

    def _lr_schedule_guard(self, is_with_opt: bool = False) -> AbstractContextManager[None]:
        return role_guard(Role.OPTIMIZE)

    def to_string(self, throw_on_error: bool = True, with_details: bool = False) -> str:
        """Return `str(self)`."""
        return str(self)

    def __str__(self) -> str:
        return "\n".join(map(str, self.blocks))


def version_of(program: Program) -> int:
    return program._version


def note_change(program: Program) -> None:
    """Have the next run compile the Program again."""
    program._version += 1


def own_options_of(program: Program) -> Mapping[str, object]:
    return program._own_options


def set_own_options(program: Program, options: Mapping[str, object]) -> None:
    program._own_options = options
    note_change(program)


def are_related(first: Program, second: Program) -> bool:
    """Whether they are one Program or clones of it."""
    return first._lineage is second._lineage


def host_values_of(program: Program) -> list[HostValues]:
    return program._host_values


def shared_state_of(program: Program) -> dict[int, Callable[[Scope], None]]:
    """For each dynamic tensor that is its state, by identity, what lends it to a run's scope."""
    return program._shared_state


def _names_in(ops: Iterable[Operator]) -> set[str]:
    return {name for op in ops for name in op.input_arg_names + op.output_arg_names}


def _forward_ops(ops: list[Operator]) -> list[Operator]:
    """Return the forward ops, and any gradients that they read, as a gradient penalty does."""
    read: set[str] = set()
    kept = []
    for op in reversed(ops):
        is_read = role_of(op) == Role.BACKWARD and not read.isdisjoint(op.output_arg_names)
        if role_of(op) == Role.FORWARD or is_read:
            read.update(op.input_arg_names)
            kept.append(op)
    return kept[::-1]
