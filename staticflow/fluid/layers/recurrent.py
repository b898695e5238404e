"""Recurrent layers and cells."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from numpy.typing import DTypeLike

from staticflow import tensor as T
from staticflow._engine.ops.lod_recurrent import ACTIVATIONS
from staticflow._engine.program import Variable, builder, names
from staticflow._engine.program.structures import leaves, map_leaves
from staticflow.fluid._conventions import layer, marked
from staticflow.fluid.layers.nn import fc
from staticflow.fluid.layers.sequence_lod import emit_on_sequences
from staticflow.fluid.layers.tensor import fill_constant_batch_size_like
from staticflow.nn import functional as F
from staticflow.nn.initializer import Initializer
from staticflow.nn.layers.stepping import step_through
from staticflow.nn.parameters import AttrLike, as_attr, make_parameter
from staticflow.tensor.arguments import as_choice, as_float, as_int, as_variable
from staticflow.tensor.building import emit_all

__all__ = [
    "GRUCell",
    "LSTMCell",
    "RNNCell",
    "dynamic_gru",
    "dynamic_lstm",
    "dynamic_lstmp",
    "gru_unit",
    "lstm",
    "lstm_unit",
    "rnn",
]

Activation = Callable[[Variable], Variable]


def _activations(**given: str) -> dict[str, Any]:
    return {key: as_choice(key, name, ACTIVATIONS) for key, name in given.items()}


def _gate_bias(name: str, size: int, dtype: DTypeLike, attr: AttrLike) -> Variable | None:
    return None if attr is False else make_parameter(name, [1, size], dtype, attr, is_bias=True)


def _width(size: int, gates: int) -> int:
    if as_int("size", size, 1) % gates:
        raise ValueError(f"size must be {gates} times the width of the state, not {size}")
    return size // gates


@layer
def dynamic_lstm(
    input: Variable,
    size: int,
    h_0: Variable | None = None,
    c_0: Variable | None = None,
    param_attr: AttrLike = None,
    bias_attr: AttrLike = None,
    use_peepholes: bool = True,
    is_reverse: bool = False,
    gate_activation: str = "sigmoid",
    cell_activation: str = "tanh",
    candidate_activation: str = "tanh",
    dtype: DTypeLike = "float32",
    name: str | None = None,
) -> tuple[Variable, Variable]:
    """Return an LSTM's outputs and cells for sequences of `size` columns, four times its width."""
    name, width = name or names.generate("lstm"), _width(size, 4)
    weight = make_parameter(name, [width, size], dtype, param_attr)
    bias = _gate_bias(name, size + 3 * width * bool(use_peepholes), dtype, bias_attr)
    attrs = _activations(
        gate_activation=gate_activation,
        cell_activation=cell_activation,
        candidate_activation=candidate_activation,
    )
    attrs |= {"use_peepholes": bool(use_peepholes), "is_reverse": bool(is_reverse)}
    inputs = {"Input": input, "H0": h_0, "C0": c_0, "Weight": weight, "Bias": bias}
    hidden, cell = emit_on_sequences("lstm", inputs, attrs, name)
    return hidden, cell


@layer
def dynamic_lstmp(
    input: Variable,
    size: int,
    proj_size: int,
    param_attr: AttrLike = None,
    bias_attr: AttrLike = None,
    use_peepholes: bool = True,
    is_reverse: bool = False,
    gate_activation: str = "sigmoid",
    cell_activation: str = "tanh",
    candidate_activation: str = "tanh",
    proj_activation: str = "tanh",
    dtype: DTypeLike = "float32",
    name: str | None = None,
    h_0: Variable | None = None,
    c_0: Variable | None = None,
    cell_clip: float | None = None,
    proj_clip: float | None = None,
) -> tuple[Variable, Variable]:
    """Do `dynamic_lstm`, with each output projected to `proj_size` before it is fed back."""
    name, width = name or names.generate("lstmp"), _width(size, 4)
    inputs = {
        "Input": input,
        "H0": h_0,
        "C0": c_0,
        "Weight": make_parameter(name, [proj_size, size], dtype, param_attr),
        "ProjWeight": make_parameter(name, [width, proj_size], dtype, param_attr),
        "Bias": _gate_bias(name, size + 3 * width * bool(use_peepholes), dtype, bias_attr),
    }
    attrs = _activations(
        gate_activation=gate_activation,
        cell_activation=cell_activation,
        candidate_activation=candidate_activation,
        proj_activation=proj_activation,
    )
    attrs |= {"use_peepholes": bool(use_peepholes), "is_reverse": bool(is_reverse)}
    attrs |= {"cell_clip": float(cell_clip or 0), "proj_clip": float(proj_clip or 0)}
    projection, cell = emit_on_sequences("lstmp", inputs, attrs, name)
    return projection, cell


