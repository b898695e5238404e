"""The callback that prints a Model's progress, as lines or as a bar."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from time import perf_counter

import numpy as np
from tqdm import tqdm

from staticflow._engine.program import builder
from staticflow.hapi.callbacks import Callback, Logs
from staticflow.tensor.arguments import as_int

_BAR = "step {n_fmt}/{total_fmt} [{bar:30}]{desc} - ETA: {remaining}"


def _figure(value: object) -> str:
    if not isinstance(value, float | np.floating):
        return str(value)
    return f"{value:.4f}" if abs(float(value)) > 1e-3 else f"{value:.4e}"


def _duration(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:.0f}s"
    return f"{seconds * 1e3:.0f}ms" if seconds >= 1e-3 else f"{seconds * 1e6:.0f}us"


class _Pass:
    """The report on one pass over the data."""

    def __init__(self, steps: int | None, names: Sequence[str], period: int, verbose: int) -> None:
        self._steps, self._names, self._period, self._verbose = steps, names, period, verbose
        self._done = self._shown = self._samples = self._width = 0
        self._start = self._last_end = perf_counter()
        self._reading = 0.0

    def begin_batch(self) -> None:
        self._reading += perf_counter() - self._last_end

    def end_batch(self, logs: Logs | None) -> None:
        self._done += 1
        self._samples += (logs or {}).get("batch_size", 1)
        if self._done % self._period == 0:
            self._show(logs or {})
        self._last_end = perf_counter()

    def end(self, logs: Logs | None, title: str = "") -> None:
        if self._shown != self._done:
            self._show(logs or {})
        if self._width:
            print()
        if self._verbose and title:
            print(f"{title} samples: {self._samples}")

    def _show(self, logs: Logs) -> None:
        done, steps, elapsed = self._done, self._steps, perf_counter() - self._start
        self._shown = done
        fields = {x: " ".join(map(_figure, np.ravel(logs[x]))) for x in self._names if x in logs}
        if self._verbose == 3:
            fields["avg_reader_cost"] = f"{self._reading / done:.5f} sec"
            fields["avg_batch_cost"] = f"{(elapsed - self._reading) / done:.5f} sec"
            fields["ips"] = f"{self._samples / elapsed:.5f} samples/sec"
        text = "".join(f" - {name}: {x}" for name, x in fields.items())
        text += f" - {_duration(elapsed / done)}/step"
        if self._verbose == 1 and steps:
            line = tqdm.format_meter(done, steps, elapsed, None, text, ".>=", bar_format=_BAR)
            sys.stdout.write(f"\r{line:{self._width}}")
            sys.stdout.flush()
            self._width = len(line)
        elif self._verbose:
            count = f"{done:{len(str(steps))}}/{steps}" if steps else f"{done:3}"
            print(f"step {count}{text}", flush=True)


class ProgBarLogger(Callback):
    """Reports every `log_freq` batches: `verbose` 1 is a bar, 2 a line, and 3 adds timings."""

    @builder
    def __init__(self, log_freq: int = 1, verbose: int = 2) -> None:
        super().__init__()
        self.log_freq, self.verbose = as_int("log_freq", log_freq, at_least=1), verbose

    def _begin(self, title: str, facts: Logs | None) -> None:
        if self.verbose:
            print(title)
        steps, names = (facts or {}).get("steps"), (facts or {}).get("metrics", [])
        self._pass = _Pass(steps, names, self.log_freq, self.verbose)

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        self._begin(f"Epoch {epoch + 1}/{self.params['epochs']}", self.params)

    def on_eval_begin(self, logs: Logs | None = None) -> None:
        self._begin("Eval begin...", logs)

    def on_predict_begin(self, logs: Logs | None = None) -> None:
        self._begin("Predict begin...", logs)

    def on_train_batch_begin(self, step: int, logs: Logs | None = None) -> None:
        self._pass.begin_batch()

    def on_train_batch_end(self, step: int, logs: Logs | None = None) -> None:
        self._pass.end_batch(logs)

    on_eval_batch_begin = on_predict_batch_begin = on_train_batch_begin
    on_eval_batch_end = on_predict_batch_end = on_train_batch_end

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        self._pass.end(logs)

    def on_eval_end(self, logs: Logs | None = None) -> None:
        self._pass.end(logs, "Eval")

    def on_predict_end(self, logs: Logs | None = None) -> None:
        self._pass.end(logs, "Predict")
