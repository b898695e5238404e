"""What all schedulers share."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from staticflow._engine.program import builder
from staticflow._engine.program.transaction import warn_user
from staticflow.tensor.arguments import as_float, as_int


class LRScheduler:
    """A learning rate that depends on the epoch. A subclass defines `get_lr`.

    Each run of a Program reads the current rate. Only `step` moves on to the next.
    """

    @builder
    def __init__(
        self, learning_rate: float = 0.1, last_epoch: int = -1, verbose: bool = False
    ) -> None:
        self.base_lr = self.last_lr = as_float("learning_rate", learning_rate, low=0)
        self.last_epoch, self.verbose = as_int("last_epoch", last_epoch, at_least=-1), verbose
        self.step()

    def __call__(self) -> float:
        """Return the current rate."""
        return self.last_lr

    def get_lr(self) -> float:
        """Compute the rate of `last_epoch`."""
        raise NotImplementedError(f"{type(self).__name__} must define get_lr")

    def step(self, epoch: int | None = None) -> None:
        """Move to the next epoch, or to `epoch`."""
        previous, self.last_epoch = self.last_epoch, self.last_epoch + 1 if epoch is None else epoch
        try:
            self.last_lr = self.get_lr() if epoch is None else self._get_closed_form_lr()
        except BaseException:
            self.last_epoch = previous
            raise
        self._announce()

    def state_keys(self) -> None:
        """Set `keys` to the names of the attributes that `state_dict` saves."""
        self.keys = ["last_epoch", "last_lr"]

    def state_dict(self) -> dict[str, Any]:
        """Return where the schedule stands."""
        self.state_keys()
        return {key: getattr(self, key) for key in self.keys if hasattr(self, key)}

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Continue from a `state_dict`."""
        self.state_keys()
        if missing := [key for key in self.keys if key not in state_dict]:
            raise RuntimeError(f"the state lacks {missing}, which {type(self).__name__} needs")
        if unused := [key for key in state_dict if key not in self.keys]:
            warn_user(f"{type(self).__name__} ignores the state {unused}")
        for key in self.keys:
            setattr(self, key, state_dict[key])

    def set_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Do `set_state_dict`."""
        self.set_state_dict(state_dict)

    def _get_closed_form_lr(self) -> float:
        """Compute the rate after a jump, when `last_lr` is not that of the epoch before."""
        return self.get_lr()

    def _announce(self) -> None:
        if self.verbose:
            kind = type(self).__name__
            print(f"Epoch {self.last_epoch}: {kind} set learning rate to {self.last_lr}.")


def as_shrinking(name: str, given: float) -> float:
    if (factor := as_float(name, given, 0, 1)) == 1:
        raise ValueError(f"{name} must be below 1, or the rate would never fall")
    return factor