@layer
def dynamic_gru(
    input: Variable,
    size: int,
    param_attr: AttrLike = None,
    bias_attr: AttrLike = None,
    is_reverse: bool = False,
    gate_activation: str = "sigmoid",
    candidate_activation: str = "tanh",
    h_0: Variable | None = None,
    origin_mode: bool = False,
) -> Variable:
    """Return the outputs of a GRU of width `size`, for sequences of three times as many columns."""
    name, dtype = names.generate("gru"), as_variable(input).dtype
    weight = make_parameter(name, [size, 3 * size], dtype, param_attr)
    bias = _gate_bias(name, 3 * size, dtype, bias_attr)
    attrs = _activations(gate_activation=gate_activation, activation=candidate_activation)
    attrs |= {"is_reverse": bool(is_reverse), "origin_mode": bool(origin_mode)}
    inputs = {"Input": input, "H0": h_0, "Weight": weight, "Bias": bias}
    return emit_on_sequences("gru", inputs, attrs, name)[0]


@layer
def gru_unit(
    input: Variable,
    hidden: Variable,
    size: int,
    param_attr: AttrLike = None,
    bias_attr: AttrLike = None,
    activation: str = "tanh",
    gate_activation: str = "sigmoid",
    origin_mode: bool = False,
) -> tuple[Variable, ...]:
    """Take one step of a GRU. Return the new state, the reset old one, and the gates."""
    name, dtype = names.generate("gru_unit"), as_variable(input).dtype
    weight = make_parameter(name, [_width(size, 3), size], dtype, param_attr)
    inputs = {"Input": input, "HiddenPrev": hidden, "Weight": weight}
    chosen = _activations(activation=activation, gate_activation=gate_activation)
    attrs = {key: list(ACTIVATIONS).index(x) for key, x in chosen.items()}
    bias = {"Bias": _gate_bias(name, size, dtype, bias_attr)}
    return tuple(emit_all("gru_unit", inputs | bias, attrs | {"origin_mode": origin_mode}, name))


@layer
def lstm_unit(
    x_t: Variable,
    hidden_t_prev: Variable,
    cell_t_prev: Variable,
    forget_bias: float = 0.0,
    param_attr: AttrLike = None,
    bias_attr: AttrLike = None,
    name: str | None = None,
) -> tuple[Variable, Variable]:
    """Take one step of an LSTM, and return the new output and cell."""
    size = 4 * as_variable(cell_t_prev).shape[-1]
    gates = fc(T.concat([x_t, hidden_t_prev], 1), size, 1, param_attr, bias_attr)
    attrs = {"forget_bias": as_float("forget_bias", forget_bias)}
    cell, hidden = emit_all("lstm_unit", {"X": gates, "C_prev": cell_t_prev}, attrs, name)
    return hidden, cell


@layer
def lstm(
    input: Variable,
    init_h: Variable,
    init_c: Variable,
    max_len: int,
    hidden_size: int,
    num_layers: int,
    dropout_prob: float = 0.0,
    is_bidirec: bool = False,
    is_test: bool = False,
    name: str | None = None,
    default_initializer: Initializer | None = None,
    seed: int = -1,
) -> tuple[Variable, ...]:
    """Run stacked LSTMs over [steps, batch, features], with one parameter in cuDNN's layout."""
    name, directions, rows = (
        name or names.generate("cudnn_lstm"),
        1 + bool(is_bidirec),
        4 * hidden_size,
    )
    widths = [as_variable(input).shape[-1]] * directions
    widths += [hidden_size * directions] * directions * (num_layers - 1)
    shapes = [[rows, n] for width in widths for n in (width, hidden_size)] + [[rows]] * 2 * len(
        widths
    )
    counts = list(map(math.prod, shapes))
    flat = make_parameter(name, [sum(counts)], input.dtype, None, default_initializer)
    weights = list(map(T.reshape, T.split(flat, counts), shapes))
    attrs = {"mode": "LSTM", "num_layers": num_layers, "is_bidirec": bool(is_bidirec)}
    attrs |= {"dropout_prob": float(dropout_prob), "is_test": bool(is_test), "seed": max(seed, 0)}
    inputs = {"Input": [input], "PreState": [init_h, init_c], "WeightList": weights}
    return tuple(emit_all("rnn", inputs, attrs, name))


