"""Attention, and functions of padded sequences."""

from __future__ import annotations

import math

from numpy.typing import DTypeLike

from staticflow import tensor
from staticflow._engine.ops import dtype_code
from staticflow._engine.program import Variable, builder
from staticflow._engine.program.variable import type_of
from staticflow.nn.functional.activation import softmax
from staticflow.nn.functional.common import dropout
from staticflow.nn.functional.loss import reduced
from staticflow.tensor.arguments import as_int, as_variable
from staticflow.tensor.building import emit
from staticflow.tensor.creation import converted, widened

__all__ = ["ctc_loss", "scaled_dot_product_attention", "sequence_mask"]

SWAP_HEADS_AND_STEPS = (0, 2, 1, 3)


@builder
def sequence_mask(
    x: Variable,
    maxlen: int | Variable | None = None,
    dtype: DTypeLike = "int64",
    name: str | None = None,
) -> Variable:
    """Add a last axis that is 1 before each length. `maxlen` defaults to the longest of them."""
    limit = maxlen if isinstance(maxlen, Variable) else None
    size = -1 if maxlen is None or limit is not None else as_int("maxlen", maxlen, at_least=-1)
    attrs = {"maxlen": size, "out_dtype": dtype_code(dtype)}
    return emit("sequence_mask", {"X": x, "MaxLenTensor": limit}, attrs, name)


@builder
def ctc_loss(
    log_probs: Variable,
    labels: Variable,
    input_lengths: Variable,
    label_lengths: Variable,
    blank: int = 0,
    reduction: str = "mean",
    norm_by_times: bool = False,
) -> Variable:
    """Return the connectionist temporal classification loss of logits [time, batch, classes].

    "mean" first divides each loss by its label's length. `norm_by_times` divides the gradient,
    but not the loss, by the input's length.
    """
    inputs = {"Logits": log_probs, "Label": labels}
    inputs |= {"LogitsLength": input_lengths, "LabelLength": label_lengths}
    attrs = {"blank": as_int("blank", blank), "norm_by_times": bool(norm_by_times)}
    losses = tensor.squeeze(emit("warpctc", inputs, attrs), -1)
    if reduction == "mean":
        wide = widened(losses)
        shares = wide / tensor.cast(tensor.flatten(label_lengths), wide.dtype)
        losses = converted(shares, losses.dtype)
    return reduced(losses, reduction, None)


def attention_weights(
    query: Variable,
    key: Variable,
    mask: Variable | None,
    is_causal: bool = False,
    scale: float | None = None,
) -> Variable:
    """Take [batch, heads, steps, features]. A float mask is added; any other says what to keep.

    The compiler fuses these ops with the product that follows.
    """
    scale = query.shape[-1] ** -0.5 if scale is None else scale
    scores = tensor.matmul(query * scale, key, transpose_y=True)
    if mask is not None:
        bias = converted(as_variable(mask), scores.dtype)
        scores = scores + (bias if type_of(mask).is_float else (bias - 1) * 1e9)
    if is_causal:
        scores = scores + tensor.triu(tensor.full_like(scores, -math.inf), 1)
    return softmax(scores)


@builder
def scaled_dot_product_attention(
    query: Variable,
    key: Variable,
    value: Variable,
    attn_mask: Variable | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    training: bool = True,
    name: str | None = None,
) -> Variable:
    """Take tensors [batch, steps, heads, features] and a mask [batch, heads, steps, keys]."""
    query, key, value = (tensor.transpose(x, SWAP_HEADS_AND_STEPS) for x in (query, key, value))
    if query.shape[-1] == -1:
        raise ValueError(f"the query needs a fixed number of features, but is {type_of(query)}")
    weights = attention_weights(query, key, attn_mask, is_causal)
    weights = dropout(weights, dropout_p, training=training) if dropout_p else weights
    return tensor.transpose(tensor.matmul(weights, value), SWAP_HEADS_AND_STEPS, name)
