"""The base of a Model's callbacks, and those that steer or save its training."""

from __future__ import annotations

import math
import os
from typing import Any

import numpy as np

from staticflow._engine.formats.files import PathLike
from staticflow._engine.program import builder
from staticflow._engine.program.transaction import warn_user
from staticflow._launcher import get_rank
from staticflow.optimizer import lr
from staticflow.tensor.arguments import as_choice, as_float, as_int

Logs = dict[str, Any]


class Callback:
    """Override the methods for the events of interest. `self.model` is the Model.

    After a batch, `logs` holds "loss", each metric so far, "step" and "batch_size".
    """

    def __init__(self) -> None:
        self.model: Any = None
        self.params: dict[str, Any] = {}

    def set_params(self, params: dict[str, Any]) -> None:
        """Take the loop's "batch_size", "epochs", "steps", "verbose" and "metrics"."""
        self.params = params

    def set_model(self, model: Any) -> None:
        self.model = model

    def on_train_begin(self, logs: Logs | None = None) -> None:
        """Called before `fit`."""

    def on_train_end(self, logs: Logs | None = None) -> None:
        """Called after `fit`."""

    def on_eval_begin(self, logs: Logs | None = None) -> None:
        """Called before an evaluation."""

    def on_eval_end(self, logs: Logs | None = None) -> None:
        """Called after an evaluation."""

    def on_predict_begin(self, logs: Logs | None = None) -> None:
        """Called before `predict`."""

    def on_predict_end(self, logs: Logs | None = None) -> None:
        """Called after `predict`."""

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        """Called before each epoch of training."""

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        """Called after each epoch of training."""

    def on_train_batch_begin(self, step: int, logs: Logs | None = None) -> None:
        """Called before each batch of training."""

    def on_train_batch_end(self, step: int, logs: Logs | None = None) -> None:
        """Called after each batch of training."""

    def on_eval_batch_begin(self, step: int, logs: Logs | None = None) -> None:
        """Called before each batch of an evaluation."""

    def on_eval_batch_end(self, step: int, logs: Logs | None = None) -> None:
        """Called after each batch of an evaluation."""

    def on_predict_batch_begin(self, step: int, logs: Logs | None = None) -> None:
        """Called before each batch of `predict`."""

    def on_predict_batch_end(self, step: int, logs: Logs | None = None) -> None:
        """Called after each batch of `predict`."""


class ModelCheckpoint(Callback):
    """Saves the Model under `save_dir`, by its number every `save_freq` epochs, and as "final"."""

    @builder
    def __init__(self, save_freq: int = 1, save_dir: PathLike | None = None) -> None:
        super().__init__()
        self.save_freq, self.save_dir = as_int("save_freq", save_freq, at_least=1), save_dir

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        if epoch % self.save_freq == 0:
            self._save(str(epoch))

    def on_train_end(self, logs: Logs | None = None) -> None:
        self._save("final")

    def _save(self, name: str) -> None:
        if self.save_dir and not get_rank():
            path = os.path.abspath(os.path.join(self.save_dir, name))
            self.model.save(path)
            print(f"save checkpoint at {path}")


def _scheduler_of(model: Any) -> lr.LRScheduler | None:
    rate = model._optimizer.get_hyperparameters()["learning_rate"]
    return rate if isinstance(rate, lr.LRScheduler) else None


class LRScheduler(Callback):
    """Steps the optimizer's scheduler after each batch, as `fit` does by default, or each epoch."""

    @builder
    def __init__(self, by_step: bool = True, by_epoch: bool = False) -> None:
        super().__init__()
        if by_step and by_epoch:
            raise ValueError("by_step and by_epoch exclude each other; pass by_step=False")
        self.by_step, self.by_epoch = by_step, by_epoch

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        if self.by_epoch and (scheduler := _scheduler_of(self.model)):
            scheduler.step()

    def on_train_batch_end(self, step: int, logs: Logs | None = None) -> None:
        if self.by_step and (scheduler := _scheduler_of(self.model)):
            scheduler.step()


