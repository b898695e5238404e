"""Ops that users define as functions of other ops."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from staticflow._engine.graph import types_agree
from staticflow._engine.program import Block, Variable, builder, default_main_program
from staticflow._engine.program.block import new_temporary, own_variable
from staticflow._engine.program.nesting import (
    CUSTOM_OP,
    append_owner,
    copy_into,
    outer_reads,
    sub_block,
)
from staticflow._engine.program.structures import leaves, map_leaves
from staticflow._engine.program.transaction import call_user
from staticflow._engine.program.variable import type_of
from staticflow.tensor.arguments import as_variable
from staticflow.utils import cpp_extension

Function = Callable[..., Any]


def custom_op(
    forward: Function, gradient: Function | None = None, name: str | None = None
) -> Function:
    """Return a function that appends `forward` as one op. It also serves as a decorator.

    Positional arguments are the op's tensors, and keyword arguments its settings.
    `gradient(grad, out, *tensors, **settings)` returns a gradient, or None, for each tensor; `grad`
    has the structure of `out`, which `forward` returned. Without it, `forward` is differentiated.
    `utils.cpp_extension.load` offers the op under `name`, which by default is that of `forward`.
    """
    if not callable(forward) or not (gradient is None or callable(gradient)):
        raise TypeError(f"custom_op takes functions, not {forward!r} and {gradient!r}")
    name = name or str(getattr(forward, "__name__", CUSTOM_OP))

    @functools.wraps(forward)
    def apply(*tensors: Variable, **settings: Any) -> Any:
        def backward(grad: Any, out: Any) -> Any:
            assert gradient
            return gradient(grad, out, *tensors, **settings)

        operands = [as_variable(x) for x in tensors]
        return append_custom_op(
            name, lambda: forward(*tensors, **settings), operands, gradient and backward
        )

    cpp_extension.register(name, function := builder(apply))
    return function


@builder
def static_pylayer(
    forward_fn: Function,
    inputs: Sequence[Any],
    backward_fn: Function | None = None,
    name: str | None = None,
) -> Any:
    """Return `forward_fn(*inputs)`, whose gradient is `backward_fn(*gradients of the results)`.

    Without `backward_fn`, no gradient passes.
    """
    if not isinstance(inputs, list | tuple):
        raise TypeError(f"inputs must be a list, not {inputs!r}")

    def backward(grad: Any, out: Any) -> Any:
        assert backward_fn
        return backward_fn(*leaves(grad))

    operands = [x for x in leaves(inputs) if isinstance(x, Variable)]
    out = append_custom_op(
        name or "pylayer", lambda: forward_fn(*inputs), operands, backward_fn and backward
    )
    for result in leaves(out) if backward_fn is None else ():
        result.stop_gradient = True
    return out


def append_custom_op(
    name: str, forward: Callable[[], Any], operands: Sequence[Variable], backward: Function | None
) -> Any:
    outer = default_main_program().current_block()
    operands = [own_variable(outer, x) for x in operands]

    def exported(leaf: object) -> Variable:
        result = as_variable(leaf)
        sources = operands if backward else [result]
        is_constant = all(x.stop_gradient for x in sources)
        return copy_into(new_temporary(outer, name, type_of(result), is_constant), result)

    with sub_block(outer.program) as block:
        out = map_leaves(exported, call_user(forward))
    if not (results := [x.name for x in leaves(out)]):
        raise ValueError("a custom op must return a tensor")
    given = {x.name for x in operands}.union(results)
    captures = {x.name: x for x in outer_reads(block) if x.name not in given}
    attrs = {"name": name, "results": results}
    if backward:
        if lost := [
            x.name for x in captures.values() if type_of(x).is_float and not x.stop_gradient
        ]:
            raise ValueError(
                f"the op's own gradient would leave out {lost}, which it reads; "
                "pass them as arguments, or detach them"
            )
        backward_block, backward_attrs = _backward_block(backward, out, operands)
        captures.update((x.name, x) for x in outer_reads(backward_block) if x.name not in given)
        attrs |= backward_attrs
    append_owner(CUSTOM_OP, block, {"X": operands, "Captures": list(captures.values())}, attrs)
    return out


def _backward_block(
    backward: Function, out: Any, operands: Sequence[Variable]
) -> tuple[Block, dict[str, Any]]:
    with sub_block(default_main_program()) as block:
        seeds = map_leaves(
            lambda x: new_temporary(block, "grad", type_of(x), is_constant=False), out
        )
        returned = call_user(backward, seeds, out)
        grads = list(returned) if isinstance(returned, list | tuple) else [returned]
        if len(grads) != len(operands):
            raise ValueError(f"{len(operands)} tensors cannot have {len(grads)} gradients")
        names = []
        for x, grad in zip(operands, grads, strict=True):
            if grad is not None and not types_agree(type_of(as_variable(grad)), type_of(x)):
                raise ValueError(f"'{x.name}' is {type_of(x)}, but its gradient is {type_of(grad)}")
            kept = new_temporary(block, "grad", type_of(x), is_constant=False)
            names.append("" if grad is None else copy_into(kept, grad).name)
    return block, {
        "backward_block": block.idx,
        "result_grads": [x.name for x in leaves(seeds)],
        "operand_grads": names,
    }
