"""One batch through a Model's network: recorded in dynamic mode, or fed to a Program."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from staticflow import amp, static
from staticflow._engine.eager.tensor import Tensor
from staticflow._engine.graph import Array
from staticflow._engine.program import Program, Variable, global_scope
from staticflow._engine.program.mode import MODE
from staticflow._engine.program.scope import store_of
from staticflow.autograd import no_grad
from staticflow.distributed import fleet, get_world_size
from staticflow.distributed.parallel import DataParallel
from staticflow.metric import Metric
from staticflow.nn.layer import Layer
from staticflow.static import InputSpec
from staticflow.tensor import add_n, to_tensor
from staticflow.tensor.arguments import as_choice
from staticflow.utils.nests import flatten, map_structure

_LEVELS = ("O0", "O1", "O2")
_LISTS = ("custom_white_list", "custom_black_list", "custom_black_varnames")
_STATIC_ONLY = ("custom_black_varnames", "use_fp16_guard")
_SCALING = (
    "init_loss_scaling",
    "incr_ratio",
    "decr_ratio",
    "incr_every_n_steps",
    "decr_every_n_nan_or_inf",
    "use_dynamic_loss_scaling",
    "use_fp16_guard",
)


def as_list(given: Any) -> list[Any]:
    if given is None:
        return []
    return list(given) if isinstance(given, list | tuple) else [given]


@contextmanager
def keeping_modes(network: Layer) -> Iterator[None]:
    """Give each sublayer its `training` flag back after the block."""
    flags = [(layer, layer.training) for layer in network.sublayers(include_self=True)]
    try:
        yield
    finally:
        for layer, is_training in flags:
            layer.training = is_training


class Precision(NamedTuple):
    level: str
    lists: dict[str, Any]
    scaling: dict[str, Any]

    @classmethod
    def of(cls, configs: str | Mapping[str, Any] | None) -> Precision:
        given = dict(configs) if isinstance(configs, Mapping) else {"level": configs or "O0"}
        level = as_choice("the level", given.pop("level", "O1" if given else "O0"), _LEVELS)
        for key in given:
            as_choice("a key of amp_configs", key, ("level", *_LISTS, *_SCALING))
        if not MODE.is_static and (wrong := [key for key in given if key in _STATIC_ONLY]):
            raise ValueError(f"'{wrong[0]}' of amp_configs is for static mode")
        lists = {key: given.pop(key) for key in _LISTS if key in given}
        return cls(level, lists, given)


class Outcome(NamedTuple):
    """Of one batch."""

    losses: list[Any]
    marks: list[list[Any]]
    """What each metric's `compute` returned."""


class Objective(NamedTuple):
    loss: Callable[..., Any] | None
    metrics: Sequence[Metric]

    def judge(self, outputs: Any, labels: Sequence[Any]) -> Outcome:
        arguments = [*as_list(outputs), *labels]
        losses = [] if self.loss is None else as_list(self.loss(*arguments))
        return Outcome(losses, [as_list(x.compute(*arguments)) for x in self.metrics])


def _total(losses: Sequence[Variable]) -> Any:
    return losses[0] if len(losses) == 1 else add_n(losses)


def _tensors(fields: Sequence[Any]) -> list[Any]:
    return [x if x is None or isinstance(x, Tensor) else to_tensor(x) for x in fields]


def _read(outcome: Outcome) -> Outcome:
    marks = [[np.array(x) for x in each] for each in outcome.marks]
    return Outcome([np.array(x) for x in outcome.losses], marks)


class DynamicSteps:
    def __init__(
        self, network: Layer, objective: Objective, optimizer: Any, precision: Precision
    ) -> None:
        self._network, self._objective, self._optimizer = network, objective, optimizer
        self._precision = precision
        if optimizer is not None and get_world_size() > 1 and not isinstance(network, DataParallel):
            self._network = DataParallel(network)
        self.scaler = None if precision.level == "O0" else amp.GradScaler(**precision.scaling)

    def train(self, inputs: Sequence[Any], labels: Sequence[Any], update: bool) -> Outcome:
        self._network.train()
        level, lists, _ = self._precision
        with amp.auto_cast(level != "O0", level=level, **lists):
            outputs = self._network(*_tensors(inputs))
            # The metrics are recorded before the update, so that one compiled step does it all.
            outcome = self._objective.judge(outputs, _tensors(labels))
        loss = _total(outcome.losses)
        (self.scaler.scale(loss) if self.scaler else loss).backward()
        if update:
            if self.scaler:
                self.scaler.step(self._optimizer)
                self.scaler.update()
            else:
                self._optimizer.step()
            self._optimizer.clear_grad()
            self._network.clear_gradients()
        return _read(outcome)

    def evaluate(self, inputs: Sequence[Any], labels: Sequence[Any]) -> Outcome:
        self._network.eval()
        with no_grad():
            return _read(self._objective.judge(self._network(*_tensors(inputs)), _tensors(labels)))

    def predict(self, inputs: Sequence[Any]) -> list[Array]:
        self._network.eval()
        with no_grad():
            return [np.array(x) for x in as_list(self._network(*_tensors(inputs)))]


