"""Fluid's recurrent cells, whose inputs are projected already, and its random fields."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence

import staticflow._engine.graph as g
from staticflow._engine.graph import Value
from staticflow._engine.ops.axes import flattened, moved, part
from staticflow._engine.ops.cumulative import running
from staticflow._engine.ops.dtypes import require_float
from staticflow._engine.ops.lod import leading, packed, padded
from staticflow._engine.ops.registry import op

Step = Callable[[Value, list[Value]], list[Value]]

ACTIVATIONS: dict[str, Callable[[Value], Value]] = {
    "identity": g.identity,
    "sigmoid": g.sigmoid,
    "tanh": g.tanh,
    "relu": g.relu,
}
"""`gru_unit` names one by its position."""


def _columns(x: Value, count: int) -> list[Value]:
    width = x.shape[1] // count
    return [part(x, 1, i * width, width) for i in range(count)]


def _check_gates(x: Value, count: int, width: int) -> None:
    if require_float(x).ndim != 2 or not g.sizes_agree(x.shape[1], count * width):
        raise ValueError(f"the input must have {count} x {width} columns; project it with fc")


def _swept(
    step: Step,
    x: Value,
    table: Value,
    given: Sequence[tuple[Value | None, int]],
    reverse: bool,
) -> list[Value]:
    """Return the states after each row. `given` holds each first state, if any, and its width."""
    count, by_time = table.shape[0], g.transpose(table, (1, 0))
    first = [
        g.full((count, width), 0, x.dtype) if state is None else g.reshape(state, (count, width))
        for state, width in given
    ]

    def body(old: list[Value], rows: list[Value]) -> tuple[list[Value], list[Value]]:
        new = step(rows[0], old)
        return [g.where(rows[1], *pair) for pair in zip(new, old, strict=True)], new

    _, stacks = g.scan(body, first, [padded(x, by_time), leading(by_time >= 0, 3)], reverse)
    return [packed(stack, by_time, x.shape[0]) for stack in stacks]


def _clipped(x: Value, limit: float) -> Value:
    return g.minimum(g.maximum(x, -limit), limit) if limit > 0 else x


@op("lstmp", "Input H0? C0? Weight ProjWeight Bias InputLod", "Projection Cell")
def projected_lstm(
    x: Value,
    hidden: Value | None,
    memory: Value | None,
    weight: Value,
    projection: Value | None,
    bias: Value,
    table: Value,
    *,
    use_peepholes: bool = True,
    is_reverse: bool = False,
    gate_activation: str = "sigmoid",
    cell_activation: str = "tanh",
    candidate_activation: str = "tanh",
    proj_activation: str = "tanh",
    cell_clip: float = 0,
    proj_clip: float = 0,
) -> list[Value]:
    """The columns are the candidate, then the input, forget and output gates, then peepholes."""
    width, gate = weight.shape[1] // 4, ACTIVATIONS[gate_activation]
    _check_gates(x, 4, width)
    peepholes = _columns(part(bias, 1, 4 * width, 3 * width), 3) if use_peepholes else None

    def step(row: Value, states: list[Value]) -> list[Value]:
        candidate, i, f, o = _columns(row + g.matmul(states[0], weight), 4)
        if peepholes:
            i, f = i + states[1] * peepholes[0], f + states[1] * peepholes[1]
        cell = ACTIVATIONS[candidate_activation](candidate) * gate(i) + states[1] * gate(f)
        cell = _clipped(cell, cell_clip)
        out = gate(o + cell * peepholes[2] if peepholes else o) * ACTIVATIONS[cell_activation](cell)
        if projection is not None:
            out = _clipped(ACTIVATIONS[proj_activation](g.matmul(out, projection)), proj_clip)
        return [out, cell]

    given = (hidden, weight.shape[0]), (memory, width)
    return _swept(step, x + part(bias, 1, 0, 4 * width), table, given, is_reverse)


@op("lstm", "Input H0? C0? Weight Bias InputLod", "Hidden Cell")
def lstm(
    x: Value,
    hidden: Value | None,
    memory: Value | None,
    weight: Value,
    bias: Value,
    table: Value,
    *,
    use_peepholes: bool = True,
    is_reverse: bool = False,
    gate_activation: str = "sigmoid",
    cell_activation: str = "tanh",
    candidate_activation: str = "tanh",
) -> list[Value]:
    return projected_lstm(
        *(x, hidden, memory, weight, None, bias, table),
        use_peepholes=use_peepholes,
        is_reverse=is_reverse,
        gate_activation=gate_activation,
        cell_activation=cell_activation,
        candidate_activation=candidate_activation,
    )


@op("lstm_unit", "X C_prev", "C H")
def lstm_unit(x: Value, memory: Value, *, forget_bias: float = 0) -> tuple[Value, Value]:
    _check_gates(x, 4, memory.shape[-1])
    i, f, o, candidate = _columns(x, 4)
    cell = g.sigmoid(f + forget_bias) * memory + g.sigmoid(i) * g.tanh(candidate)
    return cell, g.sigmoid(o) * g.tanh(cell)


def _gru_step(
    x: Value, hidden: Value, weight: Value, gate: str, activation: str, origin_mode: bool
) -> tuple[Value, Value, Value]:
    """The weight's memory holds a [D, 2D] block for the gates, then a [D, D] block."""
    width, flat = weight.shape[0], flattened(weight)
    for_gates = g.reshape(part(flat, 0, 0, 2 * width**2), (width, 2 * width))
    for_candidate = g.reshape(part(flat, 0, 2 * width**2, width**2), (width, width))
    gates = ACTIVATIONS[gate](part(x, 1, 0, 2 * width) + g.matmul(hidden, for_gates))
    update, reset = _columns(gates, 2)
    kept = reset * hidden
    new = ACTIVATIONS[activation](part(x, 1, 2 * width, width) + g.matmul(kept, for_candidate))
    start, end = (new, hidden) if origin_mode else (hidden, new)
    return start + update * (end - start), kept, g.concat([gates, new], 1)


