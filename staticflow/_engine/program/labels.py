"""The guards that label new ops with a role, a name scope and a place in the pipeline."""

from __future__ import annotations

import enum
import operator
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager


class Role(enum.IntEnum):
    FORWARD = 0
    BACKWARD = 1
    OPTIMIZE = 2


LABELS = ("op_role", "op_namescope", "ipu_index", "ipu_stage")

_labels: dict[str, int | str] = {"op_role": int(Role.FORWARD), "op_namescope": "/"}
_times_entered: Counter[str] = Counter()


def current_labels() -> dict[str, int | str]:
    """Return the attributes that an op made now gets."""
    return {name: label for name, label in _labels.items() if label != -1}


@contextmanager
def _labelled(**labels: int | str) -> Iterator[None]:
    global _labels
    previous, _labels = _labels, _labels | labels
    try:
        yield
    finally:
        _labels = previous


@contextmanager
def role_guard(role: Role) -> Iterator[None]:
    with _labelled(op_role=int(role)):
        yield


@contextmanager
def name_scope(prefix: str | None = None) -> Iterator[None]:
    """Group the ops made inside, in their attribute `op_namescope`. Variables keep their names."""
    if not isinstance(prefix, str) or not prefix:
        raise ValueError(f"name_scope needs a non-empty string, not {prefix!r}")
    path = f"{_labels['op_namescope']}{prefix}"
    repeats = _times_entered[path]
    _times_entered[path] += 1
    with _labelled(op_namescope=f"{path}_{repeats}/" if repeats else f"{path}/"):
        yield


@contextmanager
def ipu_shard_guard(index: int = -1, stage: int = -1) -> Iterator[None]:
    """Put the ops made inside on IPU `index` and in pipeline stage `stage`.

    A negative value leaves that unset, whatever an enclosing guard says.
    """
    index, stage = (max(operator.index(number), -1) for number in (index, stage))
    with _labelled(ipu_index=index, ipu_stage=stage):
        yield
