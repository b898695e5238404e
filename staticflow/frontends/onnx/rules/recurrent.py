"""Recurrent layers. Only the product with the last state is inside the loop over time."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from staticflow import tensor
from staticflow._engine.graph import INT64
from staticflow._engine.program import Variable
from staticflow.frontends.onnx.registry import RULES, rule
from staticflow.frontends.onnx.sizes import along, counting, fixed_size, moved, size
from staticflow.nn.layers.stepping import step_through
from staticflow.tensor.arguments import as_choice
from staticflow.tensor.creation import converted

Activation = Callable[[Variable], Variable]

_OWN_ACTIVATIONS: dict[str, Callable[..., Variable]] = {
    "Affine": lambda x, alpha=1.0, beta=0.0: x * alpha + beta,
    "ScaledTanh": lambda x, alpha=1.0, beta=1.0: tensor.tanh(x * beta) * alpha,
}
_OPS = [
    "Relu",
    "Tanh",
    "Sigmoid",
    "LeakyRelu",
    "ThresholdedRelu",
    "HardSigmoid",
    "Elu",
    "Softsign",
    "Softplus",
]


class Cell(NamedTuple):
    """The parts of one direction that a step reads."""

    recurrent: Variable
    """[hidden, gates * hidden]"""
    recurrent_bias: Variable | None
    activations: Sequence[Activation]
    direction: int

    def from_state(self, h: Variable) -> Variable:
        y = tensor.matmul(h, self.recurrent)
        return y if self.recurrent_bias is None else y + self.recurrent_bias


Step = Callable[[Cell, Variable, list[Variable]], list[Variable]]
"""(cell, the projected input, the states) -> the new states, the output first."""


def _activations(
    names: Sequence[str], alphas: Sequence[float], betas: Sequence[float], clip: float | None
) -> Iterator[Activation]:
    """Each function takes the next alpha and beta, if it has any."""
    unused = {"alpha": list(alphas), "beta": list(betas)}
    functions = {name: RULES["", name].function for name in _OPS} | _OWN_ACTIVATIONS
    by_lower_case = {name.lower(): function for name, function in functions.items()}
    for name in names:
        function = by_lower_case[as_choice("an activation", name.lower(), by_lower_case)]
        taken = inspect.signature(function).parameters
        bound = functools.partial(
            function, **{k: v.pop(0) for k, v in unused.items() if v and k in taken}
        )
        yield bound if clip is None else functools.partial(_clipped, bound, clip)


def _clipped(function: Activation, limit: float, x: Variable) -> Variable:
    return function(tensor.clip(x, -limit, limit))


def _layer(
    step: Step,
    defaults: Sequence[str],
    inputs: Sequence[Any],
    initial: Sequence[Variable | None],
    *,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int = 0,
    layout: int = 0,
    output_sequence: int = 0,
) -> tuple[Variable, ...]:
    x, w, r, bias, lengths = inputs
    ways = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
    reversals = ways[as_choice("direction", direction, ways)]
    names = activations or [*defaults] * len(reversals)
    functions = list(_activations(names, activation_alpha, activation_beta, clip))
    x = moved(x, layout, 0)
    zeros = tensor.full([size(x, 1), hidden_size or fixed_size(r, 2)], 0, x.dtype)
    outputs, finals = [], []
    for i, is_reverse in enumerate(reversals):
        projected, recurrent_bias = tensor.matmul(x, w[i], transpose_y=True), None
        if bias is not None:
            input_bias, recurrent_bias = tensor.split(bias[i], 2)
            projected = projected + input_bias
        own = functions[i * len(defaults) : (i + 1) * len(defaults)]
        cell = Cell(moved(r[i], 0, 1), recurrent_bias, own, i)

        def turn(row: Variable, old: list[Variable], cell: Cell = cell) -> tuple[Variable, Any]:
            new = step(cell, row, old)
            return new[0], new

        states = [zeros if state is None else moved(state, layout, 0)[i] for state in initial]
        y, last = step_through(turn, projected, states, lengths, True, is_reverse)
        if lengths is not None:
            y = tensor.where(
                counting(size(x, 0), 0, 3) < along(converted(lengths, INT64), 1, 3), y, 0
            )
        outputs.append(y)
        finals.append(last)
    y = tensor.stack(outputs, 1)
    lasts = [tensor.stack(list(each), layout) for each in zip(*finals, strict=True)]
    return moved(y, 2, 0) if layout else y, *lasts


@rule("RNN")
def rnn(
    x: Variable,
    w: Variable,
    r: Variable,
    bias: Variable | None = None,
    lengths: Variable | None = None,
    h: Variable | None = None,
    **settings: Any,
) -> tuple[Variable, ...]:
    def step(cell: Cell, row: Variable, old: list[Variable]) -> list[Variable]:
        return [cell.activations[0](row + cell.from_state(old[0]))]

    return _layer(step, ["Tanh"], (x, w, r, bias, lengths), [h], **settings)


@rule("GRU")
def gru(
    x: Variable,
    w: Variable,
    r: Variable,
    bias: Variable | None = None,
    lengths: Variable | None = None,
    h: Variable | None = None,
    *,
    linear_before_reset: int = 0,
    **settings: Any,
) -> tuple[Variable, ...]:
    def step(cell: Cell, row: Variable, old: list[Variable]) -> list[Variable]:
        (gate, squash), (state,) = cell.activations, old
        (xz, xr, xc), (hz, hr, hc) = (tensor.split(y, 3, 1) for y in (row, cell.from_state(state)))
        reset = gate(xr + hr)
        hc = (
            reset * hc
            if linear_before_reset
            else tensor.split(cell.from_state(reset * state), 3, 1)[2]
        )
        candidate = squash(xc + hc)
        return [(state - candidate) * gate(xz + hz) + candidate]

    return _layer(step, ["Sigmoid", "Tanh"], (x, w, r, bias, lengths), [h], **settings)


@rule("LSTM")
def lstm(
    x: Variable,
    w: Variable,
    r: Variable,
    bias: Variable | None = None,
    lengths: Variable | None = None,
    h: Variable | None = None,
    c: Variable | None = None,
    peepholes: Variable | None = None,
    *,
    input_forget: int = 0,
    **settings: Any,
) -> tuple[Variable, ...]:
    def step(cell: Cell, row: Variable, old: list[Variable]) -> list[Variable]:
        (gate, squash, emit), (state, memory) = cell.activations, old
        *gates, candidate = tensor.split(row + cell.from_state(state), 4, 1)

        def opened(k: int, seen: Variable) -> Variable:
            if peepholes is None:
                return gate(gates[k])
            return gate(gates[k] + tensor.split(peepholes[cell.direction], 3)[k] * seen)

        admitted = opened(0, memory)
        kept = 1 - admitted if input_forget else opened(2, memory)
        memory = kept * memory + admitted * squash(candidate)
        return [opened(1, memory) * emit(memory), memory]

    return _layer(step, ["Sigmoid", "Tanh", "Tanh"], (x, w, r, bias, lengths), [h, c], **settings)
