"""Attention and recurrent layers."""

from __future__ import annotations

import math
from typing import Any

import torch

import staticflow.nn.functional as F
from staticflow import tensor as sf
from staticflow._engine.graph import BOOL, wide
from staticflow._engine.program import Variable
from staticflow.frontends.aten.table import rewrite, rule
from staticflow.nn.functional.sequences import attention_weights
from staticflow.tensor.building import emit_all
from staticflow.tensor.creation import converted, widened


@rule("scaled_dot_product_attention")
def attention(
    query: Variable,
    key: Variable,
    value: Variable,
    mask: Variable | None,
    dropout: float,
    is_causal: bool,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Variable:
    """A query that may see no key gives zeros."""
    if enable_gqa:
        key, value = (_for_each_head(x, query.shape[-3]) for x in (key, value))
    is_blind = None
    if mask is not None:
        if mask.dtype == BOOL:
            mask = sf.where(mask, sf.zeros([], wide(query.dtype)), -math.inf)
        is_blind = sf.all(mask <= -math.inf, -1, keepdim=True)
        mask = sf.where(is_blind, 0, mask)
    weights = attention_weights(widened(query), widened(key), mask, is_causal, scale)
    shares = converted(weights, value.dtype)
    mixed = sf.matmul(F.dropout(shares, dropout) if dropout else shares, value)
    return mixed if is_blind is None else sf.where(is_blind, 0, mixed)


def _for_each_head(x: Variable, heads: int) -> Variable:
    *batch, groups, steps, features = x.shape
    repeated = sf.expand(sf.unsqueeze(x, -3), [*batch, groups, heads // groups, steps, features])
    return sf.flatten(repeated, -4, -3)


def _recurrent_types(x: torch.Tensor, state: Any, *options: Any) -> tuple[torch.Tensor, ...]:
    """PyTorch would unroll the loop over time."""
    *_, is_bidirectional, _ = options
    states = state if isinstance(state, list) else [state]
    return x.new_empty(*x.shape[:2], states[0].shape[-1] * (1 + is_bidirectional)), *states


def _recurrent(name: str, mode: str) -> None:
    @rule(f"{name}.input", types=_recurrent_types)
    def apply(x: Variable, state: Any, parameters: list[Variable], *options: Any) -> Any:
        has_biases, layers, dropout, is_training, is_bidirectional, is_batch_first = options
        count = 4 if has_biases else 2
        if len(parameters) != count * layers * (1 + is_bidirectional):  # An LSTM that projects.
            return NotImplemented
        cells = [parameters[i : i + count] for i in range(0, len(parameters), count)]
        weights = [weight for cell in cells for weight in cell[:2]]
        biases = [bias for cell in cells for bias in cell[2:]]
        inputs = {
            "Input": sf.transpose(x, [1, 0, 2]) if is_batch_first else x,
            "PreState": state,
            "WeightList": weights + (biases or [sf.zeros(w.shape[:1], w.dtype) for w in weights]),
        }
        attrs = {
            "mode": mode,
            "num_layers": layers,
            "is_bidirec": is_bidirectional,
            "dropout_prob": dropout,
            "is_test": not is_training,
        }
        outputs, *states = emit_all("rnn", inputs, attrs)
        return sf.transpose(outputs, [1, 0, 2]) if is_batch_first else outputs, *states


for _name in "lstm", "gru", "rnn_tanh", "rnn_relu":
    _recurrent(_name, _name.upper())


@rewrite("_pack_padded_sequence")
def pack(x: torch.Tensor, lengths: torch.Tensor, is_batch_first: bool) -> Any:
    """The lengths decide a shape, and so must be constant."""
    x = x.transpose(0, 1) if is_batch_first else x
    is_live = torch.arange(len(x))[:, None] < lengths
    return x[is_live], is_live.sum(1)[: int(lengths.max())]
