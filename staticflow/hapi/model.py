"""A network with its loss, metrics and optimizer, and the loops over its data."""

from __future__ import annotations

import inspect
import itertools
import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from staticflow import jit
from staticflow._engine.formats.files import PathLike
from staticflow._engine.graph import Array
from staticflow._engine.program import Parameter, builder
from staticflow._engine.program.mode import MODE
from staticflow._engine.program.transaction import warn_user
from staticflow._launcher import get_rank, get_world_size
from staticflow.distributed.groups import whole_job
from staticflow.hapi import checkpoints
from staticflow.hapi.callbacks import Callback, EarlyStopping, Logs, LRScheduler, ModelCheckpoint
from staticflow.hapi.model_summary import summary
from staticflow.hapi.progress import ProgBarLogger
from staticflow.hapi.steps import (
    DynamicSteps,
    Objective,
    Outcome,
    Precision,
    StaticSteps,
    as_list,
    keeping_modes,
)
from staticflow.io import DataLoader, Dataset, DistributedBatchSampler, IterableDataset
from staticflow.metric import Metric
from staticflow.nn.layer import Layer, require_layer
from staticflow.static import InputSpec
from staticflow.tensor.arguments import as_int, as_ints
from staticflow.utils.nests import flatten

Specs = InputSpec | Sequence[InputSpec] | Mapping[str, InputSpec] | None
Callbacks = Callback | Sequence[Callback] | None


