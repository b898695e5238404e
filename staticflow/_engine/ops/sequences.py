"""Ops on padded sequences and their lengths."""

from __future__ import annotations

import staticflow._engine.graph as g
from staticflow._engine.graph import Value
from staticflow._engine.graph.primitives.indexing import checked_indices
from staticflow._engine.ops.dtypes import dtype_from_code, require_float
from staticflow._engine.ops.registry import op

_IMPOSSIBLE = -1e30  # A finite log(0), which keeps NaN out of the gradients.


@op("sequence_mask", "X MaxLenTensor?", "Y")
def sequence_mask(x: Value, limit: Value | None, *, maxlen: int, out_dtype: int) -> Value:
    """A `maxlen` of -1 stands for the tensor's, or else for the longest length."""
    x = g.cast(x, g.INT64)
    if maxlen < 0:
        (maxlen,) = g.sizes_of(g.maximum(limit or g.reduce_max(x), 0))
    return g.cast(g.iota([maxlen]) < g.reshape(x, (*x.shape, 1)), dtype_from_code(out_dtype))


def _log_sum(terms: list[Value]) -> Value:
    top = g.stop_gradient(g.maximum(g.maximum(terms[0], terms[1]), terms[2]))
    first, second, third = (g.exp(term - top) for term in terms)
    return g.log(first + second + third) + top


def _from_earlier(x: Value, by: int, fill: float) -> Value:
    return g.slice_axes(g.pad(x, [(0, 0), (by, 0)], fill), {1: g.Span(0, x.shape[1])})


@op("warpctc", "Logits Label LogitsLength LabelLength", "Loss")
def ctc_loss(
    logits: Value,
    labels: Value,
    steps: Value,
    label_lengths: Value,
    *,
    blank: int,
    norm_by_times: bool = False,
) -> Value:
    """Sum over alignments by the forward algorithm. A sample that has none gets a loss of 0."""
    if require_float(logits).ndim != 3 or labels.ndim != 2:
        raise ValueError(
            "the logits must be [time, batch, classes], and the labels [batch, length]"
        )
    (time, batch, classes), longest = logits.shape, labels.shape[1]
    if not g.sizes_agree(labels.shape[0], batch):
        raise ValueError("the logits and the labels must have one batch size")
    if blank < 0 or (g.known(classes) and blank >= classes):
        raise ValueError(f"blank {blank} is not one of {classes} classes")
    steps = g.reshape(checked_indices(steps, time + 1), (batch, 1))
    lengths = g.reshape(checked_indices(label_lengths, longest + 1), (batch, 1))
    labels = checked_indices(g.where(g.iota([longest]) < lengths, labels, blank), classes)

    # The states are the labels, with a blank before, between and after them.
    shape = batch, 2 * longest + 1
    symbols = g.Assemble(shape, (g.region_of(shape, {1: g.Span(1, longest, 2)}),), blank)(labels)
    may_skip = g.not_equal(symbols, blank) & g.not_equal(symbols, _from_earlier(symbols, 2, blank))
    table = g.reshape(g.transpose(g.log_softmax(logits), (1, 2, 0)), (batch * classes, time))
    emitted = g.transpose(g.Take()(table, g.iota((batch, 1)) * classes + symbols), (2, 0, 1))

    def body(carries: list[Value], rows: list[Value]) -> tuple[list[Value], list[Value]]:
        (stay,), (emission, step) = carries, rows
        move, skip = (_from_earlier(stay, by, _IMPOSSIBLE) for by in (1, 2))
        reached = _log_sum([stay, move, g.where(may_skip, skip, _IMPOSSIBLE)]) + emission
        return [g.where(step < steps, reached, stay)], []

    state = g.iota(shape[1:])
    start = g.where(g.equal(state, 0), g.full(shape, 0, logits.dtype), _IMPOSSIBLE)
    (ends,), _ = g.scan(body, [start], [emitted, g.iota([time])])
    ends = g.where((state <= lengths * 2) & (state >= lengths * 2 - 1), ends, _IMPOSSIBLE)
    top = g.stop_gradient(g.reduce_max(ends, 1, keepdim=True))
    loss = -(g.log(g.reduce_sum(g.exp(ends - top), 1, keepdim=True)) + top)
    loss = g.where(top < _IMPOSSIBLE / 2, 0, loss)
    if not norm_by_times:
        return loss
    fixed = g.stop_gradient(loss)
    return fixed + (loss - fixed) / g.cast(g.maximum(steps, 1), loss.dtype)
