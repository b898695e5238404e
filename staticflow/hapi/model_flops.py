"""A count of a network's arithmetic, by Paddle's rules."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from staticflow import nn
from staticflow.hapi.model_summary import Call, calls_in, elements, print_table, shapes
from staticflow.nn.layer import Layer
from staticflow.nn.layers.convolution import out_channels_of
from staticflow.static import InputSpec


def _convolution(layer: Any, x: Any, y: Any) -> int:
    return int(elements([layer.weight]) // out_channels_of(layer) + (layer.bias is not None))


def _adaptive_pool(layer: Any, x: Any, y: Any) -> int:
    return int(math.prod(a // b for a, b in zip(x.shape[2:], y.shape[2:], strict=True)) + 1)


_PER_OUTPUT: dict[tuple[type, ...], Callable[[Any, Any, Any], int]] = {
    (nn.Conv1D, nn.Conv2D, nn.Conv3D): _convolution,
    (nn.Conv1DTranspose, nn.Conv2DTranspose, nn.Conv3DTranspose): _convolution,
    (nn.Linear,): lambda layer, x, y: layer.weight.shape[0],
    (nn.BatchNorm, nn.BatchNorm2D): lambda *_: 2,
    (nn.LeakyReLU, nn.AvgPool1D, nn.AvgPool2D, nn.AvgPool3D): lambda *_: 1,
    (nn.AdaptiveAvgPool1D, nn.AdaptiveAvgPool2D, nn.AdaptiveAvgPool3D): _adaptive_pool,
}


def _count(call: Call, custom_ops: Mapping[type, Callable[..., object]]) -> int:
    layer, inputs, outputs = call
    if counter := custom_ops.get(type(layer)):
        vars(layer)["total_ops"] = 0
        try:
            counter(*call)
        finally:
            total = vars(layer).pop("total_ops")
        return int(np.sum(np.asarray(total)))
    rules = (rule for kinds, rule in _PER_OUTPUT.items() if isinstance(layer, kinds))
    return sum(rule(layer, inputs[0], outputs) * elements([outputs]) for rule in rules)


def flops(
    net: Layer,
    input_size: Sequence[int],
    custom_ops: Mapping[type, Callable[..., object]] | None = None,
    print_detail: bool = False,
) -> int:
    """Print and return the multiply-adds of a network's convolutions, products, norms and means.

    `custom_ops` maps a class to a function of (layer, inputs, output) that adds to
    `layer.total_ops`. Other layers count as zero.
    """
    calls = [x for x in calls_in(net, [InputSpec(input_size)]) if not x.layer.sublayers()]
    counts = [_count(x, custom_ops or {}) for x in calls]
    if print_detail:
        rows = [
            (x.full_name(), shapes(inputs), shapes(outputs), elements(x.parameters()), count)
            for (x, inputs, outputs), count in zip(calls, counts, strict=True)
        ]
        print_table([("Layer Name", "Input Shape", "Output Shape", "Params", "Flops")], rows)
    print(f"Total Flops: {sum(counts)}     Total Params: {elements(net.parameters())}")
    return sum(counts)
