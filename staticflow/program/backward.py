"""Asks for gradients. One op stands for the whole backward pass, and lowering expands it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from staticflow.graph import shapes_agree
from staticflow.program.block import Block
from staticflow.program.labels import Role, role_guard
from staticflow.program.operator import Operator
from staticflow.program.transaction import builder
from staticflow.program.variable import Variable

BACKWARD_OP = "backward"

Named = Iterable[Variable | str]


@builder
def append_backward(
    loss: Variable,
    parameter_list: Named | None = None,
    no_grad_set: Named | None = None,
    callbacks: None = None,
    checkpoints: None = None,
    distop_context: None = None,
) -> list[tuple[Variable, Variable]]:
    """Return each trainable parameter that `loss` depends on, paired with its gradient.

    The gradients of the variables on the way can be fetched too, as `name@GRAD`.
    """
    if callbacks or checkpoints or distop_context:
        raise NotImplementedError("callbacks, checkpoints and distop_context are not supported yet")
    block = block_of(loss)
    parameters: Sequence[Variable] = (
        _resolve(block, parameter_list)
        if parameter_list
        else [parameter for parameter in block.all_parameters() if parameter.trainable]
    )
    blocked = _blocked(block, no_grad_set)
    influential = _influences(block, [loss], blocked)
    varying = {x.name for x in block.vars.values() if x.is_data or x.persistable} & influential
    varying |= {parameter.name for parameter in parameters} & influential
    for op in _differentiable_ops(block):
        if not varying.isdisjoint(op.input_arg_names):
            varying.update(influential.intersection(op.output_arg_names))
    sources = [variable for name, variable in block.vars.items() if name in varying]
    grads = _append_backward_op(block, [loss], [None], sources, blocked)
    return [(x, grads[x.name]) for x in parameters if x.name in grads]


@builder
def gradients(
    targets: Variable | Sequence[Variable],
    inputs: Variable | Sequence[Variable],
    target_gradients: Variable | Sequence[Variable | None] | None = None,
    no_grad_set: Named | None = None,
) -> list[Variable | None]:
    """Return, for each input, the gradient of the targets' sum, weighted by `target_gradients`.

    An input that no gradient reaches gets None. If it is the only input, the result is [].
    """
    targets, inputs = _as_list(targets), _as_list(inputs)
    if not targets:
        raise ValueError("there must be at least one target")
    block = block_of(targets[0])
    targets, inputs = [block._own(x) for x in targets], [block._own(x) for x in inputs]
    seeds = [None] * len(targets) if target_gradients is None else _as_list(target_gradients)
    if len(seeds) != len(targets):
        raise ValueError(f"{len(targets)} targets cannot have {len(seeds)} target_gradients")
    blocked = _blocked(block, no_grad_set)
    influential = _influences(block, targets, blocked)
    sources = {x.name: x for x in inputs if x.name in influential}
    grads = _append_backward_op(block, targets, seeds, list(sources.values()), blocked)
    return [grads.get(x.name) for x in inputs] if grads or len(inputs) > 1 else []


def block_of(variable: object) -> Block:
    if not isinstance(variable, Variable):
        raise TypeError(f"expected a Variable, not {type(variable).__name__}")
    return variable.block


def _as_list(given: Any) -> list[Any]:
    return list(given) if isinstance(given, list | tuple) else [given]


def _resolve(block: Block, named: Named) -> list[Variable]:
    """Return the distinct variables that these variables and names stand for."""
    if isinstance(named, str | Variable):
        raise TypeError(f"expected a list of variables or names, not the single {named!r}")
    variables = [block.var(x) if isinstance(x, str) else block._own(x) for x in named]
    return list({variable.name: variable for variable in variables}.values())


def _blocked(block: Block, no_grad_set: Named | None) -> set[str]:
    stopped = {name for name, variable in block.vars.items() if variable.stop_gradient}
    return stopped | {x.name for x in _resolve(block, () if no_grad_set is None else no_grad_set)}


def _differentiable_ops(block: Block) -> list[Operator]:
    return [op for op in block.ops if op._role != Role.OPTIMIZE]


def _influences(block: Block, targets: Sequence[Variable], blocked: set[str]) -> set[str]:
    """Return the names that a gradient reaches from `targets`."""

    def open_to_gradients(names: Iterable[str]) -> set[str]:
        return {name for name in names if name not in blocked and block.vars[name]._type.is_float}

    reached = open_to_gradients(target.name for target in targets)
    for op in reversed(_differentiable_ops(block)):
        if not reached.isdisjoint(op.output_arg_names):
            reached |= open_to_gradients(op.input_arg_names)
    return reached


def _append_backward_op(
    block: Block,
    targets: Sequence[Variable],
    seeds: Sequence[Variable | None],
    sources: Sequence[Variable],
    blocked: set[str],
) -> dict[str, Variable]:
    """Return the new gradients by the names of their sources."""
    for target, seed in zip(targets, seeds, strict=True):
        if not target._type.is_float:
            raise TypeError(f"only floats have gradients, but '{target.name}' is {target._type}")
        given = target._type if seed is None else block._own(seed)._type
        if given.dtype != target.dtype or not shapes_agree(given.shape, target._type.shape):
            raise ValueError(f"'{target.name}' is {target._type}, but its gradient is {given}")
    grads = {source.name: _gradient_variable(block, source) for source in sources}
    if grads:
        given_seeds = [seed for seed in seeds if seed is not None]
        with role_guard(Role.BACKWARD):
            block._record(
                BACKWARD_OP,
                {"Targets": targets, "TargetGrads": given_seeds, "Sources": sources},
                {"Grads": list(grads.values())},
                {"seeded": [seed is not None for seed in seeds], "no_grad": sorted(blocked)},
            )
    return grads


def _gradient_variable(block: Block, source: Variable) -> Variable:
    name, repeats = f"{source.name}@GRAD", 0
    while name in block.vars:
        repeats += 1
        name = f"{source.name}@GRAD_{repeats}"
    return block._add_variable(Variable(block, name, source._type))