class _Built(NamedTuple):
    program: Program
    feeds: list[Variable]
    results: Any
    """A nest of the variables to fetch."""


class StaticSteps:
    """A Program each for training, evaluating and predicting, which share the global Scope."""

    scaler = None

    def __init__(
        self,
        network: Layer,
        objective: Objective,
        optimizer: Any,
        precision: Precision,
        inputs: Sequence[InputSpec],
        labels: Sequence[InputSpec],
    ) -> None:
        self._network, self._inputs, self._labels = network, inputs, labels
        self._executor = static.Executor()
        if precision.level == "O2":
            raise NotImplementedError('a static Model keeps its weights in float32; use "O1"')
        with keeping_modes(network):
            network.eval()
            self._predicting = self._build(None)
            self._evaluating = self._build(objective)
            if optimizer is not None and objective.loss is not None:
                network.train()
                self._training = self._build(objective)
                if precision.level == "O1":
                    lists = static.amp.AutoMixedPrecisionLists(**precision.lists)
                    optimizer = static.amp.decorate(optimizer, lists, **precision.scaling)
                if get_world_size() > 1:
                    optimizer = fleet.distributed_optimizer(optimizer, fleet.DistributedStrategy())
                with static.program_guard(self._training.program):
                    optimizer.minimize(_total(self._training.results.losses))
        self._initialise_new_state()

    def train(self, inputs: Sequence[Any], labels: Sequence[Any], update: bool) -> Outcome:
        if not update:
            raise NotImplementedError(
                "a static Model updates at every batch; accumulate gradients in dynamic mode"
            )
        return Outcome(*self._run(self._training, [*inputs, *labels]))

    def evaluate(self, inputs: Sequence[Any], labels: Sequence[Any]) -> Outcome:
        return Outcome(*self._run(self._evaluating, [*inputs, *labels]))

    def predict(self, inputs: Sequence[Any]) -> list[Array]:
        return list(self._run(self._predicting, inputs))

    def export(self, path: str) -> None:
        program, feeds, outputs = self._predicting
        static.save_inference_model(path, feeds, outputs, self._executor, program=program)

    def _build(self, objective: Objective | None) -> _Built:
        program = scratch_program()
        with static.program_guard(program):
            inputs = _declared(self._inputs, "input")
            outputs = self._network(*inputs)
            if objective is None:
                return _Built(program, inputs, as_list(outputs))
            labels = _declared(self._labels, "label")
            return _Built(program, inputs + labels, objective.judge(outputs, labels))

    def _initialise_new_state(self) -> None:
        """Weights that have been trained or loaded keep their values."""
        startup, store = static.default_startup_program().clone(), store_of(global_scope())
        ops = startup.global_block().ops
        ops[:] = [op for op in ops if not all(map(store.has, op.output_arg_names))]
        self._executor.run(startup)

    def _run(self, built: _Built, fields: Sequence[Any]) -> Any:
        names = [x.name for x in built.feeds]
        if len(fields) != len(names):
            raise ValueError(f"the Model's specs name {names}, but a batch holds {len(fields)}")
        feed = dict(zip(names, fields, strict=True))
        fetched = iter(self._executor.run(built.program, feed, flatten(built.results)))
        return map_structure(lambda _: next(fetched), built.results)


def scratch_program() -> Program:
    """Copy the default Program for its weights, without the ops that need the script's feeds."""
    program = static.default_main_program().clone(for_test=True)
    block = program.global_block()
    fed, kept = {x.name for x in block.vars.values() if x.is_data}, []
    for op in block.ops:
        if fed.isdisjoint(op.input_arg_names):
            kept.append(op)
        else:
            fed.update(x for x in op.output_arg_names if not block.var(x).persistable)
    block.ops[:] = kept
    return program


def _declared(specs: Sequence[InputSpec], stem: str) -> list[Variable]:
    return [static.data(x.name or f"{stem}_{i}", x.shape, x.dtype) for i, x in enumerate(specs)]
