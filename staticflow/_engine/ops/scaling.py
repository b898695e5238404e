"""The check that keeps loss scaling from skipping updates for ever."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import staticflow._engine.graph as g
from staticflow._engine.graph import Value
from staticflow._engine.ops.registry import op

MAX_SKIPS_AT_FLOOR = 10


@dataclass(frozen=True)
class CheckProgress(g.CheckIndex):
    """Fails unless its operand is 0. Any other number counts to the gradient that is to blame."""

    limit: int = 1
    gradients: tuple[str, ...] = ()

    def failure(self, culprit: int) -> Exception:
        return FloatingPointError(
            f"'{''.join(self.gradients[culprit - 1 : culprit])}' holds NaN or infinity although "
            f"the loss scale can go no lower, and {MAX_SKIPS_AT_FLOOR} updates in a row could not "
            "be made; check the inputs and the forward pass, as with enable_floating_point_checks"
        )


@op("check_progress", "Skips Culprit")
def check_progress(skips: Value, culprit: Value, *, gradients: Sequence[str]) -> Value:
    """Pass on the count of updates skipped at the lowest scale, unless it is too high."""
    blamed = g.where(skips >= MAX_SKIPS_AT_FLOOR, g.cast(culprit, skips.dtype) + 1, 0)
    return skips + CheckProgress(gradients=tuple(gradients))(blamed)
