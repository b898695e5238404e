"""The fused ops that PyTorch's transformer layers call in inference, which Dynamo records."""

from __future__ import annotations

import math
from typing import Any

import torch
import torch.nn.functional as F

from staticflow.frontends.aten.table import rewrite

_BY_KEY = 1
"""The type of a mask that has a row for each sample. The others broadcast as they are."""


@rewrite("_native_multi_head_attention")
def attention(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, size: int, heads: int, *rest: Any
) -> tuple[torch.Tensor, torch.Tensor | None]:
    """Any element of the mask but 0 hides a key."""
    weight, bias, out_weight, out_bias, mask, gives_weights, averages, mask_type = rest
    query, key, value = (
        F.linear(*operands).unflatten(-1, (heads, -1)).transpose(1, 2)
        for operands in zip((query, key, value), weight.chunk(3), bias.chunk(3), strict=True)
    )
    scores = query @ key.transpose(2, 3) / math.sqrt(size // heads)
    if mask is not None:
        mask = mask[:, None, None] if mask_type == _BY_KEY else mask
        scores = scores.masked_fill(mask.bool(), -math.inf)
    weights = scores.softmax(-1)
    mixed = F.linear((weights @ value).transpose(1, 2).flatten(2), out_weight, out_bias)
    return mixed, (weights.mean(1) if averages else weights) if gives_weights else None


@rewrite("_transformer_encoder_layer_fwd")
def encoder_layer(x: torch.Tensor, size: int, heads: int, *rest: Any) -> torch.Tensor:
    projections, (has_gelu, norms_first, epsilon) = rest[:4], rest[4:7]
    first_norm, second_norm, widening, narrowing = (rest[i : i + 2] for i in range(7, 15, 2))
    mask, mask_type = rest[15:]

    def attend(x: torch.Tensor) -> torch.Tensor:
        return attention(x, x, x, size, heads, *projections, mask, False, False, mask_type)[0]

    def feed_forward(x: torch.Tensor) -> torch.Tensor:
        return F.linear((F.gelu if has_gelu else F.relu)(F.linear(x, *widening)), *narrowing)

    for block, norm in (attend, first_norm), (feed_forward, second_norm):
        if norms_first:
            x = x + block(F.layer_norm(x, [size], *norm, epsilon))
        else:
            x = F.layer_norm(x + block(x), [size], *norm, epsilon)
    return x
