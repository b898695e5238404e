"""Checks that the engines did the same work, and sets their figures in a Markdown table."""

from __future__ import annotations

import statistics
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tools.benchmark.real.worker import Figures

OURS = {"staticflow": "", "staticflow-onnx": " from ONNX", "staticflow-backend": " as a back end"}
"""Each with what its columns' titles end in."""
EAGER = "torch"
_TOLERANCE = 2e-3
"""Of the largest result."""


def agree(results: Sequence[float], expected: Sequence[float]) -> bool:
    gap = np.abs(np.subtract(results, expected)).max()
    return bool(gap <= _TOLERANCE * np.abs(expected).max())


class Row(NamedTuple):
    flops: int
    figures: Mapping[str, Figures]
    """By engine. One that failed is absent."""

    def speed_up(self, engine: str) -> float | None:
        peers = [x.step_seconds for name, x in self.figures.items() if name not in OURS]
        own = self.figures.get(engine)
        return min(peers) / own.step_seconds if own and peers else None

    def share(self, engine: str, peak_flops: float) -> float | None:
        own = self.figures.get(engine)
        return self.flops / own.step_seconds / peak_flops if own else None

    def memory(self, engine: str) -> float | None:
        own, eager = self.figures.get(engine), self.figures.get(EAGER)
        return own.peak_bytes / eager.peak_bytes if own and eager else None

    def milliseconds(self, engine: str) -> float | None:
        return 1e3 * self.figures[engine].step_seconds if engine in self.figures else None


def _mean(numbers: Sequence[float | None]) -> float | None:
    """A mean that left out a failure would flatter."""
    return None if None in numbers else statistics.geometric_mean(numbers)


def table(rows: Mapping[str, Row], engines: Sequence[str], peak_flops: float) -> str:
    columns = [["Model", *rows, "Geometric mean"]]

    def add(title: str, form: str, numbers: list[float | None], has_mean: bool = False) -> None:
        shown = [*numbers, _mean(numbers)] if has_mean else numbers
        cells = ["n/a" if x is None else form.format(x) for x in shown]
        columns.append([title, *cells, *[""] * (not has_mean)])

    for engine in engines:
        add(f"{engine}, ms", "{:,.2f}", [x.milliseconds(engine) for x in rows.values()])
    for engine in (x for x in engines if x in OURS):
        source = OURS[engine]
        add(f"Speed-up{source}", "{:.2f}", [x.speed_up(engine) for x in rows.values()], True)
        shares = [x.share(engine, peak_flops) for x in rows.values()]
        add(f"Share of peak{source}", "{:.0%}", shares)
        memories = [x.memory(engine) for x in rows.values()]
        add(f"Memory against eager{source}", "{:.2f}", memories, True)
    head, *body = (f"| {' | '.join(cells)} |" for cells in zip(*columns, strict=True))
    return "\n".join([head, "|---" * len(columns) + "|", *body])
