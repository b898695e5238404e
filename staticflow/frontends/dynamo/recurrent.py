"""Lets Dynamo put a recurrent layer into a graph as one call, whatever its number of steps."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

LAYERS = torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu


def example_results(layer: Callable[..., Any], x: torch.Tensor, *args: Any) -> Any:
    """Take one step on fake tensors. PyTorch would take each, and compile anew for each length."""
    _, _, has_biases, *_, is_batch_first = args
    if not isinstance(has_biases, bool):  # A packed sequence has one more argument before it.
        return layer(x, *args)
    time = int(is_batch_first)
    step, *states = layer(x.narrow(time, 0, 1), *args)
    outputs = step.transpose(0, time).expand(x.shape[time], -1, -1).contiguous()
    return outputs.transpose(0, time), *states
