"""Draws step times as bars, with a panel for each model."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure


def draw(milliseconds: Mapping[str, Mapping[str, float]], path: Path) -> None:
    figure = Figure((2.2 * len(milliseconds) + 1, 2.4), layout="constrained")
    panels = figure.subplots(1, len(milliseconds), sharey=True, squeeze=False)[0]
    for panel, (model, by_engine) in zip(panels, milliseconds.items(), strict=True):
        colors = ["#0b6fb8" if "staticflow" in engine else "#a8adb3" for engine in by_engine]
        bars = panel.barh(list(by_engine), list(by_engine.values()), color=colors)
        panel.bar_label(bars, fmt="%.3g", padding=2, fontsize=9)
        panel.set(title=model, xticks=[], xlim=(0, 1.3 * max(by_engine.values())))
        panel.spines[["top", "right", "bottom"]].set_visible(False)
    panels[0].invert_yaxis()
    figure.supxlabel("milliseconds for a training step (shorter is better)", fontsize=10)
    with rc_context({"svg.fonttype": "none"}):
        figure.savefig(path)