class RNNCell:
    """The base of cells for `rnn`. A subclass has `call(inputs, states)` and a `state_shape`."""

    def call(self, inputs: Any, states: Any, **kwargs: Any) -> tuple[Any, Any]:
        """Return one step's outputs, and the new states."""
        raise NotImplementedError("a subclass of RNNCell must define call")

    def __call__(self, inputs: Any, states: Any, **kwargs: Any) -> tuple[Any, Any]:
        return self.call(inputs, states, **kwargs)

    @property
    def state_shape(self) -> Any:
        """The shape of each state, without the batch."""
        raise NotImplementedError("give initial states, or define the cell's state_shape")

    @builder
    def get_initial_states(
        self,
        batch_ref: Any,
        shape: Any = None,
        dtype: DTypeLike | None = None,
        init_value: float = 0,
        batch_dim_idx: int = 0,
    ) -> Any:
        """Return states of `init_value` for the batch of `batch_ref`."""
        like, dtype = leaves(batch_ref)[0], dtype or getattr(self, "state_dtype", "float32")

        def filled(shapes: Sequence[Any]) -> Any:
            if not all(isinstance(size, int) for size in shapes):
                return [filled(each) for each in shapes]
            sizes = shapes if shapes[0] == -1 else [-1, *shapes]
            return fill_constant_batch_size_like(like, sizes, dtype, init_value, batch_dim_idx)

        return filled(self.state_shape if shape is None else shape)


class _Gated(RNNCell):
    """Makes its parameters at the first step, when the width of the input is known."""

    _UNIT: str

    def __init__(
        self,
        hidden_size: int,
        attrs: tuple[AttrLike, AttrLike],
        activations: tuple[Activation | None, Activation | None],
        dtype: DTypeLike,
        name: str,
    ) -> None:
        self.hidden_size, self.state_dtype, self._attrs = hidden_size, dtype, attrs
        self._gate, self._activation = activations[0] or F.sigmoid, activations[1] or T.tanh
        self._name = names.generate(f"{name}/{self._UNIT}")
        self._parameters: dict[str, tuple[Variable, Variable]] = {}

    def _dense(self, key: str, inputs: Sequence[Variable], widths: int) -> Variable:
        joined, size = T.concat(inputs, 1), widths * self.hidden_size
        if key not in self._parameters:
            make = functools.partial(make_parameter, self._name, dtype=self.state_dtype)
            self._parameters[key] = (
                make([joined.shape[1], size], attr=_suffixed(self._attrs[0], key)),
                make([size], attr=_suffixed(self._attrs[1], key), is_bias=True),
            )
        return F.linear(joined, *self._parameters[key])


def _suffixed(attr: AttrLike, suffix: str) -> AttrLike:
    attr = as_attr(attr)
    return replace(attr, name=attr.name + suffix) if attr.name else attr


class GRUCell(_Gated):
    """A GRU's step, whose state is also its output."""

    _UNIT = "BasicGRUUnit"

    def __init__(
        self,
        hidden_size: int,
        param_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        gate_activation: Activation | None = None,
        activation: Activation | None = None,
        dtype: DTypeLike = "float32",
        name: str = "GRUCell",
    ) -> None:
        attrs, activations = (param_attr, bias_attr), (gate_activation, activation)
        super().__init__(hidden_size, attrs, activations, dtype, name)

    @layer
    def call(self, inputs: Any, states: Any, **kwargs: Any) -> tuple[Any, Any]:
        reset, update = T.split(self._gate(self._dense("_gate", [inputs, states], 2)), 2, 1)
        candidate = self._activation(self._dense("_candidate", [inputs, reset * states], 1))
        new = update * states + (1 - update) * candidate
        return new, new

    @property
    def state_shape(self) -> Any:
        return [self.hidden_size]


class LSTMCell(_Gated):
    """An LSTM's step, whose states are its output and its cell."""

    _UNIT = "BasicLSTMUnit"

    def __init__(
        self,
        hidden_size: int,
        param_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        gate_activation: Activation | None = None,
        activation: Activation | None = None,
        forget_bias: float = 1.0,
        dtype: DTypeLike = "float32",
        name: str = "LSTMCell",
    ) -> None:
        attrs, activations = (param_attr, bias_attr), (gate_activation, activation)
        super().__init__(hidden_size, attrs, activations, dtype, name)
        self._forget_bias = forget_bias

    @layer
    def call(self, inputs: Any, states: Any, **kwargs: Any) -> tuple[Any, Any]:
        hidden, cell = states
        i, candidate, f, o = T.split(self._dense("", [inputs, hidden], 4), 4, 1)
        kept = cell * self._gate(f + self._forget_bias)
        cell = kept + self._gate(i) * self._activation(candidate)
        hidden = self._activation(cell) * self._gate(o)
        return hidden, [hidden, cell]

    @property
    def state_shape(self) -> Any:
        return [[self.hidden_size], [self.hidden_size]]


@layer
def rnn(
    cell: RNNCell,
    inputs: Any,
    initial_states: Any = None,
    sequence_length: Variable | None = None,
    time_major: bool = False,
    is_reverse: bool = False,
    **kwargs: Any,
) -> tuple[Any, Any]:
    """Run a cell over padded sequences, and return its outputs and last states."""
    if initial_states is None:
        initial_states = cell.get_initial_states(inputs, batch_dim_idx=int(time_major))

    def step(*given: Any) -> tuple[Any, Any]:
        return cell.call(*map_leaves(marked, given), **kwargs)

    return step_through(step, inputs, initial_states, sequence_length, time_major, is_reverse)
