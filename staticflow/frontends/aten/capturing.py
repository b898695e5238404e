"""From a module and example arguments to the inputs, state, outputs and loss of a Program."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import torch

from staticflow import tensor as sf
from staticflow._engine.program import Parameter, Variable, default_main_program
from staticflow._engine.program.block import declare_variable, unused_name
from staticflow.frontends.aten import marks
from staticflow.frontends.aten.aliasing import Alias, Memory, detached
from staticflow.frontends.aten.attributes import Attributes
from staticflow.frontends.aten.functions import tracing
from staticflow.frontends.aten.tensors import type_of
from staticflow.frontends.aten.torch_internals import pytree, without_functions
from staticflow.frontends.aten.tracer import Tracer
from staticflow.static.inputs import data


@dataclass(frozen=True)
class Capture:
    inputs: list[Variable]
    """One for each tensor among the arguments, in pytree order."""
    outputs: Any
    """The model's result, with Variables in place of tensors."""
    loss: Variable | None
    """A scalar: the sum of what was marked."""
    state: dict[str, Variable]
    """Parameters and buffers by qualified name. Tied ones share the Variable of the first name."""
    mutated: dict[int, Variable]
    """The final value of each changed input, by position in `inputs`. `out=` may resize one."""
    blocks: list[object]
    """The tags that were entered, each once, in order."""


def capture(
    model: torch.nn.Module,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    *,
    wants_loss: bool,
    shard_of: Callable[[object], tuple[int, int]],
) -> Capture:
    """Append one forward pass to the default Program. The model and arguments stay as they are.

    `shard_of` gives the IPU and the stage for a block's tag.
    """
    tracer = Tracer(shard_of)
    with without_functions():
        state = _declare_state(model, tracer)
        inputs: list[Variable] = []
        stand_ins: list[torch.Tensor] = []

        def declare_input(example: torch.Tensor) -> torch.Tensor:
            type, block = type_of(example), default_main_program().global_block()
            inputs.append(data(unused_name(block, "input"), type.shape, type.dtype))
            dense = torch.empty(example.shape, dtype=example.dtype, device="meta")
            stand_ins.append(tracer.stand_in(dense, inputs[-1]))
            return stand_ins[-1]

        args, kwargs = pytree.tree_map_only(torch.Tensor, declare_input, (args, kwargs))
    given = [tracer.alias_of(x) for x in stand_ins]

    with marks.collecting() as marked, closing(Attributes(model, tracer)) as attributes:
        try:
            with tracing(tracer):
                result = model(*args, **kwargs)
            assigned = attributes.assigned_buffers()
        except Exception:
            tracer.check_support()  # The zeros that stood in for a result may be the cause.
            raise
    tracer.check_support()

    with without_functions(), tracer.placed(marked.block):

        def final(tensor: torch.Tensor) -> Variable:
            return _unshared(tracer.read(tensor))

        outputs = pytree.tree_map_only(torch.Tensor, final, result)
        mutated = {}
        for position, (tensor, alias) in enumerate(zip(stand_ins, given, strict=True)):
            if tracer.alias_of(tensor).memory is not alias.memory:
                mutated[position] = final(tensor)
            elif alias.memory.version:
                mutated[position] = _unshared(alias.read())
        losses = [(tracer.read(x), line) for x, line in marked.losses]
        loss = sf.sum(_only_loss(losses)) if wants_loss else None
        tracer.reassign(assigned)
        _write_back(state, tracer, wants_loss)
    variables = {name: variable for name, (variable, _) in state.items()}
    return Capture(inputs, outputs, loss, variables, mutated, marked.blocks)


State = dict[str, tuple[Variable, Memory]]


def _declare_state(model: torch.nn.Module, tracer: Tracer) -> State:
    block = default_main_program().global_block()
    parameters = dict(model.named_parameters(remove_duplicate=False))
    first_names: dict[int, str] = {}
    state: State = {}
    for name, tensor in (parameters | dict(model.named_buffers(remove_duplicate=False))).items():
        if (first := first_names.setdefault(id(tensor), name)) != name:
            state[name] = state[first]
            continue
        if torch.nn.parameter.is_lazy(tensor):
            raise ValueError(f"'{name}' has no shape yet; call the model once in PyTorch")
        variable = declare_variable(
            block,
            Parameter(block, name, type_of(tensor), trainable=tensor.requires_grad)
            if name in parameters
            else Variable(block, name, type_of(tensor), persistable=True, stop_gradient=True),
        )
        state[name] = variable, Memory(variable)
        tracer.bind(tensor, Alias(state[name][1]))
    return state


def _unshared(x: Variable) -> Variable:
    """Copy a value that is an input or state: the one is no op's result, the other may change."""
    return sf.clone(x) if x.persistable or x.is_data else x


def _write_back(state: State, tracer: Tracer, is_training: bool) -> None:
    changed = {name: entry for name, entry in state.items() if entry[0].name == name}
    writes = []
    for name, (variable, memory) in changed.items():
        if memory.variable is None or memory.variable is variable:
            continue
        if is_training and not variable.stop_gradient:
            raise NotImplementedError(
                f"forward changes the trainable parameter '{name}' in place; make it a buffer"
            )
        with tracer.placed(memory.written_in):
            writes.append((_unshared(detached(memory.variable)), variable, memory.written_in))
    for value, variable, block in writes:
        with tracer.placed(block):
            sf.assign(value, variable)


def _only_loss(marked: list[tuple[Variable, str]]) -> Variable:
    """Drop each loss that feeds another. One must be left."""
    losses = {x.name: (x, line) for x, line in marked}
    feeding: set[str] = set()
    for op in reversed(default_main_program().global_block().ops):
        if any(name in losses or name in feeding for name in op.output_arg_names):
            feeding.update(op.input_arg_names)
    left = [entry for name, entry in losses.items() if name not in feeding]
    if not left:
        raise ValueError(
            "the model computes no loss; call a loss function or identity_loss in forward"
        )
    if len(left) > 1:
        raise ValueError(
            f"the model computes {len(left)} losses, at {', '.join(line for _, line in left)}; "
            "combine them, and pass the result to identity_loss"
        )
    return left[0][0]