class Model:
    """Trains, evaluates and runs a Layer, in either mode.

    A batch holds the network's inputs and then the labels. `inputs` and `labels` describe them,
    which static mode needs. The loss and each metric get the network's outputs and the labels.
    """

    @builder
    def __init__(self, network: Layer, inputs: Specs = None, labels: Specs = None) -> None:
        self.network = require_layer("network", network)
        self.mode, self.stop_training = "train", False
        arguments = inspect.signature(network.forward).parameters.values()
        self._arguments = [x for x in arguments if x.kind <= x.POSITIONAL_OR_KEYWORD]
        if isinstance(inputs, Mapping):
            inputs = [inputs[x.name] for x in self._arguments if x.name in inputs]
        self._inputs, self._labels = _specs("inputs", inputs), _specs("labels", labels)
        if MODE.is_static and not self._inputs:
            raise TypeError("in static mode, inputs must describe the network's inputs")
        self._seen_inputs: list[InputSpec] = []
        self._optimizer: Any = None
        self._loss: Callable[..., Any] | None = None
        self._metrics: list[Metric] = []
        self._prepared: DynamicSteps | StaticSteps | None = None

    def prepare(
        self,
        optimizer: Any = None,
        loss: Callable[..., Any] | None = None,
        metrics: Metric | Sequence[Metric] | None = None,
        amp_configs: str | Mapping[str, Any] | None = None,
    ) -> None:
        """Choose the optimizer, the loss, the metrics and the level of mixed precision."""
        if not (loss is None or callable(loss)):
            raise TypeError(f"loss must be a Layer or a function, not {type(loss).__name__}")
        if wrong := [x for x in as_list(metrics) if not isinstance(x, Metric)]:
            raise TypeError(f"a metric must be an instance of metric.Metric, not {wrong[0]!r}")
        parts = self.network, Objective(loss, as_list(metrics)), optimizer
        precision = Precision.of(amp_configs)
        if MODE.is_static:
            self._prepared = StaticSteps(*parts, precision, self._inputs, self._labels)
        else:
            self._prepared = DynamicSteps(*parts, precision)
        self._optimizer, self._loss, self._metrics = optimizer, loss, as_list(metrics)

    def train_batch(self, inputs: Any, labels: Any = None, update: bool = True) -> Any:
        """Train on one batch, and return its losses, or those and its metrics.

        Without `update`, the gradients only add up.
        """
        if self._optimizer is None or self._loss is None:
            raise RuntimeError("training needs prepare(optimizer, loss) first")
        self.mode = "train"
        return self._counted(self._steps.train(self._noted(inputs), as_list(labels), update))

    def eval_batch(self, inputs: Any, labels: Any = None) -> Any:
        """Return one batch's losses, its metrics, or both as a pair."""
        self.mode = "eval"
        return self._counted(self._steps.evaluate(self._noted(inputs), as_list(labels)))

    def predict_batch(self, inputs: Any) -> list[Array]:
        """Return the network's outputs for one batch."""
        self.mode = "test"
        return self._steps.predict(self._noted(inputs))

    def fit(
        self,
        train_data: Any = None,
        eval_data: Any = None,
        batch_size: int | Sequence[int] = 1,
        epochs: int = 1,
        eval_freq: int = 1,
        log_freq: int = 10,
        save_dir: PathLike | None = None,
        save_freq: int = 1,
        verbose: int = 2,
        drop_last: bool = False,
        shuffle: bool = True,
        num_workers: int = 0,
        callbacks: Callbacks = None,
        accumulate_grad_batches: int = 1,
        num_iters: int | None = None,
    ) -> None:
        """Train on a Dataset or an iterable of batches, and evaluate every `eval_freq` epochs.

        `batch_size` may be a pair, for training and for evaluating. `num_iters` is a number of
        batches to train on, which takes the place of `epochs`.
        """
        sizes = as_ints("batch_size", batch_size, at_least=1)
        if len(sizes) not in (1, 2):
            raise ValueError(f"batch_size must be one size or two, not {batch_size!r}")
        period = as_int("accumulate_grad_batches", accumulate_grad_batches, at_least=1)
        eval_freq, epochs = as_int("eval_freq", eval_freq, 1), as_int("epochs", epochs, 0)
        loader = _loader(train_data, sizes[0], num_workers, shuffle, drop_last, get_world_size())
        held_out = None if eval_data is None else _loader(eval_data, sizes[-1], num_workers)
        if (length := _length(loader)) and num_iters is not None:
            epochs = math.ceil(num_iters / length)
        steps, left = _length(loader, num_iters), num_iters

        chosen = as_list(callbacks)
        for default in (ModelCheckpoint(save_freq, save_dir), LRScheduler()):
            chosen += [] if any(isinstance(x, type(default)) for x in chosen) else [default]
        for stopper in (x for x in chosen if isinstance(x, EarlyStopping)):
            stopper.save_dir = save_dir or stopper.save_dir
            if held_out is None:
                warn_user("EarlyStopping needs eval_data")
        tell = self._audience(chosen, log_freq, verbose, sizes[0], epochs, steps)

        self.stop_training = False
        logs: Logs = {}
        tell("on_train_begin", {})
        for epoch in range(epochs):
            tell("on_epoch_begin", epoch, {})
            logs = self._epoch("train", itertools.islice(loader, left), tell, period)
            tell("on_epoch_end", epoch, logs)
            if held_out is not None and epoch % eval_freq == 0:
                self._evaluate(held_out, None, tell, must_agree=get_world_size() > 1)
            left = None if left is None else left - logs["step"] - 1
            if self.stop_training or left == 0:
                break
        tell("on_train_end", logs)

    def evaluate(
        self,
        eval_data: Any,
        batch_size: int = 1,
        log_freq: int = 10,
        verbose: int = 2,
        num_workers: int = 0,
        callbacks: Callbacks = None,
        num_iters: int | None = None,
    ) -> dict[str, Any]:
        """Return each metric over all batches, and as "loss" the losses of the last batch."""
        tell = self._audience(as_list(callbacks), log_freq, verbose, batch_size)
        logs = self._evaluate(_loader(eval_data, batch_size, num_workers), num_iters, tell)
        return {name: logs[name] for name in self._metrics_name()}

    def predict(
        self,
        test_data: Any,
        batch_size: int = 1,
        num_workers: int = 0,
        stack_outputs: bool = False,
        verbose: int = 1,
        callbacks: Callbacks = None,
    ) -> list[Any]:
        """Return, for each output, a tuple of its batches, or with `stack_outputs` one array."""
        loader = _loader(test_data, batch_size, num_workers)
        tell = self._audience(as_list(callbacks), 2, verbose, batch_size)
        logs: Logs = {}
        batches = []
        tell("on_predict_begin", {"steps": _length(loader)})
        for step, fields in enumerate(map(flatten, loader)):
            tell("on_predict_batch_begin", step, logs)
            batches.append(self.predict_batch(fields[: self._input_count(len(fields))]))
            logs.update(step=step, batch_size=_rows(fields[0]))
            tell("on_predict_batch_end", step, logs)
        tell("on_predict_end", logs)
        return [_joined(x) if stack_outputs else x for x in zip(*batches, strict=True)]

    def save(self, path: PathLike, training: bool = True) -> None:
        """Write a checkpoint with this prefix, or without `training` an inference model."""
        if not os.path.basename(prefix := os.fspath(path)):
            raise ValueError(f"path must end in a prefix for the files' names, unlike '{prefix}'")
        if training:
            checkpoints.write(prefix, self.network, self._optimizer, self._steps.scaler)
        elif isinstance(self._steps, StaticSteps):
            self._steps.export(prefix)
        else:
            self._export(prefix)

    def load(
        self, path: PathLike, skip_mismatch: bool = False, reset_optimizer: bool = False
    ) -> None:
        """Read a checkpoint. `skip_mismatch` skips weights that are absent or of other shapes."""
        optimizer = None if reset_optimizer else self._optimizer
        checkpoints.read(
            os.fspath(path), self.network, optimizer, self._steps.scaler, skip_mismatch
        )

    def parameters(self, include_sublayers: bool = True) -> list[Parameter]:
        """Return the network's parameters."""
        return self.network.parameters(include_sublayers)

    def summary(self, input_size: Any = None, dtype: Any = None) -> dict[str, int]:
        """Do `paddle.summary`, by default for the Model's inputs."""
        return summary(self.network, input_size or self._inputs or self._seen_inputs or None, dtype)

    @property
    def _steps(self) -> DynamicSteps | StaticSteps:
        if self._prepared is None:
            self.prepare()
        assert self._prepared is not None
        return self._prepared

    def _export(self, prefix: str) -> None:
        with keeping_modes(self.network):
            self.network.eval()
            jit.save(self.network, prefix, self._inputs or self._seen_inputs or None)

    def _noted(self, inputs: Any) -> list[Any]:
        fields = as_list(inputs)
        if not (self._inputs or self._seen_inputs) and all(hasattr(x, "dtype") for x in fields):
            self._seen_inputs = [InputSpec([None, *x.shape[1:]][: x.ndim], x.dtype) for x in fields]
        return fields

    def _input_count(self, available: int) -> int:
        """Without specs, `forward` takes what it needs, and optional arguments what is to spare."""
        required = sum(x.default is x.empty for x in self._arguments)
        return len(self._inputs) or max(required, min(len(self._arguments) or available, available))

    def _counted(self, outcome: Outcome) -> Any:
        scores = [x.update(*marks) for x, marks in zip(self._metrics, outcome.marks, strict=True)]
        return (outcome.losses, scores) if outcome.losses and scores else outcome.losses or scores

    def _metrics_name(self) -> list[str]:
        names = [name for metric in self._metrics for name in as_list(metric.name())]
        return names if self._loss is None else ["loss", *names]

    def _audience(
        self,
        callbacks: list[Callback],
        log_freq: int,
        verbose: int,
        batch_size: int,
        epochs: int | None = None,
        steps: int | None = None,
    ) -> Callable[..., None]:
        """Return a function that calls one method of all the callbacks."""
        if verbose and not get_rank() and not any(isinstance(x, ProgBarLogger) for x in callbacks):
            callbacks = [ProgBarLogger(log_freq, verbose), *callbacks]
        params = {"batch_size": batch_size, "epochs": epochs, "steps": steps, "verbose": verbose}
        for callback in callbacks:
            callback.set_model(self)
            callback.set_params({**params, "metrics": self._metrics_name()})

        def tell(event: str, *arguments: object) -> None:
            for callback in callbacks:
                getattr(callback, event)(*arguments)

        return tell

    def _evaluate(
        self, loader: Any, limit: int | None, tell: Callable[..., None], must_agree: bool = False
    ) -> Logs:
        tell("on_eval_begin", {"steps": _length(loader, limit), "metrics": self._metrics_name()})
        logs = self._epoch("eval", itertools.islice(loader, limit), tell)
        if must_agree:  # Callbacks stop the training and change its rate by these.
            logs = whole_job().broadcast_object("sharing a Model's evaluation", logs, 0)
        tell("on_eval_end", logs)
        return logs

    def _epoch(
        self, phase: str, batches: Iterator[Any], tell: Callable[..., None], period: int = 1
    ) -> Logs:
        logs: Logs = {}
        self._reset_metrics()
        for step, (batch, is_due) in enumerate(_with_updates(batches, period)):
            fields = flatten(batch)
            count = self._input_count(len(fields) - (len(self._labels) or 1))
            tell(f"on_{phase}_batch_begin", step, logs)
            if phase == "train":
                result = self.train_batch(fields[:count], fields[count:], is_due)
            else:
                result = self.eval_batch(fields[:count], fields[count:])
            values = [x for metric in self._metrics for x in as_list(metric.accumulate())]
            if self._loss is not None:
                losses = result[0] if self._metrics else result
                values.insert(0, [float(np.mean(x)) for x in losses])
            if len(names := self._metrics_name()) != len(values):
                raise ValueError(f"the metrics are named {names}, but give {len(values)} values")
            logs.update(zip(names, values, strict=True), step=step, batch_size=_rows(fields[0]))
            tell(f"on_{phase}_batch_end", step, logs)
        if not logs:
            raise ValueError(f"the {phase} data gave no batch: it is too short, or is used up")
        self._reset_metrics()
        return logs

    def _reset_metrics(self) -> None:
        for metric in self._metrics:
            metric.reset()


