"""A timeline in the JSON trace format that Perfetto and Chrome's tracing page read."""

from __future__ import annotations

import json
from collections.abc import Iterator

from staticflow._engine.diagnostics.timeline import WORKS, Lane, Timeline

_Event = dict[str, object]


def perfetto_trace(timeline: Timeline) -> str:
    events = [
        {"pid": number, "tid": number, **event}
        for number, lane in enumerate(timeline.lanes, 1)
        for event in _events(lane, timeline)
    ]
    return json.dumps({"displayTimeUnit": "ns", "traceEvents": events}, separators=(",", ":"))


def _slice(name: str, category: str, start: int, end: int, **details: object) -> _Event:
    times = {"ts": start / 1000, "dur": (end - start) / 1000}
    return {"ph": "X", "name": name, "cat": category, **times, "args": details}


def _events(lane: Lane, timeline: Timeline) -> Iterator[_Event]:
    """Each IPU is a process, so that its counters stand beside its slices."""
    yield {"ph": "M", "name": "process_name", "args": {"name": lane.name}}
    yield {"ph": "M", "name": "thread_name", "args": {"name": "schedule"}}
    now = 0
    for start, end, work, stage, micro_batch, kernels in lane.spans:
        if start > now:
            yield _slice("bubble", "bubble", now, start)
        name = WORKS[work] + ("" if micro_batch is None else f" {micro_batch}")
        yield _slice(name, "pass", start, end, stage=stage, micro_batch=micro_batch)
        for span in kernels:
            kernel = timeline.kernels[span.kernel]
            details = {"kernel": kernel.description, "source": kernel.source}
            yield _slice("+".join(kernel.ops), "kernel", span.start, span.end, **details)
        now = end
    if timeline.length > now:
        yield _slice("bubble", "bubble", now, timeline.length)
    for time, in_flight, temporaries in lane.levels:
        held = {"lasting": lane.lasting_bytes, "in flight": in_flight, "temporaries": temporaries}
        yield {"ph": "C", "name": "bytes", "ts": time / 1000, "args": held}
