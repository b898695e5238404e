"""Mixed precision, under its older module name."""

from __future__ import annotations

from typing import Any

from staticflow.optimizer import Optimizer
from staticflow.static import amp
from staticflow.static.amp import AutoMixedPrecisionLists

__all__ = ["AutoMixedPrecisionLists", "decorate"]


def decorate(
    optimizer: Optimizer,
    amp_lists: AutoMixedPrecisionLists | None = None,
    init_loss_scaling: float = 2**15,
    *args: Any,
    **kwargs: Any,
) -> amp.OptimizerWithMixedPrecision:
    """Do `static.amp.decorate`, with its older arguments."""
    return amp.decorate(optimizer, amp_lists, init_loss_scaling, *args, **kwargs)
