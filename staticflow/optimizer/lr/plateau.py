"""The schedule that watches a metric."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from staticflow._engine.eager.tensor import Tensor
from staticflow._engine.program import Variable, builder
from staticflow.optimizer.lr.base import LRScheduler, as_shrinking
from staticflow.tensor.arguments import as_choice, as_float


class ReduceOnPlateau(LRScheduler):
    """Multiplies the rate by `factor` once a metric has stalled for more than `patience` epochs."""

    @builder
    def __init__(
        self,
        learning_rate: float,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 0.0001,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float = 0,
        epsilon: float = 1e-08,
        verbose: bool = False,
    ) -> None:
        self.base_lr = self.last_lr = as_float("learning_rate", learning_rate, low=0)
        self.mode = as_choice("mode", str(mode).lower(), ["min", "max"])
        self.threshold_mode = as_choice(
            "threshold_mode", str(threshold_mode).lower(), ["rel", "abs"]
        )
        self.factor, self.threshold = (
            as_shrinking("factor", factor),
            as_float("threshold", threshold),
        )
        self.patience, self.cooldown = (
            as_float("patience", patience),
            as_float("cooldown", cooldown),
        )
        self.min_lr, self.epsilon = as_float("min_lr", min_lr), as_float("epsilon", epsilon)
        self.verbose = verbose
        self.last_epoch = self.num_bad_epochs = 0
        self.cooldown_counter: float = 0
        self.best: float | None = None

    def get_lr(self) -> float:
        return self.last_lr

    def state_keys(self) -> None:
        self.keys = ["cooldown_counter", "best", "num_bad_epochs", "last_epoch", "last_lr"]

    def step(self, metrics: ArrayLike, epoch: int | None = None) -> None:  # type: ignore[override]
        """Take the metric of one epoch, such as a fetched loss."""
        if isinstance(metrics, Tensor):
            metrics = np.array(metrics)
        if isinstance(metrics, Variable) or np.size(metrics) != 1:
            raise TypeError(f"metrics must be one number, such as a fetched loss, not {metrics!r}")
        metric = as_float("metrics", np.asarray(metrics).item())
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        if self.cooldown_counter > 0:
            self.cooldown_counter -= 1
        elif self._improves(metric):
            self.best, self.num_bad_epochs = metric, 0
        else:
            self.num_bad_epochs += 1
        if self.num_bad_epochs > self.patience:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
            lowered = max(self.last_lr * self.factor, self.min_lr)
            if self.last_lr - lowered > self.epsilon:
                self.last_lr = lowered
                self._announce()

    def _improves(self, metric: float) -> bool:
        if self.best is None:
            return True
        margin = self.threshold * (self.best if self.threshold_mode == "rel" else 1)
        return metric < self.best - margin if self.mode == "min" else metric > self.best + margin
