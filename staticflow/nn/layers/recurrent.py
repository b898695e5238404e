"""Layers that run cells over sequences, which are [batch, time, ...] unless `time_major`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from staticflow import tensor
from staticflow._engine.program import Variable, builder, default_main_program
from staticflow._engine.program.structures import map_leaves
from staticflow._engine.program.variable import type_of
from staticflow.nn.functional.common import size_of
from staticflow.nn.initializer import Constant
from staticflow.nn.layer import Layer
from staticflow.nn.layers.bound import Unread
from staticflow.nn.layers.cells import Cell, GRUCell, LSTMCell, SimpleRNNCell
from staticflow.nn.layers.containers import LayerList
from staticflow.nn.layers.stepping import step_through, swap_batch_and_time
from staticflow.nn.parameters import AttrLike, make_parameter
from staticflow.tensor.arguments import as_choice, as_float, as_int
from staticflow.tensor.building import emit_all

__all__ = ["GRU", "LSTM", "RNN", "BiRNN", "SimpleRNN"]

_PARAMETERS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")


def _run_op(
    op_type: str,
    x: Variable,
    states: Any,
    parameters: list[Variable],
    lengths: Variable | None,
    attrs: dict[str, Any],
    time_major: bool,
    name: str | None,
) -> tuple[Variable, Any]:
    inputs = {
        "Input": x if time_major else swap_batch_and_time(x),
        "PreState": states,
        "WeightList": parameters,
        "SequenceLength": lengths,
    }
    outputs, *last = emit_all(op_type, inputs, attrs, name)
    return outputs if time_major else swap_batch_and_time(outputs), tuple(last) if last[
        1:
    ] else last[0]


def _run_cell(
    cell: Any,
    states: Any,
    is_reverse: bool,
    x: Any,
    lengths: Variable | None,
    time_major: bool,
    kwargs: dict[str, Any],
) -> tuple[Any, Any]:
    if states is None:
        states = cell.get_initial_states(x, batch_dim_idx=int(time_major))
    is_known = type(cell) in (SimpleRNNCell, LSTMCell, GRUCell) and cell._op_mode
    if is_known and not (kwargs or cell._has_hooks):
        parameters = [getattr(cell, name) for name in _PARAMETERS]
        attrs = {"mode": cell._op_mode, "is_reverse": bool(is_reverse)}
        return _run_op("cell_scan", x, states, parameters, lengths, attrs, time_major, None)
    return step_through(
        functools.partial(cell, **kwargs), x, states, lengths, time_major, is_reverse
    )


class RNN(Layer):
    """Runs any cell over a sequence, and returns every step's output and the last states.

    Steps past `sequence_length` leave the states as they are.
    """

    def __init__(self, cell: Layer, is_reverse: bool = False, time_major: bool = False) -> None:
        super().__init__()
        self.cell, self.is_reverse, self.time_major = cell, is_reverse, time_major

    @builder
    def forward(
        self,
        inputs: Any,
        initial_states: Any = None,
        sequence_length: Variable | None = None,
        **kwargs: Any,
    ) -> tuple[Any, Any]:
        settings = inputs, sequence_length, self.time_major, kwargs
        return _run_cell(self.cell, initial_states, self.is_reverse, *settings)


class BiRNN(Layer):
    """Runs one cell forwards and another backwards, and joins their outputs' features."""

    def __init__(self, cell_fw: Layer, cell_bw: Layer, time_major: bool = False) -> None:
        super().__init__()
        self.cell_fw, self.cell_bw, self.time_major = cell_fw, cell_bw, time_major

    @builder
    def forward(
        self,
        inputs: Any,
        initial_states: Any = None,
        sequence_length: Variable | None = None,
        **kwargs: Any,
    ) -> tuple[Any, Any]:
        first, second = (None, None) if initial_states is None else initial_states
        common = inputs, sequence_length, self.time_major, kwargs
        (ahead, last_ahead), (back, last_back) = (
            _run_cell(self.cell_fw, first, False, *common),
            _run_cell(self.cell_bw, second, True, *common),
        )
        return map_leaves(lambda *pair: tensor.concat(pair, -1), ahead, back), (
            last_ahead,
            last_back,
        )


