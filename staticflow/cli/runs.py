"""Cuts a feed of any number of rows into the runs of a plan, and joins their results."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from fractions import Fraction

import numpy as np

from staticflow._engine.compiler.dataflow import Dataflow
from staticflow._engine.compiler.tracing.trace import trace
from staticflow._engine.graph import Array, Shape, Value, known, shapes_agree
from staticflow._engine.plan.slots import Slot, SlotKind
from staticflow._engine.runtime.compilation import Compilation, with_rows
from staticflow._engine.runtime.independence import RowsMix, differ_in_rows_alone, tensors_with_rows

LARGEST_TENSOR_BYTES = 64 << 20
"""An open batch that would make a larger tensor is cut, if that cannot change the answer."""
_TRIED_ROWS = 3

_Shapes = Mapping[str, Shape]
"""Of one micro-batch."""


def run_on_rows(compilation: Compilation, feed: Mapping[str, Array]) -> dict[str, Array]:
    """Return results whose rows follow the feed's, with no axes for runs or micro-batches."""
    arrays = dict(zip(compilation.types, compilation.inputs.arrays(feed), strict=True))
    shapes: _Shapes = {name: _micro_batch(compilation, name, x.shape) for name, x in arrays.items()}
    cut = [name for name, shape in shapes.items() if math.prod(shape)]
    if compilation.count == 1 and (batched := _with_open_batch(compilation)):
        smaller = _within_memory(compilation, shapes, batched)
        shapes, cut = (smaller, batched) if smaller else (shapes, [])

    filled = _micro_batches_filled({name: arrays[name] for name in cut}, shapes, compilation.count)
    if filled % compilation.count:
        _check_filling(compilation, shapes, cut, filled)
    runs = max(math.ceil(filled / compilation.count), 1)
    fetched = [
        compilation.run_on(
            [
                _part(x, shapes[name], compilation.count, run) if name in cut else x
                for name, x in arrays.items()
            ]
        )
        for run in range(runs)
    ]
    return {
        name: _joined(compilation, name, [x[name] for x in fetched], filled)
        for name in compilation.fetches
    }


def treats_rows_alone(compilation: Compilation) -> bool:
    """Whether an open batch is proven to give each row what a batch of one would."""
    batched = _with_open_batch(compilation)
    shapes = {name: with_rows(type, _TRIED_ROWS).shape for name, type in compilation.types.items()}
    try:
        flow = _dataflow(compilation, shapes)
        _with_rows(flow, batched, _TRIED_ROWS)
    except (RowsMix, ValueError):
        return False
    return not (flow.is_probe or _writes_state(flow))


def _with_open_batch(compilation: Compilation) -> list[str]:
    return [name for name, type in compilation.types.items() if not known(*type.shape[:1])]


