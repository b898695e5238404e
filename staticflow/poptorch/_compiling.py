"""Traces a model on one micro-batch, and compiles it with its updates."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from staticflow._engine.program import Program, Scope, Variable, names, program_guard
from staticflow._engine.program.scope import store_of
from staticflow._engine.program.transaction import warn_user
from staticflow._engine.runtime.compiled_program import IpuCompiledProgram
from staticflow._engine.runtime.ipu_program import IpuProgram
from staticflow.frontends.aten import Capture, capture
from staticflow.frontends.aten.structures import outline
from staticflow.poptorch._enums import OutputMode
from staticflow.poptorch._errors import Error, as_poptorch_error
from staticflow.poptorch._options import Options
from staticflow.poptorch._recipes import Recipe
from staticflow.poptorch._replicas import declare_own_buffers
from staticflow.poptorch._signature import Call, Fetch, Signature, layout_of
from staticflow.poptorch._strategy import Placer, strategy_for
from staticflow.poptorch._training import Trainer
from staticflow.poptorch._updates import Layout
from staticflow.poptorch._weights import refresh, tensors_of

GRADIENT, UPDATED = "Gradient___", "UpdatedVar___"


class Compiled(NamedTuple):
    program: IpuProgram
    signature: Signature
    weights: Sequence[str]
    """The parameters and buffers that it holds."""
    trained: Sequence[str]
    """Those that a training step changes."""
    optimizer: tuple[Layout, Recipe] | None


def compile_model(
    model: torch.nn.Module,
    call: Call,
    forward: inspect.Signature,
    options: Options,
    trainer: Trainer | None,
    shared: Scope | None = None,
) -> Compiled:
    """Unless it is `shared`, the scope has the optimizer's initial state, and no weights yet."""
    arguments = call.described(forward)
    example = call.first_micro_batch(arguments, options._micro_batches)
    refresh(tensors_of(model).values())
    program, scope, placer, optimizer = Program(), shared or Scope(), Placer(), None
    with as_poptorch_error(), program_guard(program, Program()), names.guard():
        traced = capture(
            model,
            *example,
            wants_loss=bool(trainer),
            shard_of=placer.shard_of,
            moves_statistics=bool(trainer),
        )
        _require_fit_batching(traced, options)
        rows = declare_own_buffers(program, options, bool(trainer))
        store_of(scope).set_all({} if shared else rows)
        shards = placer.place(program, traced.blocks, options)
        strategy = strategy_for(options, bool(trainer), shards, program)
        if trainer and traced.loss is not None:
            layout, state = trainer.append_updates(traced.loss, traced.ties)
            optimizer = layout, trainer.recipe
            store_of(scope).set_all({} if shared else state)
            if traced.has_hooks:
                _warn_of_scaled_hooks(trainer.recipe, options)
        signature = _signature(call, arguments, traced, options, program, bool(trainer))
        compiler = IpuCompiledProgram(program, scope, strategy)
        compiled = compiler.compile(traced.inputs, signature.fetch_names)
    weights = list(dict.fromkeys(x.name for x in traced.state.values()))
    written = {name for op in program.global_block().ops for name in op.output_arg_names}
    trained = [name for name in weights if trainer and name in written]
    return Compiled(compiled, signature, weights, trained, optimizer)


def _require_fit_batching(traced: Capture, options: Options) -> None:
    if options._micro_batches == 1:
        return
    if traced.changes.reshapes or traced.changes.objects:
        raise Error(
            "forward changes the shape of an argument, or assigns to an attribute of one, which "
            "has no meaning for several micro-batches; do so to a copy"
        )
    if traced.returns_selections and options.output_mode is OutputMode.Sum:
        raise Error("results whose sizes depend on data cannot be added by OutputMode.Sum")
    if traced.hooked_after_accumulation and options.Training.gradient_accumulation > 1:
        raise Error(
            f"'{traced.hooked_after_accumulation[0]}' has a hook on its accumulated gradient, but "
            "hooks see one micro-batch at a time; use register_hook"
        )


def _warn_of_scaled_hooks(recipe: Recipe, options: Options) -> None:
    if recipe.overall["lossScaling"].value != 1 or options.Training.automatic_loss_scaling:
        warn_user("the model's gradient hooks see gradients that are multiplied by the loss scale")


def tensor_names(program: Program) -> dict[str, str]:
    """Return the variables that can be anchored, by their names in PopTorch."""
    return {
        GRADIENT + name.removesuffix("@GRAD") if name.endswith("@GRAD") else name: name
        for name in program.global_block().vars
    } | {UPDATED + x.name: x.name for x in program.all_parameters()}


def _signature(
    call: Call,
    arguments: dict[str, str],
    traced: Capture,
    options: Options,
    program: Program,
    training: bool,
) -> Signature:
    steps = options._micro_batches // options.replication_factor

    def fetch(name: str, mode: OutputMode, period: int) -> Fetch:
        if steps % period:
            raise Error(
                f"the output_return_period, {period}, must divide "
                f"deviceIterations x gradientAccumulation, which is {steps}"
            )
        default = OutputMode.Final if training else OutputMode.All
        return Fetch(name, default if mode is OutputMode.Default else mode, period)

    def output(x: Any) -> Any:
        how = options.output_mode, options.output_return_period
        return fetch(x.name, *how) if isinstance(x, Variable) else x

    known, anchors = tensor_names(program), {}
    for short_name, (name, mode, period) in options.anchored_tensors.items():
        if name not in known:
            raise Error(f"cannot anchor '{name}', which is none of the model's getTensorNames()")
        anchors[short_name] = fetch(known[name], mode, period)
    (leaves, structure), changes = call.leaves(), traced.changes
    tensors = [x for x in leaves if isinstance(x, torch.Tensor) and traced.depends_on_strides]
    return Signature(
        outline(structure),
        arguments,
        [x.name for x in traced.inputs],
        [(position, x.name) for position, x in changes.values.items()],
        traced.structure,
        [output(x) for x in traced.leaves],
        anchors,
        [changes.lines.get(position, "") for position in changes.values],
        changes.replaced,
        changes.reshapes,
        changes.objects,
        list(map(layout_of, tensors)),
    )
