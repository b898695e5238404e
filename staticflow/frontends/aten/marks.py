"""What a model can say about itself: its loss, its blocks, and how to spend memory.

Outside a capture, each function only computes its result.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch

from staticflow._engine.compiler.passes.slicing.choose import MODES
from staticflow._engine.program.transaction import user_line
from staticflow.tensor.arguments import as_choice

_LIBRARY = torch.library.Library("staticflow", "FRAGMENT")


def define_op(schema: str, function: Any) -> Any:
    """Make an op that reaches the tracer whole. `function` is its meaning in PyTorch."""
    name = _LIBRARY.define(schema)
    _LIBRARY.impl(name, function, "CompositeImplicitAutograd")
    return getattr(torch.ops.staticflow, name).default


_checkpoint = define_op("checkpoint(Tensor x) -> Tensor", torch.clone)
_serialized_matmul = define_op(
    "serialized_matmul(Tensor x, Tensor y, str mode, int factor, bool keep_precision) -> Tensor",
    lambda x, y, *how: torch.matmul(x, y),
)


@dataclass
class Marks:
    """What one forward pass has marked so far."""

    block: object = None
    blocks: list[object] = field(default_factory=list)
    losses: list[tuple[torch.Tensor, str]] = field(default_factory=list)
    """Each with the user's line."""


class _Thread(threading.local):
    marks: Marks | None = None


_thread = _Thread()


@contextmanager
def collecting() -> Iterator[Marks]:
    outer, _thread.marks = _thread.marks, Marks()
    try:
        yield _thread.marks
    finally:
        _thread.marks = outer


def is_capturing() -> bool:
    return _thread.marks is not None


def enter_block(tag: object) -> None:
    """Place the ops that follow by `tag`. None leaves them unplaced."""
    if marks := _thread.marks:
        marks.block = tag
        if tag is not None and tag not in marks.blocks:
            marks.blocks.append(tag)


def current_block() -> object:
    return _thread.marks.block if _thread.marks else None


def mark_loss(loss: torch.Tensor) -> torch.Tensor:
    if marks := _thread.marks:
        marks.losses.append((loss.clone(), user_line()))  # The model may yet change it in place.
    return loss


def identity_loss(x: torch.Tensor, reduction: str) -> torch.Tensor:
    """Mark `x` as the loss, after taking its "sum" or "mean", or as it is for "none"."""
    as_choice("reduction", reduction, ("sum", "mean", "none"))
    return mark_loss(x if reduction == "none" else getattr(x, reduction)())


def recomputation_checkpoint(*tensors: Any) -> Any:
    """Return the tensors, or lists of them, as values to keep and to recompute from."""

    def kept(x: Any) -> Any:
        if isinstance(x, list | tuple):
            return type(x)(map(kept, x))
        if not isinstance(x, torch.Tensor):
            raise ValueError(f"a checkpoint ({user_line()}) takes tensors, not {type(x).__name__}")
        return _checkpoint(x) if is_capturing() else x

    return kept(tensors[0] if len(tensors) == 1 else tensors)


def serialized_matmul(
    lhs: torch.Tensor, rhs: torch.Tensor, mode: str, factor: int = 0, keep_precision: bool = False
) -> torch.Tensor:
    """Multiply in `factor` slices of "input_channels", "reducing_dim" or "output_channels"."""
    return _serialized_matmul(lhs, rhs, as_choice("mode", mode, MODES), factor, keep_precision)
