"""Asks for gradients. One op stands for the whole backward pass, and lowering expands it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from staticflow._engine.graph import shapes_agree
from staticflow._engine.program.block import (
    Block,
    add_variable,
    enclosing_blocks,
    is_name_taken,
    own_variable,
    record_op,
)
from staticflow._engine.program.labels import Role, role_guard
from staticflow._engine.program.nesting import LOOP_OP
from staticflow._engine.program.operator import Operator, desc_of, role_of, sub_blocks_of
from staticflow._engine.program.transaction import builder, warn_user
from staticflow._engine.program.variable import Variable

BACKWARD_OP = "backward"

Named = Iterable[Variable | str]


@builder
def append_backward(
    loss: Variable,
    parameter_list: Named | None = None,
    no_grad_set: Named | None = None,
    callbacks: Sequence[Callable[..., object]] | None = None,
    checkpoints: Named | None = None,
    distop_context: None = None,
) -> list[tuple[Variable, Variable]]:
    """Return each trainable parameter that `loss` depends on, paired with its gradient.

    The gradients of the variables on the way can be fetched too, as `name@GRAD`. Each callback
    is called once, with `block` and a `context` from the gradients' names to their variables'.
    With `checkpoints`, the backward pass recomputes the forward values between those.
    """
    if distop_context:
        raise NotImplementedError("distop_context is not supported; place ops with ipu_shard_guard")
    if not isinstance(callbacks, list | tuple | None) or not all(map(callable, callbacks or ())):
        raise TypeError(f"callbacks must be a list of functions, not {callbacks!r}")
    block = block_of(loss)
    loss, visible = own_variable(block, loss), _visible(block)
    kept = [x.name for x in _resolve(block, checkpoints or ())]
    parameters: Sequence[Variable] = (
        _resolve(block, parameter_list)
        if parameter_list
        else [parameter for parameter in block.program.all_parameters() if parameter.trainable]
    )
    blocked = _blocked(block, no_grad_set)
    influential = _influences(block, [loss], blocked)
    varying = {x.name for x in visible.values() if x.is_data or x.persistable} & influential
    varying |= {parameter.name for parameter in parameters} & influential
    for op in _differentiable_ops(block):
        if not varying.isdisjoint(op.input_arg_names):
            varying.update(influential.intersection(op.output_arg_names))
    sources = [x for name, x in visible.items() if name in varying and not x._is_array]
    grads = _append_backward_op(block, [loss], [None], sources, blocked)
    if grads and kept:
        block.ops[-1]._set_attr("checkpoints", kept)
    count = len(block.ops)
    for callback in callbacks or ():
        callback(block=block, context={grad.name: name for name, grad in grads.items()})
    if len(block.ops) != count:
        raise NotImplementedError(
            "a callback cannot add ops to the backward pass; change a gradient with custom_op"
        )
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
    targets, inputs = (
        [own_variable(block, x) for x in targets],
        [own_variable(block, x) for x in inputs],
    )
    seeds = [None] * len(targets) if target_gradients is None else _as_list(target_gradients)
    if len(seeds) != len(targets):
        raise ValueError(f"{len(targets)} targets cannot have {len(seeds)} target_gradients")
    blocked = _blocked(block, no_grad_set)
    influential = _influences(block, targets, blocked)
    sources = {x.name: x for x in inputs if x.name in influential}
    grads = _append_backward_op(block, targets, seeds, list(sources.values()), blocked)
    if inputs and not grads:
        warn_user(
            f"no gradient reaches {[x.name for x in inputs]}; if the targets depend on them, set "
            "stop_gradient = False on each before it is used"
        )
    return [grads.get(x.name) for x in inputs] if grads or len(inputs) > 1 else []


def block_of(variable: object) -> Block:
    """Return the block that new ops on `variable` go to."""
    if not isinstance(variable, Variable):
        raise TypeError(f"expected a Variable, not {type(variable).__name__}")
    return variable.block.program.current_block()


def _visible(block: Block) -> dict[str, Variable]:
    return {
        name: x for outer in reversed(enclosing_blocks(block)) for name, x in outer.vars.items()
    }


def _as_list(given: Any) -> list[Any]:
    return list(given) if isinstance(given, list | tuple) else [given]


def _resolve(block: Block, named: Named) -> list[Variable]:
    """Return the distinct variables that these variables and names stand for."""
    if isinstance(named, str | Variable):
        raise TypeError(f"expected a list of variables or names, not the single {named!r}")
    variables = [
        block._var_recursive(x) if isinstance(x, str) else own_variable(block, x) for x in named
    ]
    return list({variable.name: variable for variable in variables}.values())


def _blocked(block: Block, no_grad_set: Named | None) -> set[str]:
    stopped = {x.name for x in block.program.list_vars() if x.stop_gradient}
    return stopped | {x.name for x in _resolve(block, () if no_grad_set is None else no_grad_set)}


def _differentiable_ops(block: Block) -> list[Operator]:
    return [
        op
        for x in reversed(enclosing_blocks(block))
        for op in x.ops
        if role_of(op) != Role.OPTIMIZE
    ]


def _influences(block: Block, targets: Sequence[Variable], blocked: set[str]) -> set[str]:
    """Return the names that a gradient reaches from `targets`."""

    def open_to_gradients(names: Iterable[str]) -> set[str]:
        return {x for x in names if x not in blocked and block._var_recursive(x)._type.is_float}

    read = {target.name for target in targets}
    reached = open_to_gradients(read)
    for op in reversed(_differentiable_ops(block)):
        if op.type == LOOP_OP:
            _warn_of_stopped_carries(op, read, blocked)
        is_opaque = op.type == "py_func" and not op.has_attr("backward_function")
        if not is_opaque and not reached.isdisjoint(op.output_arg_names):
            reached |= open_to_gradients(op.input_arg_names)
        if not read.isdisjoint(op.output_arg_names):
            read.update(op.input_arg_names)
    return reached


def _warn_of_stopped_carries(loop: Operator, read: set[str], blocked: set[str]) -> None:
    for op in sub_blocks_of(loop)[0].ops:
        if op.type == "assign":
            (source,), (target,) = op.input_arg_names, op.output_arg_names
            if target in read and target in blocked and source not in blocked:
                warn_user(
                    f"as in Paddle, no gradient passes the loop variable '{target}' "
                    f"({desc_of(loop).source}); set its stop_gradient = False before the loop"
                )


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
        given = target._type if seed is None else own_variable(block, seed)._type
        if given.dtype != target.dtype or not shapes_agree(given.shape, target._type.shape):
            raise ValueError(f"'{target.name}' is {target._type}, but its gradient is {given}")
    grads = {source.name: _gradient_variable(block, source) for source in sources}
    if grads:
        given_seeds = [seed for seed in seeds if seed is not None]
        with role_guard(Role.BACKWARD):
            record_op(
                block,
                BACKWARD_OP,
                {"Targets": targets, "TargetGrads": given_seeds, "Sources": sources},
                {"Grads": list(grads.values())},
                {"seeded": [seed is not None for seed in seeds], "no_grad": sorted(blocked)},
            )
    return grads


def _gradient_variable(block: Block, source: Variable) -> Variable:
    name, repeats = f"{source.name}@GRAD", 0
    while is_name_taken(block, name):
        repeats += 1
        name = f"{source.name}@GRAD_{repeats}"
    return add_variable(block, Variable(block, name, source._type))
