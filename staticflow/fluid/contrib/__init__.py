"""Stacked recurrent layers, and mixed precision."""

from staticflow.fluid._conventions import refusals as _refusals
from staticflow.fluid.contrib import layers, mixed_precision
from staticflow.fluid.contrib.layers import basic_gru, basic_lstm
from staticflow.utils import namespaces as _namespaces

__all__ = ["basic_gru", "basic_lstm", "layers", "mixed_precision"]

_namespaces.complete(
    __name__,
    **_refusals(
        {
            "extend_with_decoupled_weight_decay": "use paddle.optimizer.AdamW",
            "memory_usage": "`staticflow inspect` shows the memory that a compiled plan needs",
        }
    ),
)
