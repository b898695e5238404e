"""Paddle's attribute names for an optimizer's settings, which programs read and assign."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from staticflow._engine.program import Variable, builder
from staticflow._engine.program.transaction import warn_user
from staticflow.optimizer.controls import OptimizerControls
from staticflow.optimizer.hyperparameters import Group


class Attribute:
    """A setting that lives elsewhere in the optimizer, under the name `key`."""

    def __init__(self, key: str) -> None:
        self.key = key

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, optimizer: OptimizerControls | None, owner: type | None = None) -> Any:
        return self if optimizer is None else self.read(optimizer)

    def __set__(self, optimizer: OptimizerControls, value: Any) -> None:
        def assign() -> None:
            old = self.read(optimizer)
            self.write(optimizer, value)
            is_same = old is value or (isinstance(old, int | float | str) and old == value)
            if optimizer._hyper.is_folded and not (is_same or self.reaches_runs(optimizer, value)):
                warn_user(
                    f"the new {self.name} holds from the next minimize on; "
                    "the Programs that this optimizer already trains keep the old one"
                )

        assign.__qualname__ = f"{type(optimizer).__name__}.{self.name}"
        builder(assign)()

    def read(self, optimizer: OptimizerControls) -> Any:
        raise NotImplementedError

    def write(self, optimizer: OptimizerControls, value: Any) -> None:
        raise NotImplementedError

    def reaches_runs(self, optimizer: OptimizerControls, value: Any) -> bool:
        """Return whether Programs that are already built follow a new value."""
        return False


class Hyperparameter(Attribute):
    def read(self, optimizer: OptimizerControls) -> Any:
        return optimizer._hyper.default.values[self.key]

    def write(self, optimizer: OptimizerControls, value: Any) -> None:
        hyper = optimizer._hyper
        hyper.change({hyper.default: {self.key: value}}, may_lag=True)
        optimizer._check_values()

    def reaches_runs(self, optimizer: OptimizerControls, value: Any) -> bool:
        return self.key in optimizer._hyper.default.scalars and not isinstance(value, Variable)


class Option(Attribute):
    """An entry of the optimizer's `_options`, which `check` validates."""

    def __init__(self, key: str, check: Callable[[Any], Any] = bool) -> None:
        self.key, self.check = key, check

    def read(self, optimizer: OptimizerControls) -> Any:
        return optimizer._options.get(self.key)

    def write(self, optimizer: OptimizerControls, value: Any) -> None:
        optimizer._set_option(self.key, self.check(value))


class Function(Attribute):
    """A function of a parameter, or None."""

    def read(self, optimizer: OptimizerControls) -> Any:
        return vars(optimizer).get(self.name)

    def write(self, optimizer: OptimizerControls, value: Any) -> None:
        if not (value is None or callable(value)):
            raise TypeError(f"{self.key} must be a function or None, not {value!r}")
        vars(optimizer)[self.name] = value


class Clip(Attribute):
    def read(self, optimizer: OptimizerControls) -> Any:
        return optimizer._hyper.default.clip

    def write(self, optimizer: OptimizerControls, value: Any) -> None:
        optimizer._hyper.default.set_clip(value)


class Regularization(Attribute):
    """The penalty on the gradient. Where the update op decays by itself, it comes on top."""

    def read(self, optimizer: OptimizerControls) -> Any:
        if optimizer._op_decays:
            return optimizer._added_penalty
        return optimizer._hyper.default.as_regularizer()

    def write(self, optimizer: OptimizerControls, value: Any) -> None:
        if optimizer._op_decays:
            optimizer._add_penalty(value)
        else:
            optimizer._hyper.set_penalty(optimizer._hyper.default, value, may_lag=True)

    def reaches_runs(self, optimizer: OptimizerControls, value: Any) -> bool:
        return not optimizer._op_decays and self.key in optimizer._hyper.default.scalars


class GroupView(dict[str, Any]):
    """A parameter group as Paddle shows it. Assigning an entry changes the group."""

    def __init__(self, optimizer: OptimizerControls, group: Group) -> None:
        super().__init__(params=group.members, grad_clip=group.clip, **group.values)
        self._optimizer, self._group = optimizer, group

    @builder
    def __setitem__(self, key: str, value: Any) -> None:
        self._optimizer._hyper.set_entry(self._group, key, value)
        self._optimizer._check_values()
        super().__setitem__(key, value)

    def update(self, *others: Any, **entries: Any) -> None:
        for key, value in dict(*others, **entries).items():
            self[key] = value
