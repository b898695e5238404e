"""A saved model, its weights, and the handles of one caller."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from staticflow import static
from staticflow._engine.backends.cpu.working_memory import release_idle_blocks
from staticflow._engine.backends.environment import using_threads
from staticflow._engine.eager.tensor import tensor_of
from staticflow._engine.graph import Array
from staticflow._engine.program import Program, Scope, builder
from staticflow._engine.program.feeding import feeding_of
from staticflow._engine.program.scope import store_of
from staticflow._engine.program.store import read_only
from staticflow._engine.runtime import CPUPlace, Executor
from staticflow._engine.runtime.feeds import suggestion
from staticflow._engine.runtime.ipu_program import compilation_of
from staticflow._engine.runtime.program_cache import cache_of
from staticflow._engine.strategy.data import strategy_from
from staticflow.inference._config import Choices, Config, choices_of
from staticflow.inference._detections import counts_by_output
from staticflow.inference._handles import Tensor
from staticflow.tensor.arguments import as_int

if TYPE_CHECKING:
    from staticflow._engine.formats.models import Model


class Predictor:
    """Runs a saved model. Give each thread a `clone` of its own."""

    @builder
    def __init__(self, config: Config) -> None:
        self._choices = choices = choices_of(config)
        model, weights = _read(choices)
        self._program, self._inputs, self._outputs = model.program, model.feeds, model.fetches
        self._weights = {name: read_only(array) for name, array in weights.items()}
        self._counts = counts_by_output(self._program)
        # Paddle's Predictor takes any sizes that the ops do, whatever the export has declared.
        feeding_of(self._program).unchecked.update(self._inputs)
        cache_of(self._program).sizes_vary = True
        self._executor = Executor(CPUPlace())
        self._start()

    def _start(self) -> None:
        """Make all that clones do not share. In scopes of their own, they can run at once."""
        self._scope = Scope()
        store_of(self._scope).take_all(dict(self._weights))
        self._handles: dict[str, Tensor] = {}
        self._fetches: list[str] = []
        self._runnable: Program | static.CompiledProgram | None = None
        for name in self._outputs:
            self.get_output_handle(name)
        self._compiled()

    def clone(self) -> Predictor:
        """Return a Predictor with handles of its own, which shares the weights and the kernels."""
        twin = copy.copy(self)
        twin._start()
        return twin

    def get_input_names(self) -> list[str]:
        return list(self._inputs)

    def get_output_names(self) -> list[str]:
        return list(self._outputs)

    @builder
    def get_input_handle(self, name: str) -> Tensor:
        if name not in self._inputs:
            raise ValueError(f"the model has no input {name!r}, only {self._inputs}")
        return self._handle(name)

    @builder
    def get_output_handle(self, name: str) -> Tensor:
        """It may name any variable of the model, which later runs then compute too."""
        if name not in (variables := self._program.global_block().vars):
            hint = suggestion(str(name), variables)
            raise ValueError(f"the model has no output {name!r}{hint}, only {self._outputs}")
        for wanted in (name, self._counts.get(name, name)):
            if wanted not in self._fetches and wanted not in self._inputs:
                self._fetches.append(wanted)
                self._runnable = None
        return self._handle(name)

    def _handle(self, name: str) -> Tensor:
        if name not in self._handles:
            self._handles[name] = Tensor(name, self._program.global_block().var(name).dtype)
        return self._handles[name]

    def run(self, inputs: Sequence[Any] | None = None) -> list[Any] | None:
        """Run on what the input handles hold. Given a list of the inputs, return the outputs."""
        if inputs is not None:
            if not isinstance(inputs, list | tuple) or len(inputs) != len(self._inputs):
                raise ValueError(f"run takes a list with a tensor for each of {self._inputs}")
            for name, given in zip(self._inputs, inputs, strict=True):
                self._handle(name).share_external_data(given)
        handles = [self._handle(name) for name in self._inputs]
        feed = {x._name: x._as_feed() for x in handles if x._array is not None}
        for name in self._fetches:  # A run that fails must not leave the last one's results.
            self._handle(name)._release()
        is_dense = not feeding_of(self._program).tables
        with using_threads(self._choices.threads):
            results = self._executor.run(
                self._compiled(), feed, self._fetches, scope=self._scope, return_numpy=is_dense
            )
        for name, result in () if is_dense else zip(self._fetches, results, strict=True):
            self._handles[name].set_lod(result.lod())
        self._hand_out(dict(zip(self._fetches, map(np.asarray, results), strict=True)))
        if inputs is None:
            return None
        return [tensor_of(self._handles[name].copy_to_cpu()) for name in self._outputs]

    def _hand_out(self, results: dict[str, Array]) -> None:
        runnable = self._compiled()
        axes = len(compilation_of(runnable).leading_axes) if self._choices.uses_ipus else 0
        for name, array in results.items():
            handle = self._handle(name)
            if name in self._counts:
                counts = results[self._counts[name]]
                array = array[np.arange(array.shape[-2]) < counts.sum(-1, keepdims=True)]
                handle.set_lod([list(itertools.accumulate(counts.ravel().tolist(), initial=0))])
            elif axes and array.ndim > axes and not handle.lod():  # Join the micro-batches.
                array = array.reshape(-1, *array.shape[axes + 1 :])
            handle._hold(array)

    def _compiled(self) -> Any:
        if self._runnable is None:
            choices = self._choices
            rewrites = {
                "enable_batch_norm_folding": choices.rewrites and choices.folds_batch_norms,
                "enable_fused_attention": choices.rewrites,
                "enable_winograd": choices.rewrites,
            }
            if choices.uses_ipus:
                strategy = strategy_from(_ipu_options(choices) | rewrites)
                compiler = static.IpuCompiledProgram(self._program, self._scope, strategy)
                with using_threads(choices.threads):
                    self._runnable = compiler.compile(self._inputs, self._fetches)
            else:
                switches = static.BuildStrategy(**rewrites)  # type: ignore[arg-type]
                self._runnable = static.CompiledProgram(self._program, switches)
        return self._runnable

    def clear_intermediate_tensor(self) -> None:
        """Let the system take back the working memory of runs. Compiled code is kept."""
        release_idle_blocks()

    def try_shrink_memory(self) -> int:
        """Drop the handles' values and the working memory, and return how many bytes that is."""
        return sum(x._release() for x in self._handles.values()) + release_idle_blocks()

    @builder
    def register_output_hook(self, hook: object) -> None:
        """Raise NotImplementedError: ops are fused, so most of their results never exist."""
        raise NotImplementedError("ops are fused; ask get_output_handle for an inner variable")

    register_input_hook = register_output_hook
    # As Paddle 1 calls them.
    get_input_tensor, get_output_tensor, zero_copy_run = get_input_handle, get_output_handle, run


