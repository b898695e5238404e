"""The calls that take a graph, as what they mean under capture and in PyTorch."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.utils.checkpoint import checkpoint

from staticflow._engine.program import default_main_program
from staticflow._engine.program.marks import RECOMPUTE
from staticflow._engine.program.operator import desc_of
from staticflow.frontends.aten import torch_internals
from staticflow.frontends.aten.marks import is_capturing


def _checkpointed(body: torch.fx.GraphModule, *args: Any, **options: Any) -> Any:
    """Have the backward pass make the body's values again, from copies of its operands."""
    policy = torch_internals.checkpoint_policy(body)
    if not is_capturing():
        return checkpoint(body, *args, **{**options, **policy, "use_reentrant": False})
    if policy:
        raise NotImplementedError("it has a context_fn")
    block = default_main_program().current_block()
    start = len(block.ops)
    results = body(*args)
    for op in block.ops[start:]:
        desc_of(op).attrs[RECOMPUTE] = True
    return torch_internals.pytree.tree_map_only(torch.Tensor, _kept, results)


def _kept(x: torch.Tensor) -> torch.Tensor:
    """Return it as the result of an op that is not marked."""
    return torch.ops.staticflow.checkpoint(x)


def _cond(*args: Any) -> Any:
    return (torch.cond if is_capturing() else torch.ops.higher_order.cond)(*args)


SUBSTITUTES: dict[object, Callable[..., Any]] = {
    torch.ops.higher_order.tag_activation_checkpoint: _checkpointed,
    torch.ops.higher_order.cond: _cond,
}
