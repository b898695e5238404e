"""Runs a converted function under an IpuStrategy. In training, each call is also an update."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from staticflow._engine.eager.sharing import shared_tensors
from staticflow._engine.eager.tensor import tensor_of
from staticflow._engine.graph import FLOAT16, FLOAT32
from staticflow._engine.program import Program, Scope, Variable, append_backward, program_guard
from staticflow._engine.program.structures import map_leaves
from staticflow._engine.program.transaction import user_line
from staticflow._engine.runtime import Executor, IPUPlace, places
from staticflow._engine.runtime.compiled_program import IpuCompiledProgram
from staticflow._engine.strategy.ipu_strategy import CALLS, IpuStrategy, optimizer_of, with_defaults
from staticflow.jit._tracing import (
    Arguments,
    Function,
    described,
    key_of,
    layer_of,
    trace,
    variables_in,
    with_specs,
)
from staticflow.optimizer.base import Optimizer, dynamic_members, stepper_of
from staticflow.static.input_spec import InputSpec
from staticflow.tensor import add_n

_READ_AT_EACH_RUN = ("lr", "runtime_options.enable_eval")
_FACTORS = ("batches_per_step", "accumulation_factor", "replicated_graph_count")
_MAX_COMPILED = 8


def strategy_for_calls() -> IpuStrategy | None:
    return CALLS.newest if isinstance(places.default, IPUPlace) else CALLS.registered


class IpuCalls:
    """The compiled forms of one function."""

    def __init__(self, function: Function, input_spec: Sequence[Any] | None) -> None:
        self._function, self._input_spec = function, input_spec
        self._compiled: dict[Hashable, _Compiled] = {}

    def call(self, strategy: IpuStrategy, arguments: Arguments) -> Any:
        optimizer = _trainer(strategy)
        if strategy.enable_fp16:
            arguments = map_leaves(_halved, arguments)
        args, kwargs = map_leaves(lambda x: _micro_batch(x, strategy), described(arguments))
        specs = map_leaves(lambda x: _fixed_only(x, strategy), self._input_spec or [])
        traced = with_specs(args, specs), kwargs
        key = (
            key_of(self._function, traced),
            strategy,
            repr(with_defaults(strategy, _READ_AT_EACH_RUN)),
            optimizer
            and (
                optimizer,
                stepper_of(optimizer).key(optimizer, dynamic_members(optimizer, "step")),
            ),
        )
        if key not in self._compiled:
            if len(self._compiled) == _MAX_COMPILED:
                del self._compiled[next(iter(self._compiled))]
            self._compiled[key] = _Compiled(self._function, traced, strategy, optimizer)
        return self._compiled[key].run(variables_in([*arguments[0], *arguments[1].values()]))


def _trainer(strategy: IpuStrategy) -> Optimizer | None:
    optimizer: Optimizer | None = optimizer_of(strategy)
    if strategy.is_training and optimizer is None:
        raise RuntimeError(
            f"to_static ({user_line()}): the IpuStrategy trains, but has no optimizer; call its "
            "set_optimizer, set is_training to False, or leave it with release_patch"
        )
    return optimizer if strategy.is_training else None


def _halved(x: Any) -> Any:
    return x.astype(FLOAT16) if isinstance(x, Variable) and x.dtype == FLOAT32 else x


def _micro_batch(spec: Any, strategy: IpuStrategy) -> Any:
    if not isinstance(spec, InputSpec):
        return spec
    count, wanted = (
        math.prod(map(strategy.get_option, _FACTORS)),
        strategy.get_option("micro_batch_size"),
    )
    rows, rest = divmod((spec.shape[0] or 0) if spec.shape else 1, count)
    if rest or (wanted not in (1, rows) and count > 1):
        raise ValueError(
            f"to_static ({user_line()}): a tensor has shape {list(spec.shape)}, but a call takes "
            f"{count} micro-batches ({' x '.join(_FACTORS)}) of "
            f"{wanted if wanted > 1 else 'as many'} rows; drop or fill a short batch"
        )
    return replace(spec, shape=(rows, *spec.shape[1:]) if spec.shape else (), stop_gradient=True)


def _fixed_only(spec: Any, strategy: IpuStrategy) -> Any:
    """A spec without open sizes describes one micro-batch."""
    if not isinstance(spec, InputSpec) or -1 in spec.shape:
        return None
    return replace(spec, dtype=FLOAT16) if strategy.enable_fp16 and spec.dtype == FLOAT32 else spec


class _Compiled:
    def __init__(
        self,
        function: Function,
        arguments: Arguments,
        strategy: IpuStrategy,
        optimizer: Optimizer | None,
    ) -> None:
        if strategy.enable_fp16 and (layer := layer_of(function)):
            layer.to(dtype=FLOAT16)
        concrete = trace(function, arguments)
        self._outputs = concrete.outputs
        main, self._scope = concrete.main_program, Scope()
        self._feeds = [x.name for x in concrete.feeds]
        self._fetches = variables_in(concrete.outputs)
        Executor().run(concrete.startup_program, scope=self._scope)
        if optimizer:
            with program_guard(main, Program()):
                _append_training(main, self._fetches, optimizer, self._scope)
        compiler = IpuCompiledProgram(main, self._scope, strategy)
        self._program = compiler.compile(self._feeds, self._fetches)

    def run(self, inputs: Sequence[Variable]) -> Any:
        feed = {name: np.asarray(x) for name, x in zip(self._feeds, inputs, strict=True)}
        arrays = Executor().run(self._program, feed, self._fetches)
        pairs = zip(self._fetches, arrays, strict=True)
        tensors = {x.name: tensor_of(np.asarray(array, order="C")) for x, array in pairs}

        def result(x: Any) -> Any:
            return tensors[x.name] if isinstance(x, Variable) else x

        return map_leaves(result, self._outputs)


def _append_training(
    program: Program, outputs: Sequence[Variable], optimizer: Optimizer, scope: Scope
) -> None:
    losses, members = _losses(program, outputs), set(map(id, dynamic_members(optimizer, "step")))
    shared: Mapping[str, Any] = shared_tensors(program)
    trained = [name for name, x in shared.items() if id(x) in members and not x.stop_gradient]
    loss = losses[0] if len(losses) == 1 else add_n([x.sum() for x in losses])
    if not (trained and (pairs := append_backward(loss, trained))):
        raise ValueError(
            f"to_static ({user_line()}): the loss depends on none of the optimizer's parameters"
        )
    stepper_of(optimizer).append_shared(optimizer, pairs, scope)


def _losses(program: Program, outputs: Sequence[Variable]) -> list[Variable]:
    block = program.global_block()
    if marked := [op.output_arg_names[0] for op in block.ops if op.type == "identity_loss"]:
        return list(map(block.var, marked))
    passing = [
        op for op in block.ops if not all(block.var(x).stop_gradient for x in op.output_arg_names)
    ]
    read = {name for op in passing for name in op.input_arg_names}
    ends = {x.name: x for x in outputs if not (x.stop_gradient or x.name in read)}
    if len(ends) != 1:
        raise ValueError(
            f"to_static ({user_line()}): {len(ends)} results could be the loss; "
            "mark it with incubate.identity_loss"
        )
    return list(ends.values())
