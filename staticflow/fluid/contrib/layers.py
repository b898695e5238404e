"""Stacks of recurrent cells over padded sequences."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from numpy.typing import DTypeLike

from staticflow import tensor as T
from staticflow._engine.program import Variable
from staticflow._engine.program.structures import leaves, map_leaves
from staticflow.fluid import layers
from staticflow.fluid._conventions import layer
from staticflow.fluid.layers.recurrent import Activation, RNNCell
from staticflow.nn.parameters import AttrLike, as_attr

__all__ = ["basic_gru", "basic_lstm"]

MakeCell = Callable[[AttrLike, AttrLike, str], RNNCell]


class _Stack(RNNCell):
    """Its output is the top cell's hidden state, which padding leaves as it is."""

    def __init__(self, cells: Sequence[RNNCell], dropout_prob: float) -> None:
        self._cells, self._dropout_prob = cells, dropout_prob

    @property
    def state_shape(self) -> Any:
        return [cell.state_shape for cell in self._cells]

    def call(self, inputs: Any, states: Any, **kwargs: Any) -> tuple[Any, Any]:
        (x, is_live), new_states = inputs, []
        for cell, old in zip(self._cells, states, strict=True):
            new = map_leaves(lambda a, b: T.where(is_live, a, b), cell(x, old)[1], old)
            x = leaves(new)[0]
            new_states.append(new)
            if self._dropout_prob:
                x = layers.dropout(x, self._dropout_prob, dropout_implementation="upscale_in_train")
        return x, new_states


def _stacked(
    make: MakeCell,
    x: Variable,
    first: Sequence[Variable | None],
    lengths: Variable | None,
    depth: int,
    dropout_prob: float,
    bidirectional: bool,
    batch_first: bool,
    attrs: tuple[AttrLike, AttrLike],
    name: str,
) -> tuple[Variable, ...]:
    """`first` holds, for each kind of state, None or [depth * directions, batch, width]."""
    x = T.transpose(x, [1, 0, 2]) if batch_first else x
    is_live = T.ones_like(x[:, :, :1], "bool")
    if lengths is not None:
        is_live = T.cumsum(T.cast(is_live, lengths.dtype), 0) <= T.reshape(lengths, [-1, 1])
    outputs, lasts, sides = [], [], ["fw", "bw"][: 1 + bool(bidirectional)]
    for number, side in enumerate(sides):
        cells = []
        for i in range(depth):
            weight, bias = (
                replace(attr, name=attr.name and f"{attr.name}_{side}_{letter}_{i}")
                for attr, letter in zip(map(as_attr, attrs), "wb", strict=True)
            )
            cells.append(make(weight, bias, f"{name}{'_reverse' * number}_layers_{i}"))
        stack = _Stack(cells, dropout_prob)
        zeros, states = stack.get_initial_states(x, dtype=x.dtype, batch_dim_idx=1), []
        for i, unset in enumerate(zeros):
            given = iter([None if s is None else s[i * len(sides) + number] for s in first])
            states.append(map_leaves(lambda z, g=given: z if (s := next(g)) is None else s, unset))
        output, last = layers.rnn(stack, (x, is_live), states, None, True, bool(number))
        outputs.append(output)
        lasts.append(list(map(leaves, last)))
    output = T.concat(outputs, 2)
    kinds = zip(*[last[i] for i in range(depth) for last in lasts], strict=True)
    return T.transpose(output, [1, 0, 2]) if batch_first else output, *map(T.stack, kinds)


@layer
def basic_gru(
    input: Variable,
    init_hidden: Variable | None,
    hidden_size: int,
    num_layers: int = 1,
    sequence_length: Variable | None = None,
    dropout_prob: float = 0.0,
    bidirectional: bool = False,
    batch_first: bool = True,
    param_attr: AttrLike = None,
    bias_attr: AttrLike = None,
    gate_activation: Activation | None = None,
    activation: Activation | None = None,
    dtype: DTypeLike = "float32",
    name: str = "basic_gru",
) -> tuple[Variable, ...]:
    """Return the outputs of a stack of GRUCells in each direction, and their last states."""

    def make(weight: AttrLike, bias: AttrLike, own: str) -> RNNCell:
        return layers.GRUCell(hidden_size, weight, bias, gate_activation, activation, dtype, own)

    how = sequence_length, num_layers, dropout_prob, bidirectional, batch_first
    return _stacked(make, input, [init_hidden], *how, (param_attr, bias_attr), name)


@layer
def basic_lstm(
    input: Variable,
    init_hidden: Variable | None,
    init_cell: Variable | None,
    hidden_size: int,
    num_layers: int = 1,
    sequence_length: Variable | None = None,
    dropout_prob: float = 0.0,
    bidirectional: bool = False,
    batch_first: bool = True,
    param_attr: AttrLike = None,
    bias_attr: AttrLike = None,
    gate_activation: Activation | None = None,
    activation: Activation | None = None,
    forget_bias: float = 1.0,
    dtype: DTypeLike = "float32",
    name: str = "basic_lstm",
) -> tuple[Variable, ...]:
    """Do `basic_gru` with LSTMCells, and return the last cells too."""

    def make(weight: AttrLike, bias: AttrLike, own: str) -> RNNCell:
        activations = gate_activation, activation
        return layers.LSTMCell(hidden_size, weight, bias, *activations, forget_bias, dtype, own)

    how = sequence_length, num_layers, dropout_prob, bidirectional, batch_first
    return _stacked(make, input, [init_hidden, init_cell], *how, (param_attr, bias_attr), name)