class _Watcher(Callback):
    """Follows one result of the evaluations. In "auto" mode, only an accuracy should rise."""

    def __init__(
        self, monitor: str, mode: str, patience: int, verbose: int, min_delta: float
    ) -> None:
        super().__init__()
        self.monitor, self.mode = monitor, as_choice("mode", mode, ("auto", "min", "max"))
        self.patience, self.verbose = as_int("patience", patience, at_least=0), verbose
        self.min_delta = abs(as_float("min_delta", min_delta))
        self._sign = 1 if mode == "max" or (mode == "auto" and "acc" in monitor) else -1
        self._worst = -self._sign * math.inf

    def _value_in(self, logs: Logs | None) -> float | None:
        if logs and self.monitor in logs:
            return float(np.ravel(logs[self.monitor])[0])
        warn_user(f"{type(self).__name__} monitors '{self.monitor}', which is not in {logs}")
        return None

    def _beats(self, value: float, best: float) -> bool:
        return self._sign * (value - best) > self.min_delta


class EarlyStopping(_Watcher):
    """Ends `fit` once `patience` evaluations in a row have not improved on the best.

    If `fit` has a `save_dir`, the best weights so far are kept there as "best_model".
    """

    @builder
    def __init__(
        self,
        monitor: str = "loss",
        mode: str = "auto",
        patience: int = 0,
        verbose: int = 1,
        min_delta: float = 0,
        baseline: float | None = None,
        save_best_model: bool = True,
    ) -> None:
        super().__init__(monitor, mode, patience, verbose, min_delta)
        self.baseline, self.save_best_model = baseline, save_best_model
        self.save_dir: PathLike | None = None
        self._start()

    def _start(self) -> None:
        self.best_value = self._worst if self.baseline is None else self.baseline
        self.wait_epoch = self.stopped_epoch = 0

    def on_train_begin(self, logs: Logs | None = None) -> None:
        self._start()

    def on_eval_end(self, logs: Logs | None = None) -> None:
        if (value := self._value_in(logs)) is None:
            return
        self.wait_epoch += 1
        self.stopped_epoch += 1
        if self._beats(value, self.best_value):
            self.best_value, self.wait_epoch = value, 0
            if self.save_best_model and self.save_dir and not get_rank():
                self.model.save(os.path.join(self.save_dir, "best_model"))
        if self.wait_epoch >= self.patience:
            self.model.stop_training = True
            if self.verbose:
                print(f"Epoch {self.stopped_epoch}: Early stopping.")


class ReduceLROnPlateau(_Watcher):
    """Multiplies the learning rate by `factor` after `patience` evaluations without progress."""

    @builder
    def __init__(
        self,
        monitor: str = "loss",
        factor: float = 0.1,
        patience: int = 10,
        verbose: int = 1,
        mode: str = "auto",
        min_delta: float = 1e-4,
        cooldown: int = 0,
        min_lr: float = 0,
    ) -> None:
        super().__init__(monitor, mode, patience, verbose, min_delta)
        if as_float("factor", factor, low=0) >= 1:
            raise ValueError(f"factor must be below 1, not {factor}")
        self.factor, self.cooldown, self.min_lr = factor, cooldown, min_lr
        self._start()

    def _start(self) -> None:
        self.best = self._worst
        self.wait = self.cooldown_counter = self.epoch = 0

    def on_train_begin(self, logs: Logs | None = None) -> None:
        self._start()

    def on_eval_end(self, logs: Logs | None = None) -> None:
        if (value := self._value_in(logs)) is None:
            return
        if _scheduler_of(self.model):
            warn_user("ReduceLROnPlateau leaves alone a learning rate that a scheduler decides")
            return
        self.epoch += 1
        self.cooldown_counter = max(self.cooldown_counter - 1, 0)
        if self._beats(value, self.best):
            self.best, self.wait = value, 0
        elif not self.cooldown_counter:
            self.wait += 1
            if self.wait >= self.patience:
                self._reduce(self.model._optimizer)

    def _reduce(self, optimizer: Any) -> None:
        if optimizer.get_lr() > self.min_lr:
            rate = max(optimizer.get_lr() * self.factor, self.min_lr)
            optimizer.set_lr(rate)
            self.cooldown_counter, self.wait = self.cooldown, 0
            if self.verbose:
                print(f"Epoch {self.epoch}: ReduceLROnPlateau lowers the learning rate to {rate}.")
