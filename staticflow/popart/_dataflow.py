"""What a run returns: the anchors, and which of their values."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from staticflow._engine.graph import Array, Shape, wide
from staticflow.popart._enums import AnchorReturnTypeId, ExchangeStrategy, TileSet
from staticflow.popart._errors import popart_exception

_KINDS = {kind.name.lower(): kind for kind in AnchorReturnTypeId}


class Counts(NamedTuple):
    """The micro-batches of a run, in the order of their data."""

    batches: int
    accumulation: int
    replicas: int


class AnchorReturnType:
    """ "All", "Final", "Sum", or "EveryN" with a period in batches."""

    def __init__(
        self,
        anchorReturnTypeString: str = "",
        returnPeriod: int | None = None,
        tileSet: TileSet | ExchangeStrategy = TileSet.Compute,
        exchangeStrategy: ExchangeStrategy = ExchangeStrategy.JustInTime,
        *,
        artString: str = "",
    ) -> None:
        """The period may be left out before the two hints for a chip."""
        artString = artString or anchorReturnTypeString
        if isinstance(tileSet, ExchangeStrategy):
            exchangeStrategy, tileSet = tileSet, TileSet.Compute
        if isinstance(returnPeriod, TileSet):
            tileSet, returnPeriod = returnPeriod, None
        self._tiles, self._exchange = TileSet(tileSet), ExchangeStrategy(exchangeStrategy)
        if str(artString).lower() not in _KINDS:
            raise popart_exception(f"a return type is All, Final, Sum or EveryN, not {artString!r}")
        self._kind, self._period = _KINDS[artString.lower()], returnPeriod or 1
        if self._kind is not AnchorReturnTypeId.EveryN:
            if returnPeriod is not None:
                raise popart_exception(f"only EveryN has a return period, and {artString} has none")
        elif returnPeriod is None or returnPeriod < 1:
            raise popart_exception(f"EveryN needs a positive return period, not {returnPeriod}")

    def id(self) -> AnchorReturnTypeId:
        return self._kind

    def tileSet(self) -> TileSet:
        return self._tiles

    def exchangeStrategy(self) -> ExchangeStrategy:
        return self._exchange

    def rp(self) -> int:
        if self._kind is not AnchorReturnTypeId.EveryN:
            raise popart_exception("only EveryN has a return period")
        return self._period

    def _shape(self, counts: Counts, shape: Shape) -> Shape:
        leading = counts.batches // self._period, counts.accumulation, counts.replicas
        is_one = self._kind in (AnchorReturnTypeId.Final, AnchorReturnTypeId.Sum)
        return *[n for n in (leading[2:] if is_one else leading) if n > 1], *shape

    def _chosen(self, values: Array) -> Array:
        """`values` has an axis for each of the counts."""
        if self._kind is AnchorReturnTypeId.Final:
            return values[-1, -1]  # type: ignore[no-any-return]
        if self._kind is AnchorReturnTypeId.Sum:
            return values.sum((0, 1), wide(values.dtype))  # type: ignore[no-any-return]
        return values[self._period - 1 :: self._period]


class DataFlow:
    """The batches of a run, and its anchors: a dict of return types, or a list that shares one."""

    def __init__(
        self,
        batchesPerStep: int,
        anchorTensors: Mapping[str, AnchorReturnType] | Iterable[str] = (),
        anchorReturnType: AnchorReturnType | None = None,
        *,
        anchorIds: Iterable[str] = (),
    ) -> None:
        if isinstance(anchorTensors, str):
            raise TypeError(
                f"the anchors must be a list or a dict, not the single {anchorTensors!r}"
            )
        self._anchors = dict.fromkeys(
            [*anchorTensors, *anchorIds], anchorReturnType or AnchorReturnType("All")
        )
        self._anchors.update(anchorTensors if isinstance(anchorTensors, Mapping) else {})
        for id, kind in self._anchors.items():
            if not isinstance(kind, AnchorReturnType):
                raise TypeError(f"the anchor '{id}' needs an AnchorReturnType, not {kind!r}")
        self.setBatchesPerStep(batchesPerStep)

    def setBatchesPerStep(self, batchesPerStep: int) -> None:
        if batchesPerStep < 1:
            raise popart_exception(f"batchesPerStep must be at least 1, not {batchesPerStep}")
        for id, kind in self._anchors.items():
            if batchesPerStep % kind._period:
                raise popart_exception(
                    f"the return period of '{id}', {kind._period}, must divide batchesPerStep, "
                    f"{batchesPerStep}"
                )
        self._batches = int(batchesPerStep)

    def batchesPerStep(self) -> int:
        return self._batches

    def anchors(self) -> list[str]:
        return list(self._anchors)

    def nAnchors(self) -> int:
        return len(self._anchors)

    def isAnchored(self, id: str) -> bool:
        return id in self._anchors

    def art(self, anchorId: str) -> AnchorReturnType:
        if anchorId not in self._anchors:
            raise popart_exception(f"'{anchorId}' is not an anchor")
        return self._anchors[anchorId]
