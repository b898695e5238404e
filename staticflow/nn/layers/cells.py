"""Recurrent cells: one step from an input and states to an output and new states."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from staticflow import tensor
from staticflow._engine.ops.dtypes import get_default_dtype
from staticflow._engine.ops.recurrent import GATES
from staticflow._engine.program import Variable, builder
from staticflow._engine.program.variable import type_of
from staticflow.nn import functional as F
from staticflow.nn.functional.common import size_of
from staticflow.nn.initializer import Uniform
from staticflow.nn.layer import Layer
from staticflow.nn.layers.bound import Unread
from staticflow.nn.parameters import AttrLike, make_or_fix
from staticflow.tensor.arguments import as_choice, as_int

__all__ = ["GRUCell", "LSTMCell", "RNNCellBase", "SimpleRNNCell"]

Activation = Callable[[Variable], Variable]


class RNNCellBase(Layer):
    """Subclass it, and define `state_shape` and `forward(inputs, states)`."""

    @property
    def state_shape(self) -> Any:
        """The shape of one sample's state, or nested tuples of such shapes."""
        raise NotImplementedError(f"{type(self).__name__} must define state_shape")

    @builder
    def get_initial_states(
        self,
        batch_ref: Any,
        shape: Any = None,
        dtype: Any = None,
        init_value: float = 0.0,
        batch_dim_idx: int = 0,
    ) -> Any:
        """Return states full of `init_value`, for as many samples as `batch_ref` holds."""
        while isinstance(batch_ref, list | tuple):
            batch_ref = batch_ref[0]
        batch = size_of(batch_ref, batch_dim_idx)

        def filled(shape: Sequence[Any], dtype: Any) -> Any:
            if all(isinstance(size, int) for size in shape):
                sizes = shape[1:] if tuple(shape[:1]) == (-1,) else shape
                return tensor.full([batch, *sizes], init_value, dtype)
            dtypes = dtype if isinstance(dtype, list | tuple) else [dtype] * len(shape)
            return (list if isinstance(shape, list) else tuple)(map(filled, shape, dtypes))

        default = getattr(
            self, "state_dtype", batch_ref.dtype if type_of(batch_ref).is_float else None
        )
        return filled(
            self.state_shape if shape is None else shape, default if dtype is None else dtype
        )


class Cell(RNNCellBase):
    """A cell that the `rnn` op knows by its mode."""

    @builder
    def __init__(self, mode: str, input_size: int, hidden_size: int, *attrs: AttrLike) -> None:
        super().__init__(dtype=get_default_dtype())
        self.input_size, self.hidden_size = input_size, as_int("hidden_size", hidden_size, 1)
        self._mode = mode
        rows, limit = GATES[mode] * hidden_size, 1 / math.sqrt(hidden_size)
        shapes = [rows, input_size], [rows, hidden_size], [rows], [rows]
        self.weight_ih, self.weight_hh, self.bias_ih, self.bias_hh = (
            make_or_fix(
                self._full_name, shape, self._dtype, attr, Uniform(-limit, limit), len(shape) == 1
            )
            for shape, attr in zip(shapes, attrs, strict=True)
        )

    @property
    def _op_mode(self) -> str | None:
        """The mode of the op that computes this cell, if there is one for its activations."""
        return self._mode

    @property
    def state_shape(self) -> Any:
        return ((self.hidden_size,),) * 2 if self._mode == "LSTM" else (self.hidden_size,)

    def _projections(self, inputs: Variable, hidden: Variable) -> tuple[Variable, Variable]:
        return (
            tensor.matmul(inputs, self.weight_ih, transpose_y=True) + self.bias_ih,
            tensor.matmul(hidden, self.weight_hh, transpose_y=True) + self.bias_hh,
        )


class SimpleRNNCell(Cell):
    """Computes `activation(x @ weight_ih.T + bias_ih + h @ weight_hh.T + bias_hh)`."""

    activation = Unread("_activation_fn")

    @builder
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        activation: str = "tanh",
        weight_ih_attr: AttrLike = None,
        weight_hh_attr: AttrLike = None,
        bias_ih_attr: AttrLike = None,
        bias_hh_attr: AttrLike = None,
        name: str | None = None,
    ) -> None:
        attrs = weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr
        mode = "RNN_" + as_choice("activation", activation, ("tanh", "relu")).upper()
        super().__init__(mode, input_size, hidden_size, *attrs)
        self.activation = activation
        self._activation_fn: Activation = F.relu if activation == "relu" else tensor.tanh

    @property
    def _op_mode(self) -> str | None:
        modes: dict[Activation, str] = {F.relu: "RNN_RELU", tensor.tanh: "RNN_TANH"}
        return modes.get(self._activation_fn)

    def forward(
        self, inputs: Variable, states: Variable | None = None
    ) -> tuple[Variable, Variable]:
        states = self.get_initial_states(inputs) if states is None else states
        hidden = self._activation_fn(tensor.add(*self._projections(inputs, states)))
        return hidden, hidden


class _GatedCell(Cell):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._gate_activation: Activation = F.sigmoid
        self._activation: Activation = tensor.tanh

    @property
    def _op_mode(self) -> str | None:
        is_usual = (self._gate_activation, self._activation) == (F.sigmoid, tensor.tanh)
        return self._mode if is_usual else None


class LSTMCell(_GatedCell):
    """Its states are (hidden, memory), and its gates input, forget, candidate and output."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        weight_ih_attr: AttrLike = None,
        weight_hh_attr: AttrLike = None,
        bias_ih_attr: AttrLike = None,
        bias_hh_attr: AttrLike = None,
        name: str | None = None,
    ) -> None:
        attrs = weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr
        super().__init__("LSTM", input_size, hidden_size, *attrs)

    def forward(
        self, inputs: Variable, states: Sequence[Variable] | None = None
    ) -> tuple[Variable, tuple[Variable, Variable]]:
        hidden, memory = self.get_initial_states(inputs) if states is None else states
        i, f, candidate, o = tensor.split(tensor.add(*self._projections(inputs, hidden)), 4, -1)
        gate = self._gate_activation
        memory = gate(f) * memory + gate(i) * self._activation(candidate)
        hidden = gate(o) * self._activation(memory)
        return hidden, (hidden, memory)


class GRUCell(_GatedCell):
    """Its gates are reset, update and candidate."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        weight_ih_attr: AttrLike = None,
        weight_hh_attr: AttrLike = None,
        bias_ih_attr: AttrLike = None,
        bias_hh_attr: AttrLike = None,
        name: str | None = None,
    ) -> None:
        attrs = weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr
        super().__init__("GRU", input_size, hidden_size, *attrs)

    def forward(
        self, inputs: Variable, states: Variable | None = None
    ) -> tuple[Variable, Variable]:
        states = self.get_initial_states(inputs) if states is None else states
        (xr, xz, xc), (hr, hz, hc) = (
            tensor.split(x, 3, -1) for x in self._projections(inputs, states)
        )
        candidate = self._activation(xc + self._gate_activation(xr + hr) * hc)
        hidden = (states - candidate) * self._gate_activation(xz + hz) + candidate
        return hidden, hidden
