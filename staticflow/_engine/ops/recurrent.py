"""Recurrent layers. Only the product with the last state is inside the loop over time."""

from __future__ import annotations

from collections.abc import Sequence

import staticflow._engine.graph as g
from staticflow._engine.graph import Value
from staticflow._engine.ops.dtypes import require_float
from staticflow._engine.ops.registry import Attrs, op

GATES = {"LSTM": 4, "GRU": 3, "RNN_TANH": 1, "RNN_RELU": 1}


def _gates(x: Value, count: int) -> list[Value]:
    size = x.shape[1] // count
    return [g.slice_axes(x, {1: g.Span(i * size, size)}) for i in range(count)]


def _step(mode: str, from_input: Value, from_state: Value, states: Sequence[Value]) -> list[Value]:
    if mode == "GRU":
        (xr, xz, xc), (hr, hz, hc) = _gates(from_input, 3), _gates(from_state, 3)
        candidate = g.tanh(xc + g.sigmoid(xr + hr) * hc)
        return [(states[0] - candidate) * g.sigmoid(xz + hz) + candidate]
    if mode == "LSTM":
        i, f, candidate, o = _gates(from_input + from_state, 4)
        memory = g.sigmoid(f) * states[1] + g.sigmoid(i) * g.tanh(candidate)
        return [g.sigmoid(o) * g.tanh(memory), memory]
    return [(g.relu if mode == "RNN_RELU" else g.tanh)(from_input + from_state)]


def _live_steps(x: Value, lengths: Value | None, checks: bool = False) -> Value | None:
    """Return which steps of x [time, batch, features] are no padding, as [time, batch, 1]."""
    if require_float(x).ndim != 3:
        raise ValueError("the input needs axes for the time, the batch and the features")
    if lengths is None:
        return None
    if lengths.dtype.kind not in "iu" or not g.shapes_agree(lengths.shape, x.shape[1:2]):
        raise ValueError(f"sequence_length must hold {x.shape[1]} integers, one for each sample")
    lengths = g.checked_indices(lengths, x.shape[0] + 1) if checks else g.cast(lengths, g.INT64)
    return g.iota((x.shape[0], 1, 1)) < g.reshape(lengths, (x.shape[1], 1))


def _sweep(
    mode: str,
    x: Value,
    states: Sequence[Value],
    parameters: Sequence[Value],
    live: Value | None,
    reverse: bool,
) -> tuple[Value, list[Value]]:
    """Return every step's output and the last states. Padding leaves the states as they are."""
    w_ih, w_hh, b_ih, b_hh = parameters
    shape, count = (x.shape[1], w_hh.shape[1]), 2 if mode == "LSTM" else 1
    if len(states) != count or not all(g.shapes_agree(each.shape, shape) for each in states):
        raise ValueError(f"{mode} needs {count} state(s) of {list(shape)} for each cell")
    is_gru = mode == "GRU"  # Its reset gate multiplies the state's bias.
    projected = g.matmul(x, w_ih, transpose_b=True) + (b_ih if is_gru else b_ih + b_hh)

    def body(old: list[Value], rows: list[Value]) -> tuple[list[Value], list[Value]]:
        from_state = g.matmul(old[0], w_hh, transpose_b=True)
        new = _step(mode, rows[0], from_state + b_hh if is_gru else from_state, old)
        if live is None:
            return new, new[:1]
        return [g.where(rows[1], *pair) for pair in zip(new, old, strict=True)], new[:1]

    first = [g.reshape(state, shape) for state in states]
    last, (outputs,) = g.scan(body, first, [projected, live] if live else [projected], reverse)
    return outputs, last


def _drops(attrs: Attrs) -> bool:
    return not attrs["is_test"] and attrs["dropout_prob"] > 0 and attrs["num_layers"] > 1


@op("rnn", "Input PreState* WeightList* SequenceLength?", "Out State", draws=_drops)
def rnn(
    x: Value,
    states: list[Value],
    parameters: list[Value],
    lengths: Value | None,
    *,
    key: Value,
    mode: str,
    num_layers: int,
    is_bidirec: bool,
    dropout_prob: float,
    is_test: bool,
) -> tuple[Value, list[Value]]:
    """The parameters are each cell's two weights, then each cell's two biases."""
    live, directions = _live_steps(x, lengths, checks=True), 2 if is_bidirec else 1
    cells = num_layers * directions
    if any(state.ndim != 3 or not g.sizes_agree(state.shape[0], cells) for state in states):
        raise ValueError(f"an initial state must have shape [{cells}, batch, hidden_size]")
    finals = []
    for layer in range(num_layers):
        if layer and dropout_prob and not is_test:
            kept = g.uniform(g.fold_in(key, layer), x.shape, g.FLOAT32) >= dropout_prob
            x = g.where(kept, x / (1 - dropout_prob or 1), 0)
        outputs = []
        for cell in range(layer * directions, (layer + 1) * directions):
            first = [g.reshape(g.slice_axes(s, {0: g.Span(cell, 1)}), s.shape[1:]) for s in states]
            own = [parameters[2 * (half + cell) + i] for half in (0, cells) for i in (0, 1)]
            output, last = _sweep(mode, x, first, own, live, reverse=cell % directions == 1)
            outputs.append(output if live is None else g.where(live, output, 0))
            finals.append([g.reshape(state, (1, *state.shape)) for state in last])
        x = g.concat(outputs, -1) if is_bidirec else outputs[0]
    return x, [g.concat(rows, 0) for rows in zip(*finals, strict=True)]


@op("cell_scan", "Input PreState* WeightList* SequenceLength?", "Out State")
def cell_scan(
    x: Value,
    states: list[Value],
    parameters: list[Value],
    lengths: Value | None,
    *,
    mode: str,
    is_reverse: bool,
) -> tuple[Value, list[Value]]:
    """Run one cell, which Paddle does in a `while` op. Outputs at padding are not zeroed."""
    return _sweep(mode, x, states, parameters, _live_steps(x, lengths), is_reverse)