@op("gru", "Input H0? Weight Bias? InputLod", "Hidden")
def gru(
    x: Value,
    hidden: Value | None,
    weight: Value,
    bias: Value | None,
    table: Value,
    *,
    is_reverse: bool = False,
    gate_activation: str = "sigmoid",
    activation: str = "tanh",
    origin_mode: bool = False,
) -> Value:
    _check_gates(x, 3, weight.shape[0])

    def step(row: Value, states: list[Value]) -> list[Value]:
        return [_gru_step(row, states[0], weight, gate_activation, activation, origin_mode)[0]]

    x = x if bias is None else x + bias
    return _swept(step, x, table, [(hidden, weight.shape[0])], is_reverse)[0]


@op("gru_unit", "Input HiddenPrev Weight Bias?", "Hidden ResetHiddenPrev Gate")
def gru_unit(
    x: Value,
    hidden: Value,
    weight: Value,
    bias: Value | None,
    *,
    gate_activation: int = 1,
    activation: int = 2,
    origin_mode: bool = False,
) -> tuple[Value, Value, Value]:
    _check_gates(x, 3, weight.shape[0])
    gate, candidate = (list(ACTIVATIONS)[i] for i in (gate_activation, activation))
    return _gru_step(x if bias is None else x + bias, hidden, weight, gate, candidate, origin_mode)


def _by_time(scores: Value, lengths: Value | None, table: Value | None) -> Value:
    """Return a table [steps, sequences] of the rows of `scores`, which is padded or has a table."""
    if lengths is None:
        if table is None or scores.ndim != 2:
            raise ValueError("the input must be sequences of rows, or come with a length")
        return g.transpose(table, (1, 0))
    if scores.ndim != 3:
        raise ValueError("with a length, the input must be [batch, steps, tags]")
    lengths = g.checked_indices(g.reshape(lengths, (scores.shape[0], 1)), scores.shape[1] + 1)
    numbers = g.where(g.iota(scores.shape[1:2]) < lengths, g.iota(scores.shape[:2]), -1)
    return g.transpose(numbers, (1, 0))