class _Stack(LayerList):
    """Layers of cells, with dropout between them. Outputs past `sequence_length` are zeros.

    A state has shape [num_layers * directions, batch, hidden_size].
    """

    @builder
    def __init__(
        self,
        make_cell: Callable[[int], Cell],
        input_size: int,
        num_layers: int,
        direction: str,
        time_major: bool,
        dropout: float,
    ) -> None:
        super().__init__()
        as_choice("direction", direction, ("forward", "bidirect", "bidirectional"))
        self.num_layers = as_int("num_layers", num_layers, at_least=1)
        self.num_directions = 1 if direction == "forward" else 2
        self.input_size, self.time_major = input_size, time_major
        self.dropout = as_float("dropout", dropout, 0, 1)
        self._cells: list[Cell] = []
        for layer in range(num_layers):
            cells = [make_cell(input_size) for _ in range(self.num_directions)]
            self.append(
                BiRNN(cells[0], cells[1], time_major)
                if cells[1:]
                else RNN(cells[0], False, time_major)
            )
            for cell, suffix in zip(cells, ("", "_reverse"), strict=False):
                for name in _PARAMETERS:
                    setattr(self, f"{name}_l{layer}{suffix}", getattr(cell, name))
            self._cells += cells
            self.hidden_size = cells[0].hidden_size
            input_size = self.hidden_size * self.num_directions
        self.mode = cells[0]._mode
        self.state_components = 2 if self.mode == "LSTM" else 1
        # Nothing reads it. Paddle's checkpoints hold such a parameter, as large as all the others.
        size = sum(type_of(parameter).size for parameter in self.parameters())
        make_parameter(self._full_name, [size], cells[0]._dtype, None, Constant())

    @builder
    def forward(
        self, inputs: Variable, initial_states: Any = None, sequence_length: Variable | None = None
    ) -> tuple[Variable, Any]:
        cells = self._cells
        if initial_states is None:
            shape = [len(cells), size_of(inputs, int(self.time_major)), self.hidden_size]
            initial_states = [tensor.zeros(shape, inputs.dtype)] * self.state_components
        parameters = [
            getattr(cell, name)
            for pair in (_PARAMETERS[:2], _PARAMETERS[2:])
            for cell in cells
            for name in pair
        ]
        attrs = {
            "mode": self.mode,
            "input_size": self.input_size,
            "hidden_size": self.hidden_size,
            "num_layers": self.num_layers,
            "is_bidirec": self.num_directions == 2,
            "dropout_prob": self.dropout,
            "is_test": not self.training,
            "seed": default_main_program().random_seed,
        }
        tensors = inputs, initial_states, parameters, sequence_length
        return _run_op("rnn", *tensors, attrs, self.time_major, self._full_name)


class SimpleRNN(_Stack):
    """Layers of `SimpleRNNCell`s."""

    activation = Unread("mode")

    @builder
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        direction: str = "forward",
        time_major: bool = False,
        dropout: float = 0.0,
        activation: str = "tanh",
        weight_ih_attr: AttrLike = None,
        weight_hh_attr: AttrLike = None,
        bias_ih_attr: AttrLike = None,
        bias_hh_attr: AttrLike = None,
        name: str | None = None,
    ) -> None:
        attrs = weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr
        layout = input_size, num_layers, direction, time_major, dropout
        super().__init__(lambda size: SimpleRNNCell(size, hidden_size, activation, *attrs), *layout)
        self.activation = activation


class LSTM(_Stack):
    """Layers of `LSTMCell`s. Its states are (hidden, memory)."""

    @builder
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        direction: str = "forward",
        time_major: bool = False,
        dropout: float = 0.0,
        weight_ih_attr: AttrLike = None,
        weight_hh_attr: AttrLike = None,
        bias_ih_attr: AttrLike = None,
        bias_hh_attr: AttrLike = None,
        name: str | None = None,
    ) -> None:
        attrs = weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr
        layout = input_size, num_layers, direction, time_major, dropout
        super().__init__(lambda size: LSTMCell(size, hidden_size, *attrs), *layout)


class GRU(_Stack):
    """Layers of `GRUCell`s."""

    @builder
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        direction: str = "forward",
        time_major: bool = False,
        dropout: float = 0.0,
        weight_ih_attr: AttrLike = None,
        weight_hh_attr: AttrLike = None,
        bias_ih_attr: AttrLike = None,
        bias_hh_attr: AttrLike = None,
        name: str | None = None,
    ) -> None:
        attrs = weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr
        layout = input_size, num_layers, direction, time_major, dropout
        super().__init__(lambda size: GRUCell(size, hidden_size, *attrs), *layout)
