"""What a value remembers of the op that it came from."""

from __future__ import annotations

import enum
from contextvars import ContextVar
from typing import NamedTuple


class Origin(NamedTuple):
    """An op and the user's line, for messages. No pass reads it."""

    op: str = ""
    source: str = ""

    def __str__(self) -> str:
        return f"{self.op} ({self.source})"


class Phase(enum.IntEnum):
    FORWARD = 0
    BACKWARD = 1
    UPDATE = 2


class Site(NamedTuple):
    """Where in a step a value is computed."""

    position: int = -1
    """The position of the value's op among the ops of the Program."""
    stage: int = 0
    phase: Phase = Phase.FORWARD


class Trait(enum.Flag):
    """What an op declares about itself, for the passes that treat such ops specially."""

    NONE = 0
    MATMUL = enum.auto()
    CONVOLUTION = enum.auto()
    NORM = enum.auto()
    BATCH_STATISTICS = enum.auto()
    """The op normalizes over the batch, or with running statistics when frozen."""
    CHECKPOINT = enum.auto()
    """Recomputation keeps the op's result."""
    RECOMPUTED = enum.auto()
    KEPT = enum.auto()
    """The op's result is always recomputed, or always kept, whatever the strategy says."""
    HALF_PARTIALS = enum.auto()
    FLOAT_PARTIALS = enum.auto()
    """The op's float16 products have 16-bit or 32-bit running sums, whatever the strategy says."""


class Provenance(NamedTuple):
    """Where a value comes from. All values of an op inherit this, its gradients too."""

    origin: Origin = Origin()
    site: Site = Site()
    traits: Trait = Trait.NONE

    def at(self, phase: Phase, stage: int | None = None) -> Provenance:
        site = self.site
        if phase is site.phase and stage in (None, site.stage):
            return self
        site = Site(site.position, site.stage if stage is None else stage, phase)
        return Provenance(self.origin, site, self.traits)


_current: ContextVar[Provenance] = ContextVar("provenance", default=Provenance())  # noqa: B039
current_provenance = _current.get


class originating:
    """Give the values made inside this provenance."""

    __slots__ = ("_provenance", "_token")

    def __init__(self, provenance: Provenance) -> None:
        self._provenance = provenance

    def __enter__(self) -> None:
        self._token = _current.set(self._provenance)

    def __exit__(self, *error: object) -> None:
        _current.reset(self._token)