def _with_ends(scores: Value, transitions: Value, table: Value) -> tuple[Value, Value]:
    """Return the scores by time, with those of starting and ending added, and the moves' scores."""
    tags = require_float(scores).shape[-1]
    if transitions.shape != (tags + 2, tags):
        raise ValueError(f"{tags} tags need transitions of shape {[tags + 2, tags]}")
    steps = padded(g.reshape(scores, (scores.type.size // tags, tags)), table)
    for row, is_there in enumerate([g.equal(table, part(table, 0, 0, 1)), _is_last(table)]):
        steps = steps + g.where(leading(is_there, 3), part(transitions, 0, row, 1), 0)
    return steps, part(transitions, 0, 2, tags)


def _is_last(table: Value) -> Value:
    return g.equal(table, g.reduce_max(table, 0, keepdim=True))


def _log_sum(x: Value, axis: int) -> Value:
    top = g.stop_gradient(g.reduce_max(x, axis, keepdim=True))
    return g.log(g.reduce_sum(g.exp(x - top), axis)) + g.reduce_max(top, axis)


@op("linear_chain_crf", "Emission Transition Label Length? EmissionLod?", "LogLikelihood")
def crf_loss(
    scores: Value, transitions: Value, label: Value, lengths: Value | None, table: Value | None
) -> Value:
    """Return each sequence's negative log-likelihood. Transitions 0 and 1 start and end it."""
    table = _by_time(scores, lengths, table)
    steps, moves = _with_ends(scores, transitions, table)
    tags, is_live = steps.shape[2], table >= 0
    path = g.checked_indices(padded(flattened(label), table), tags)
    is_move = is_live & (g.iota((table.shape[0], 1)) > 0)
    before = part(g.pad(path, [(1, 0), (0, 0)]), 0, 0, path.shape[0])
    earned = g.reshape(g.pick(steps, leading(path, 3), 2), table.shape)
    earned = earned + g.where(is_move, g.Take()(flattened(moves), before * tags + path), 0)

    def body(totals: list[Value], rows: list[Value]) -> tuple[list[Value], list[Value]]:
        (total,), (step, follows) = totals, rows
        return [g.where(follows, _log_sum(leading(total, 3) + moves, 1) + step, total)], []

    first = g.reshape(part(steps, 0, 0, 1), steps.shape[1:])
    (totals,), _ = g.scan(body, [first], [steps, leading(is_move, 3)])
    loss = _log_sum(totals, 1) - g.reduce_sum(g.where(is_live, earned, 0), 0)
    return leading(g.where(g.reduce_max(table, 0) >= 0, loss, 0), 2)


@op("crf_decoding", "Emission Transition Label? Length? EmissionLod?", "ViterbiPath")
def crf_path(
    scores: Value,
    transitions: Value,
    label: Value | None,
    lengths: Value | None,
    table: Value | None,
) -> Value:
    """Return the likeliest tags or, with a label, 1 where those are right."""
    table = _by_time(scores, lengths, table)
    steps, moves = _with_ends(scores, transitions, table)
    is_move = leading((table >= 0) & (g.iota((table.shape[0], 1)) > 0), 3)

    def forward(bests: list[Value], rows: list[Value]) -> tuple[list[Value], list[Value]]:
        (best,), (step, follows) = bests, rows
        ways = leading(best, 3) + moves
        origins = g.where(follows, g.cast(g.argmax(ways, 1), g.INT64), g.iota(steps.shape[2:]))
        return [g.where(follows, g.reduce_max(ways, 1) + step, best)], [origins]

    def backward(tags: list[Value], rows: list[Value]) -> tuple[list[Value], list[Value]]:
        chosen = g.equal(leading(tags[0], 2), g.iota(steps.shape[2:]))
        return [g.reduce_sum(g.where(chosen, rows[0], 0), 1)], tags

    first = g.reshape(part(steps, 0, 0, 1), steps.shape[1:])
    (best,), (origins,) = g.scan(forward, [first], [steps, is_move])
    _, (path,) = g.scan(backward, [g.cast(g.argmax(best, 1), g.INT64)], [origins], reverse=True)
    if label is not None:
        path = g.cast(g.equal(path, g.cast(padded(flattened(label), table), g.INT64)), g.INT64)
    if lengths is None:
        return leading(packed(path, table, scores.shape[0]), 2)
    return moved(g.where(table >= 0, path, 0), 0, 1)


@op("ctc_align", "Input InputLength", "Output OutputLength")
def ctc_align(
    ids: Value, lengths: Value, *, blank: int, merge_repeated: bool = True, padding_value: int = 0
) -> tuple[Value, Value]:
    """Drop the blanks and repeats of padded sequences, and move what is left to the front."""
    count, width = ids.shape
    steps = g.iota([width])
    stays = g.not_equal(ids, blank) & (steps < g.cast(g.reshape(lengths, (count, 1)), g.INT64))
    if merge_repeated:
        stays = stays & g.not_equal(ids, part(g.pad(ids, [(0, 0), (1, 0)], -1), 1, 0, width))
    ones = g.cast(stays, g.INT64)
    places = g.iota((count, 1)) * width + running(operator.add, 0, ones, 1, exclusive=True)
    front = g.reshape(g.ScatterAdd(count * width)(g.where(stays, ids, 0), places), ids.shape)
    left = g.reduce_sum(ones, 1, keepdim=True)
    return g.where(steps < left, front, padding_value), g.cast(left, ids.dtype)
