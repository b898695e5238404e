"""Decides whether two results differ by more than rounding, and describes where."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from staticflow._engine.diagnostics.trials import Outcome, provenances_of
from staticflow._engine.graph import Array, Phase, Provenance
from staticflow._engine.plan.plan import Plan
from staticflow._engine.plan.slots import Slot, SlotKind
from staticflow._engine.program import Scope
from staticflow._engine.program.scope import store_of

_TOLERANCES = {2: 2e-2, 4: 1e-4, 8: 1e-9}
"""By the bytes of a float."""
_UNDERFLOW = 1e-30


class Mismatch(NamedTuple):
    worst: tuple[int, ...]
    actual: float
    expected: float
    elements: int


@dataclass(frozen=True)
class Difference:
    """A result that is not the serial reference's, and the op that made it."""

    op: str
    source: str
    """The user's file and line."""
    phase: str
    """One of forward, backward and update."""
    stage: int
    variable: str
    update: int
    micro_batch: int | None
    """Within the update. It and the replica are None for a result of the whole update."""
    replica: int | None
    elements: int
    """How many of them differ."""
    index: tuple[int, ...]
    """Of the one that differs most."""
    actual: float
    expected: float

    @staticmethod
    def at(provenance: Provenance, name: str, copy: tuple[int, ...], found: Mismatch) -> Difference:
        update, micro_batch, replica = copy if len(copy) == 3 else (copy[0], None, None)
        origin, site, _ = provenance
        place = origin.op, origin.source, site.phase.name.lower(), site.stage, name
        index, actual, expected, elements = found
        return Difference(*place, update, micro_batch, replica, elements, index, actual, expected)

    def __str__(self) -> str:
        what = f"the gradient of {self.op}" if self.phase == "backward" else self.op
        when = f"update {self.update}"
        if self.micro_batch is not None:
            when += f", micro-batch {self.micro_batch}, replica {self.replica}"
        return (
            f"{what} ({self.source}) on stage {self.stage}, in {when}\n"
            f"'{self.variable}'{list(self.index) or ''} is {self.actual:.7g}, and should be "
            f"{self.expected:.7g}; {self.elements:,} element(s) differ"
        )


def tolerance_for(plan: Plan) -> float:
    """Go by the narrowest float that the plan computes in."""
    types = {node.type for task in plan.tasks for node in task.graph.nodes}
    return _TOLERANCES[min((x.dtype.itemsize for x in types if x.is_float), default=8)]


def mismatch(
    actual: Array,
    expected: Array,
    tolerance: float,
    before: Array | None = None,
    noise: Array | None = None,
) -> Mismatch | None:
    """Allow `tolerance` times the largest magnitude, or change since `before`, plus the `noise`.

    Only elements that differ set that scale, so that a mask of -1e9 cannot hide a fault.
    """
    differs = (actual != expected) & ((actual == actual) | (expected == expected))
    if not differs.any():
        return None
    with np.errstate(all="ignore"):
        ours, theirs = (np.asarray(x)[differs].astype("float64") for x in (actual, expected))
        errors = np.nan_to_num(abs(ours - theirs), nan=np.inf, posinf=np.inf)
        is_wrong = np.ones(len(errors), bool)
        if expected.dtype.kind not in "biu":
            sizes = theirs if before is None else theirs - before[differs].astype("float64")
            allowed = tolerance * _largest(sizes) + _UNDERFLOW
            allowed += 0 if noise is None else _largest(noise[differs])
            last_digits = abs(np.spacing(np.asarray(expected)[differs]).astype("float64"))
            is_wrong = ~(errors <= allowed + 2 * last_digits)
    if not is_wrong.any():
        return None
    worst = np.argmax(np.where(is_wrong, errors, -1))
    index = np.unravel_index(np.flatnonzero(differs)[worst], expected.shape)
    return Mismatch(
        tuple(map(int, index)), ours[worst].item(), theirs[worst].item(), int(is_wrong.sum())
    )


def _largest(values: Array) -> float:
    return float(np.max(abs(values), initial=0, where=np.isfinite(values)))


def differences(
    actual: Outcome, expected: Outcome, start: Scope, tolerance: float
) -> Iterator[Difference]:
    """Compare the fetches of `actual`, and then how it has changed the state."""
    plan, provenances = actual.plan, provenances_of(actual.plan)

    def order(slot: Slot) -> tuple[bool, Phase, int]:
        return (
            slot.kind is SlotKind.STATE,
            provenances[slot].site.phase,
            provenances[slot].site.position,
        )

    for slot in sorted(provenances, key=order):
        name = slot.name
        if slot.kind is SlotKind.STATE:
            ours, theirs = actual.state[name], expected.state[name]
            if found := mismatch(ours, theirs, tolerance, store_of(start).array(name)):
                yield Difference.at(provenances[slot], name, (plan.updates - 1,), found)
        elif slot.kind in (SlotKind.FETCH, SlotKind.LATE_FETCH):
            for copy in np.ndindex(plan.copies(slot)):
                ours, theirs = actual.fetched[name][copy], expected.fetched[name][copy]
                if found := mismatch(ours, theirs, tolerance):
                    yield Difference.at(provenances[slot], name, copy, found)
