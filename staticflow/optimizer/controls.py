"""The side of an optimizer that is used between runs: its values and its state."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

from staticflow._engine.eager.tensor import Tensor
from staticflow._engine.program import (
    Program,
    Scope,
    Variable,
    builder,
    global_scope,
    on_failure,
)
from staticflow._engine.program.program import host_values_of
from staticflow._engine.program.scope import store_of
from staticflow.optimizer.hyperparameters import RATE, Hyperparameters
from staticflow.optimizer.lr import LRScheduler
from staticflow.optimizer.state import OptimizerState
from staticflow.optimizer.stepping import Stepper
from staticflow.regularizer import WeightDecayRegularizer
from staticflow.tensor.arguments import as_float

Rate = float | LRScheduler | Variable

_SCHEDULER_KEY = "LR_Scheduler"


class OptimizerControls:
    def __init__(self, hyperparameters: Hyperparameters) -> None:
        self._hyper, self._state = hyperparameters, OptimizerState()
        self._stepper = Stepper()
        self._options: dict[str, Any] = {}
        """The switches that `minimize` reads."""
        self._added_penalty: WeightDecayRegularizer | None = None

    def get_lr(self) -> float:
        """Return the learning rate of the next run."""
        return self._hyper.default.number(RATE)

    def set_lr(self, value: float) -> None:
        """Change the learning rate from the next run on."""
        if self._scheduler is not None:
            raise RuntimeError(
                "a scheduler decides this optimizer's learning rate; "
                "to drop it, call set_hyperparameters(learning_rate=...)"
            )
        self.set_hyperparameters(learning_rate=as_float("the learning rate", value))

    def set_lr_scheduler(self, scheduler: LRScheduler) -> None:
        """Take the learning rate from `scheduler` from the next run on."""
        if not isinstance(scheduler, LRScheduler):
            raise TypeError(f"expected an LRScheduler, not {scheduler!r}")
        self.set_hyperparameters(learning_rate=scheduler)

    def get_hyperparameters(self, group: int | None = None) -> dict[str, Any]:
        """Return the optimizer's hyper-parameters, or those of one parameter group."""
        return dict(self._hyper.numbered(group).values)

    @builder
    def set_hyperparameters(self, group: int | None = None, **values: Rate) -> None:
        """Change variable hyper-parameters from the next run on, with no new compilation."""
        self._hyper.change({self._hyper.numbered(group): values})
        self._check_values()

    @builder
    def update_from(self, other: OptimizerControls) -> None:
        """Take the hyper-parameters of another optimizer of this form, and keep the state."""
        if type(other) is not type(self):
            raise TypeError(f"a {type(self).__name__} cannot follow a {type(other).__name__}")
        ours, theirs = self._form(), other._form()
        if different := [name for name in ours if ours[name] != theirs[name]]:
            raise ValueError(
                f"the optimizers differ in {', '.join(different)}, which cannot change"
            )
        pairs = zip(self._hyper.all_groups, other._hyper.all_groups, strict=True)
        self._hyper.change({own: source.values.maps[0] for own, source in pairs}, replaces=True)

    @builder
    def state_dict(self, *, scope: Scope | None = None) -> dict[str, Any]:
        """Return a copy of the accumulators, the variable hyper-parameters and the scheduler."""
        scope = scope or global_scope()
        self._hyper.host.write(scope)
        state: dict[str, Any] = {}
        state |= self._stepper.state_dict() if self._is_dynamic else self._state.read(scope)
        if self._scheduler is not None:
            state[_SCHEDULER_KEY] = self._scheduler.state_dict()
        return state

    @builder
    def set_state_dict(self, state_dict: Mapping[str, Any], *, scope: Scope | None = None) -> None:
        """Restore a `state_dict`. In static mode, `minimize` and the startup program come first."""
        if not (self._state.types or self._is_dynamic):
            raise RuntimeError("this optimizer has no state yet; call minimize first")
        groups, scheduler = self._hyper.all_groups, self._scheduler
        if scheduler is not None and _SCHEDULER_KEY not in state_dict:
            raise ValueError(f"the state lacks '{_SCHEDULER_KEY}', which the scheduler needs")
        if self._is_dynamic:
            self._stepper.restore({k: x for k, x in state_dict.items() if k != _SCHEDULER_KEY})
            if scheduler is not None:
                scheduler.set_state_dict(state_dict[_SCHEDULER_KEY])
            return
        arrays = self._state.fitted(state_dict, [y for x in groups for y in x.scalars.values()])
        self._hyper.restore(arrays)
        if scheduler is not None:
            scheduler.set_state_dict(state_dict[_SCHEDULER_KEY])
        store_of(scope or global_scope()).set_all(arrays)

    def get_opti_var_name_list(self) -> list[str]:
        """Return the names of the accumulators."""
        scalars = {name for group in self._hyper.all_groups for name in group.scalars.values()}
        return [name for name in self._state.types if name not in scalars]

    @property
    def _is_dynamic(self) -> bool:
        return not self._hyper.is_folded and any(isinstance(x, Tensor) for x in self._hyper.members)

    def _check_values(self) -> None:
        """Raise if hyper-parameters that are each valid do not go together."""

    def _set_option(self, key: str, value: object) -> None:
        on_failure(functools.partial(setattr, self, "_options", self._options))
        self._options = self._options | {key: value}
        self._check_values()

    @property
    def _op_decays(self) -> bool:
        """Whether the update op applies `weight_decay`, apart from any `regularization`."""
        return False

    def _add_penalty(self, regularizer: object) -> None:
        if not isinstance(regularizer, WeightDecayRegularizer | None):
            raise TypeError(f"regularization must be L1Decay, L2Decay or None, not {regularizer!r}")
        self._added_penalty = regularizer

    @property
    def _scheduler(self) -> LRScheduler | None:
        rate = self._hyper.default.values[RATE]
        return rate if isinstance(rate, LRScheduler) else None

    def _form(self) -> dict[str, object]:
        """Return, by the argument that decides it, what a Program cannot change."""
        groups = self._hyper.all_groups
        return {
            "parameter groups": [group.member_names for group in self._hyper.groups],
            "grad_clip": [g.clip and (type(g.clip), vars(g.clip)) for g in groups],
            "the kind of weight_decay": [group.penalty for group in groups],
            "regularization": (x := self._added_penalty) and (type(x), vars(x)),
        } | self._options

    def _attach(self, program: Program) -> None:
        """Let the runs of `program` follow the scheduler, and values that are set later."""
        on_failure(functools.partial(setattr, self._hyper, "is_folded", self._hyper.is_folded))
        self._hyper.is_folded = True
        self._hyper.publish()
        if self._hyper.host not in host_values_of(program):
            host_values_of(program).append(self._hyper.host)
            on_failure(host_values_of(program).pop)
        if self._scheduler is not None:
            program.lr_scheduler = self._scheduler
