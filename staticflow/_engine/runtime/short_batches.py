"""The model runtime's short batches: filled up before a run, and cut back after it."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from staticflow._engine.compiler.request import Request
from staticflow._engine.compiler.tracing.trace import trace
from staticflow._engine.graph import Array
from staticflow._engine.plan.slots import SlotKind
from staticflow._engine.runtime.independence import RowsMix, tensors_with_rows


class ShortBatches:
    def __init__(self, request: Request, micro_batches: int) -> None:
        self._request, self._count = request, micro_batches
        self._shapes = [type.shape for type in request.feeds.values()]
        self._is_proven = False

    def rows_of(self, arrays: Sequence[Array]) -> int | None:
        """Return the rows that all inputs have, if those are too few for a run."""
        pairs = list(zip(arrays, self._shapes, strict=True))
        if not all(shape and x.ndim and x.shape[1:] == shape[1:] for x, shape in pairs):
            return None
        match list({(len(x), shape[0]) for x, shape in pairs}):
            case [(fed, rows)] if 0 < fed < rows * self._count:
                return fed
        return None

    def filled(self, arrays: Sequence[Array]) -> list[Array]:
        """Repeat the rows, which unlike zeros are sure to be valid."""
        if not self._is_proven:
            self._require_independent_rows()
        pairs = zip(arrays, self._shapes, strict=True)
        return [np.resize(x, (self._count * shape[0], *shape[1:])) for x, shape in pairs]

    def cut(self, fetched: Mapping[str, Array], leading_axes: int, rows: int) -> dict[str, Array]:
        """Return the results of the real rows, with the micro-batches joined."""
        results = {}
        for name, x in fetched.items():
            length = math.prod(x.shape[: leading_axes + 1])
            kept = length * rows // (self._count * self._shapes[0][0])
            results[name] = x.reshape(length, *x.shape[leading_axes + 1 :])[:kept]
        return results

    def _require_independent_rows(self) -> None:
        flow, refusal = trace(self._request), "a short batch cannot be filled up, because"
        if any(slot.kind is SlotKind.STATE for slot in flow.writes):
            raise ValueError(f"{refusal} this program would learn from the added rows")
        feeds = [x for x, slot in flow.reads.items() if slot.kind is SlotKind.FEED]
        try:
            tensors_with_rows(flow.writes.values(), feeds, self._shapes[0][0])
        except RowsMix as mix:
            culprit = mix.culprit.origin
            raise ValueError(f"{refusal} {culprit} may not treat each row by itself") from None
        self._is_proven = True