def _specs(name: str, given: Specs) -> list[InputSpec]:
    specs = list(given.values()) if isinstance(given, Mapping) else as_list(given)
    if wrong := [x for x in specs if not isinstance(x, InputSpec)]:
        raise TypeError(f"{name} must be InputSpecs, not {type(wrong[0]).__name__}")
    return specs


def _loader(
    data: Any,
    size: int,
    workers: int,
    shuffle: bool = False,
    drop_last: bool = False,
    ranks: int = 1,
) -> Iterable[Any]:
    if isinstance(data, IterableDataset):
        return DataLoader(data, batch_size=size, drop_last=drop_last, num_workers=workers)
    if isinstance(data, Dataset):
        order = DistributedBatchSampler(data, size, ranks, get_rank() % ranks, shuffle, drop_last)
        return DataLoader(data, batch_sampler=order, num_workers=workers)
    if not (isinstance(data, Iterable) or hasattr(data, "__getitem__")):
        raise TypeError(f"the data must be a Dataset or give batches, unlike {type(data).__name__}")
    return data  # type: ignore[no-any-return]


def _length(loader: Any, limit: int | None = None) -> int | None:
    limit = None if limit is None else as_int("num_iters", limit, at_least=1)
    try:
        return min(len(loader), limit or len(loader))
    except TypeError:  # It is a stream.
        return None


def _with_updates(batches: Iterator[Any], period: int) -> Iterator[tuple[Any, bool]]:
    """Mark every `period`-th batch, and the last."""
    while group := list(itertools.islice(batches, period)):
        yield from ((batch, place == len(group)) for place, batch in enumerate(group, 1))


def _rows(field: Any) -> int:
    shape = np.shape(field)
    return int((shape() if callable(shape) else shape)[0])


def _joined(batches: Sequence[Array]) -> Array:
    """Vectors become rows, as in Paddle, if they have one length."""
    is_ragged = len({x.shape for x in batches}) > 1
    return np.concatenate(batches) if is_ragged else np.vstack(batches)