def _micro_batch(compilation: Compilation, name: str, fed: Shape) -> Shape:
    shape = compilation.types[name].shape
    leading = max(len(fed) - len(shape[1:]), 0)
    if not shapes_agree(fed[leading:], shape[1:]):
        raise ValueError(
            f"input '{name}' takes rows of shape {list(shape[1:])}, but was fed shape {list(fed)}"
        )
    rows = shape[:1] if known(*shape[:1]) else [-(-math.prod(fed[:leading]) // compilation.count)]
    return *rows, *fed[leading:]


def _micro_batches_filled(arrays: Mapping[str, Array], shapes: _Shapes, count: int) -> Fraction:
    filled = {name: Fraction(x.size, math.prod(shapes[name])) for name, x in arrays.items()}
    if len(set(filled.values())) > 1:
        short, long = (
            f"'{name}' has {_rows(filled[name], shapes[name])} row(s), and a run takes "
            f"{_rows(count, shapes[name])}"
            for name in (min(filled, key=filled.__getitem__), max(filled, key=filled.__getitem__))
        )
        raise ValueError(f"input {short}, which is short beside the others: {long}")
    return next(iter(filled.values()), Fraction(count))


def _rows(micro_batches: Fraction | int, shape: Shape) -> int:
    return int(micro_batches * math.prod(shape[:1]))


def _check_filling(
    compilation: Compilation, shapes: _Shapes, cut: Sequence[str], filled: Fraction
) -> None:
    """Raise unless rows that are added to fill the last run leave the others as they are."""
    flow, shape = _dataflow(compilation, shapes), shapes[cut[0]]
    takes = _rows(compilation.count, shape)
    if _writes_state(flow):
        reason = "this plan trains, and would learn from rows that were added"
    elif flow.is_probe:
        reason = "this plan has sizes that depend on the data of all rows"
    else:
        try:
            if filled.denominator > 1:
                _with_rows(flow, cut, filled.denominator)
            return
        except RowsMix as mix:
            origin = mix.culprit.origin
            reason = f"{origin if origin.op else 'a result'} may not treat each row by itself"
            takes = _rows(1, shape)
    sizes = ",".join(map(str, [-1, *compilation.types[cut[0]].shape[1:]]))
    remedy = f", or keep the batch open: compile with --shape {cut[0]}={sizes}"
    if _with_open_batch(compilation):
        takes, remedy = compilation.count, ""
    raise ValueError(
        f"input '{cut[0]}' has {_rows(filled, shape)} row(s), which is no multiple of {takes}, and "
        f"filling the rest could change the answer: {reason}. Feed a multiple{remedy}"
    )


def _within_memory(
    compilation: Compilation, shapes: _Shapes, batched: Sequence[str]
) -> _Shapes | None:
    """Return smaller micro-batches, if they are needed and give the same answer."""
    rows, *others = {shapes[name][0] for name in batched}
    if others or rows < 2:
        return None
    whole = _dataflow(compilation, shapes)
    if whole.is_probe or _writes_state(whole):
        return None
    try:
        largest = max((x.type.nbytes for x in _with_rows(whole, batched, rows)), default=0)
        if largest <= LARGEST_TENSOR_BYTES:
            return None
        fewer = -(-rows // min(-(-largest // LARGEST_TENSOR_BYTES), rows))
        smaller = {**shapes, **{name: (fewer, *shapes[name][1:]) for name in batched}}
        part = _dataflow(compilation, smaller)
        _with_rows(part, batched, fewer)
    except (RowsMix, ValueError):  # The run itself reports what is wrong with its own sizes.
        return None
    return smaller if differ_in_rows_alone(whole.graph, part.graph, Fraction(rows, fewer)) else None


def _dataflow(compilation: Compilation, shapes: _Shapes) -> Dataflow:
    if compilation.source:
        return trace(compilation.source.request_for(list(shapes.values())))
    reads: dict[Value, Slot] = {}
    writes: dict[Slot, Value] = {}
    for task in compilation.executable.plan.tasks:
        sources = zip(task.graph.inputs, task.sources, strict=True)
        reads.update((x, slot) for x, slot in sources if isinstance(slot, Slot))
        destinations = zip(task.destinations, task.graph.outputs, strict=True)
        writes.update((slot, x) for slot, x in destinations if slot)
    return Dataflow(reads, writes, {})


def _writes_state(flow: Dataflow) -> bool:
    return any(slot.kind is SlotKind.STATE for slot in flow.writes)


def _with_rows(flow: Dataflow, cut: Collection[str], rows: int) -> set[Value]:
    feeds = [x for x, slot in flow.reads.items() if slot.kind is SlotKind.FEED and slot.name in cut]
    kinds = SlotKind.FETCH, SlotKind.LATE_FETCH
    return tensors_with_rows([x for at, x in flow.writes.items() if at.kind in kinds], feeds, rows)


def _part(array: Array, shape: Shape, count: int, run: int) -> Array:
    """Return the rows of one run. The last is filled with real rows, which are sure to be valid."""
    rows, wanted = array.reshape(-1, *shape[1:]), _rows(count, shape)
    part = rows[run * wanted : (run + 1) * wanted]
    return np.resize(part, (wanted, *shape[1:])) if 0 < len(part) < wanted else part


def _joined(compilation: Compilation, name: str, runs: list[Array], filled: Fraction) -> Array:
    shapes = [x.shape[len(compilation.leading_axes) :] for x in runs]
    if len({shape[1:] for shape in shapes}) > 1:
        raise ValueError(
            f"the runs give '{name}' rows of different shapes, which cannot be joined; "
            "feed one run at a time"
        )
    if compilation.count == 1 == filled:
        return runs[0].reshape(shapes[0])
    pairs = zip(runs, shapes, strict=True)
    joined = np.concatenate([x.reshape(_rows(compilation.count, s), *s[1:]) for x, s in pairs])
    return joined[: int(len(joined) * filled / (len(runs) * compilation.count))]
