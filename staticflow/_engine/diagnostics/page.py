"""A profile as one HTML file. Users' text enters it escaped, or as JSON that is never markup."""

from __future__ import annotations

import base64
import hashlib
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from html import escape
from importlib import resources
from string import Template

from staticflow._engine.diagnostics.kernels import KernelProfile
from staticflow._engine.diagnostics.timeline import WORKS, Timeline
from staticflow._engine.diagnostics.units import counted, duration, scaled
from staticflow._system.cores import available_cores

_KERNELS_SHOWN = 20


def caveats(timeline: Timeline) -> Iterator[str]:
    lanes, cores = len(timeline.lanes), available_cores()
    if lanes > cores:
        yield (
            f"{lanes} IPUs share {counted(cores, 'core')}, so a pass may include time in which "
            "its thread was put aside."
        )
    if timeline.detailed < timeline.micro_batches:
        shown = counted(timeline.detailed, "micro-batch", "es")
        yield f"Single kernels are drawn for the first {shown} only."


def lane_rows(timeline: Timeline) -> list[list[str]]:
    """Return a table of the IPUs, with its header."""
    works = _works(timeline)
    rows = [["", "stage", *(WORKS[work] for work in works), "bubble", "peak memory"]]
    for lane in timeline.lanes:
        totals = Counter[str]()
        for span in lane.spans:
            totals[span.work] += span.end - span.start
        times = [duration(totals[work] / 1e9) if work in totals else "" for work in works]
        idle, peak = f"{1 - lane.busy / timeline.length:.1%}", scaled(lane.peak_bytes, "B")
        rows.append([lane.name, ", ".join(map(str, lane.stages)), *times, idle, peak])
    return rows


def _works(timeline: Timeline) -> list[str]:
    present = {span.work for lane in timeline.lanes for span in lane.spans}
    return [work for work in WORKS if work in present]


def html_page(title: str, timeline: Timeline, kernels: Sequence[KernelProfile], runs: int) -> str:
    def asset(suffix: str) -> str:
        return (resources.files(__package__) / f"page.{suffix}").read_text("utf-8")

    script, seconds = asset("js"), sum(kernel.seconds for kernel in kernels) or 1
    figures = {
        "for one update" if "U" in _works(timeline) else "for one run": duration(
            timeline.length / 1e9
        ),
        "bubble": f"{timeline.bubble:.1%}",
        "peak on the fullest IPU": scaled(max(x.peak_bytes for x in timeline.lanes), "B"),
        "GFLOP/s in a kernel": f"{sum(kernel.flops for kernel in kernels) / seconds / 1e9:.3g}",
    }
    header, *rows = lane_rows(timeline)
    return Template(asset("html")).substitute(
        title=escape(title),
        subtitle=f"{timeline.title.replace(' x ', ' &times; ')}, on "
        + counted(timeline.threads, "thread"),
        figures="".join(f"<div><b>{x}</b>{label}</div>" for label, x in figures.items()),
        caveats="".join(f'<p class="caveat">{text}</p>' for text in caveats(timeline)),
        legend="".join(f'<li><i class="{x}"></i>{WORKS[x]}</li>' for x in _works(timeline)),
        lanes=_cells("th", header) + "".join(_cells("td", row) for row in rows),
        kernel_count=f"{min(len(kernels), _KERNELS_SHOWN)} of {len(kernels):,}",
        runs=counted(runs, "run"),
        kernels="".join(
            _kernel_row(kernel, runs, seconds, kernels[0].seconds or 1)
            for kernel in kernels[:_KERNELS_SHOWN]
        ),
        data=_data(timeline),
        style=asset("css"),
        script=script,
        digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _cells(tag: str, texts: Sequence[str]) -> str:
    return f"<tr>{''.join(f'<{tag}>{escape(text)}</{tag}>' for text in texts)}</tr>\n"


def _kernel_row(kernel: KernelProfile, runs: int, total: float, longest: float) -> str:
    return (
        f"<tr><td><b>{escape(' + '.join(kernel.ops))}</b>"
        f"<small>{escape(kernel.source)} &middot; {kernel.description}</small></td>"
        f"<td>{kernel.phase}<small>stage {kernel.stage}</small></td>"
        f"<td>{duration(kernel.seconds / runs)}<small>{kernel.seconds / total:.1%}</small></td>"
        f'<td class="wide bar"><i class="{kernel.phase[0].upper()}" '
        f'style="width:{kernel.seconds / longest:.1%}"></i></td>'
        f'<td class="wide">{kernel.calls / runs:,.0f}</td>'
        f'<td class="wide">{kernel.gflops_per_second:.1f}</td>'
        f'<td class="wide">{kernel.bytes / (kernel.seconds or 1) / 1e9:.1f}</td></tr>\n'
    )


def _data(timeline: Timeline) -> str:
    lanes = [
        {"name": x.name, "stages": x.stages, "spans": x.spans}
        | {"lasting": x.lasting_bytes, "levels": x.levels, "peak": x.peak_bytes}
        for x in timeline.lanes
    ]
    kernels = [[" + ".join(x.ops), x.source, x.description] for x in timeline.kernels]
    data = {"length": timeline.length, "works": WORKS, "lanes": lanes, "kernels": kernels}
    return json.dumps(data, separators=(",", ":")).replace("<", r"\u003c")
