"""What automatic loss scaling keeps in the scope. A strategy asks for it, not a Program."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping

import numpy as np

from staticflow._engine.graph import Array, TensorType

FACTOR, UPDATES, SKIPPED, STUCK = "factor", "updates", "skipped", "skipped_at_floor"
HISTOGRAM = "summedHistograms"
"""A fetch of this name, two int64, is replaced by the counts of small and large gradients."""
_MARK = "@loss_scaling."
_STARTS: Mapping[str, np.generic] = {
    FACTOR: np.float32(1),
    **dict.fromkeys([UPDATES, SKIPPED, STUCK], np.int64(0)),
}


def name_of(loss: str, part: str) -> str:
    return loss + _MARK + part


def part_of(name: str) -> str:
    """Return which part of the state has this name, or ""."""
    _, mark, part = name.rpartition(_MARK)
    return part if mark and part in _STARTS else ""


def start_of(name: str) -> Array:
    return np.array(_STARTS[part_of(name)])


def types_among(names: Iterable[str], variables: Container[str]) -> dict[str, TensorType]:
    """Pick the state that is in `variables`, as in a loaded plan, or belongs to a loss there."""
    parts = filter(part_of, names)
    own = [name for name in parts if name in variables or name.rpartition(_MARK)[0] in variables]
    return {name: TensorType((), start_of(name).dtype) for name in own}
