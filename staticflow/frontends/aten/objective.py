"""Which of the losses that a model marks is the one to train on."""

from __future__ import annotations

import math
from collections.abc import Sequence

from staticflow._engine.program import Operator, Variable, default_main_program
from staticflow._engine.program.operator import desc_of
from staticflow._engine.program.transaction import warn_user

_KEEP_THE_SUM = {"assign", "cast", "custom_op", "reduce_sum", "reshape2", "transpose2", "stack"}


def only_loss(marked: list[tuple[Variable, str]]) -> tuple[Variable, str]:
    """Drop each loss that feeds another. One must be left, which is returned with its line."""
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
    return left[0]


def warn_of_arithmetic_after(loss: Variable, line: str, results: Sequence[Variable]) -> None:
    """What a model returns may look like its loss, and yet be more than is differentiated.

    A function of the loss alone, returned beside the loss itself, is taken for a metric.
    """
    same: set[str] = {loss.name}
    changed: dict[str, Operator] = {}
    """The first op that made each value other than the loss."""
    joined: dict[str, Operator] = {}
    """The op that brought another gradient into each."""
    block = default_main_program().global_block()
    for op in block.ops:
        read = [name for name in op.input_arg_names if not block.var(name).stop_gradient]
        own = [name for name in read if name in same or name in changed]
        written = [
            name for name in op.output_arg_names if own and not block.var(name).stop_gradient
        ]
        is_idle = op.type == "reduce_mean" and math.prod(loss.shape) == 1
        if same.issuperset(read) and (is_idle or op.type in _KEEP_THE_SUM):
            same.update(written)
            continue
        changed |= dict.fromkeys(written, next((changed[x] for x in own if x in changed), op))
        causes = [joined[x] for x in own if x in joined] + [op] * (len(own) < len(read))
        joined |= dict.fromkeys(written, causes[0]) if causes else {}
    suspects = joined if any(x.name in same for x in results) else changed | joined
    for op in [suspects[x.name] for x in results if x.name in suspects][:1]:
        warn_user(
            f"the arithmetic at {desc_of(op).source} comes after the loss at {line}, so it is "
            "returned but not differentiated; to train on its result, pass that to "
            "poptorch.identity_loss(result, 'none')"
        )
