"""A base class for tests that a model computes the same on IPUPlace as on CPUPlace."""

from __future__ import annotations

import unittest
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

import staticflow as paddle
from staticflow._engine.graph import Array
from staticflow._engine.strategy.ipu_strategy import check_strategy
from staticflow.static import Executor, IpuCompiledProgram, IpuStrategy, Program, Scope, Variable

__all__ = ["IpuTestCase"]

_Build = Callable[[int], Variable | Sequence[Variable]]
_Arrays = dict[str, Array]


class IpuTestCase(unittest.TestCase):
    """A `unittest.TestCase` that can check a strategy against plain runs on CPUPlace."""

    def assert_places_agree(
        self,
        build: _Build,
        feeds: Sequence[Mapping[str, ArrayLike]],
        strategy: IpuStrategy | None = None,
        *,
        rtol: float = 1e-5,
        atol: float = 1e-6,
        seed: int = 0,
    ) -> None:
        """Run a model on both places, from equal weights, and compare fetches and final weights.

        Args:
            build: Adds the model, and its optimizer if it trains, to the default programs. It is
                given a batch size for its inputs, and returns the variable or variables to fetch.
            feeds: One feed for each run of the compiled program. Axis 0 of each array holds the
                run's micro-batches, of `micro_batch_size` rows each.
            strategy: How to compile for IPUPlace; by default, `IpuStrategy()`.
            rtol, atol: As for `numpy.allclose`. NaN never agrees with anything.
            seed: Passed to `paddle.seed` before the weights are drawn.

        CPUPlace makes each update from one batch, of all the rows that the IPUs accumulate.
        """
        strategy = IpuStrategy() if strategy is None else strategy
        check_strategy(strategy)
        if isinstance(feeds, Mapping) or not feeds:
            raise ValueError("feeds must be a list that holds one dict for each run, at least one")
        batching = _Batching.of(strategy)
        runs = [batching.checked(feed) for feed in feeds]

        paddle.seed(seed)
        model = _Model.build(build, batching.micro_batch_size)
        ipu_scope = Scope()
        Executor(paddle.CPUPlace()).run(model.startup, scope=ipu_scope)
        cpu = _CpuRun(build, batching, _copy(ipu_scope), strategy.is_training)
        compiled = IpuCompiledProgram(model.main, ipu_scope, strategy).compile(
            list(runs[0]), model.fetches
        )

        def compare(what: str, on_ipu: Array, on_cpu: Array) -> None:
            message = f"{what} differs between IPUPlace (actual) and CPUPlace (desired)"
            np.testing.assert_allclose(on_ipu, on_cpu, rtol, atol, equal_nan=False, err_msg=message)

        ipu = Executor(paddle.IPUPlace())
        for run, feed in enumerate(runs):
            fetched = ipu.run(compiled, feed=feed, fetch_list=model.fetches, scope=ipu_scope)
            for name, actual, desired in zip(model.fetches, fetched, cpu.run(feed), strict=True):
                # The flat order is by micro-batch, whatever the leading axes are.
                compare(f"Fetch {name!r} of run {run}", actual.reshape(desired.shape), desired)
        for name in (parameter.name for parameter in model.main.all_parameters()):
            compare(f"Parameter {name!r}", _read(ipu_scope, name), _read(cpu.scope, name))


@dataclass(frozen=True)
class _Batching:
    micro_batch_size: int
    micro_batches_per_update: int
    updates_per_run: int

    @classmethod
    def of(cls, strategy: IpuStrategy) -> _Batching:
        option = strategy.get_option
        per_update = option("accumulation_factor") * option("replicated_graph_count")
        return cls(option("micro_batch_size"), per_update, option("batches_per_step"))

    @property
    def batch_size(self) -> int:
        return self.micro_batch_size * self.micro_batches_per_update

    def checked(self, feed: Mapping[str, ArrayLike]) -> _Arrays:
        arrays = {name: np.asarray(value) for name, value in feed.items()}
        rows = self.batch_size * self.updates_per_run
        for name, array in arrays.items():
            if array.shape[:1] != (rows,):
                raise ValueError(
                    f"Feed {name!r} has shape {list(array.shape)}, but a run takes {rows} rows: "
                    "batches_per_step x accumulation_factor x replicated_graph_count x "
                    "micro_batch_size"
                )
        return arrays


@dataclass(frozen=True)
class _Model:
    main: Program
    startup: Program
    fetches: list[str]

    @classmethod
    def build(cls, build: _Build, batch_size: int) -> _Model:
        main, startup = Program(), Program()
        # Restarting the counters gives every build the same parameter names.
        with paddle.static.program_guard(main, startup), paddle.utils.unique_name.guard():
            result = build(batch_size)
        fetches = list(result) if isinstance(result, Sequence) else [result]
        if not fetches or not all(isinstance(fetch, Variable) for fetch in fetches):
            raise TypeError(f"build must return the Variable or Variables to fetch, not {result!r}")
        return cls(main, startup, [fetch.name for fetch in fetches])


class _CpuRun:
    """Does on CPUPlace what a compiled program should do, with no stages or accumulation."""

    def __init__(self, build: _Build, batching: _Batching, scope: Scope, training: bool) -> None:
        self.scope = scope
        self._batching = batching
        self._executor = Executor(paddle.CPUPlace())
        model = _Model.build(build, batching.micro_batch_size)
        self._fetches = model.fetches
        self._micro_batch = model.main if training else model.main.clone(for_test=True)
        self._update = _Model.build(build, batching.batch_size).main if training else None

    def run(self, feed: _Arrays) -> list[Array]:
        """Return each fetch, with the run's micro-batches along a new axis 0."""
        fetched = []
        for batch in _split(feed, self._batching.updates_per_run):
            for part in _split(batch, self._batching.micro_batches_per_update):
                # Each micro-batch sees the weights from before the update, so it trains a copy.
                scratch = _copy(self.scope)
                fetched.append(
                    self._executor.run(self._micro_batch, part, self._fetches, scope=scratch)
                )
            if self._update is not None:
                self._executor.run(self._update, batch, scope=self.scope)
        return [np.stack(values) for values in zip(*fetched, strict=True)]


def _split(feed: _Arrays, count: int) -> Iterator[_Arrays]:
    for index in range(count):
        yield {name: np.split(array, count)[index] for name, array in feed.items()}


def _read(scope: Scope, name: str) -> Array:
    return np.array(scope.var(name).get_tensor())


def _copy(scope: Scope) -> Scope:
    copy = Scope()
    for name in scope.local_var_names():
        copy.var(name).get_tensor().set(_read(scope, name))
    return copy