def _read(choices: Choices) -> tuple[Model, dict[str, Array]]:
    from staticflow._engine.formats import models  # Protobuf is loaded on first use.

    if isinstance(choices.program, bytes):
        return models.read_model(choices.program, choices.weights)
    if not (path := choices.folder or choices.program):
        raise ValueError("the Config names no model; call its set_model or set_model_buffer")
    if isinstance(choices.weights, bytes):
        return models.read_model(path, choices.weights)
    return models.read_at(path, [choices.weights] if choices.weights else None)


def _ipu_options(choices: Choices) -> dict[str, Any]:
    options: dict[str, Any] = {"is_training": False, **choices.ipu_options}
    if options.get("enable_fp16"):
        raise NotImplementedError("ipu_enable_fp16 is not supported; export the model in float16")
    replicas = options.get("replicated_graph_count", 1)
    is_cut = options.get("num_ipus", 1) > replicas or options.get("enable_pipelining", False)
    switches = {"enable_manual_shard": is_cut, "need_avg_shard": is_cut}
    return options | switches | {"enable_replicated_graphs": replicas > 1}


@builder
def create_predictor(config: Config) -> Predictor:
    """Load the model that `config` names. Later changes to `config` do not reach the Predictor."""
    return Predictor(config)


class PredictorPool:
    """A Predictor and its clones, one for each of `size` threads."""

    @builder
    def __init__(self, config: Config, size: int = 1) -> None:
        clones, first = as_int("size", size, at_least=1) - 1, Predictor(config)
        self._predictors = [first, *[first.clone() for _ in range(clones)]]

    @builder
    def retrieve(self, idx: int) -> Predictor:
        if not 0 <= idx < len(self._predictors):
            raise IndexError(f"the pool has {len(self._predictors)} Predictors, so none at {idx}")
        return self._predictors[idx]

    retrive = retrieve  # As Paddle 2 spells it.
