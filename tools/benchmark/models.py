"""The models, each written once over the few ops that every engine supplies."""

from __future__ import annotations

import itertools
import math
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

Tensor = Any
Ops = Any
"""An engine's ops. Tensors also have arithmetic, `@` and `reshape`."""


class Workload(NamedTuple):
    loss: Callable[[Ops, Tensor, Tensor], Tensor]
    inputs: np.ndarray
    labels: np.ndarray
    optimizer: str


LEARNING_RATES = {"sgd": 0.01, "momentum": 0.01, "adam": 0.001}


def initial_value(name: str, shape: list[int]) -> np.ndarray:
    """Return the same weight in every process. Vectors are scales or biases."""
    if len(shape) == 1:
        return np.full(shape, name.endswith("scale"), "float32")
    fan_in = shape[0] if len(shape) == 2 else math.prod(shape[1:])
    generator = np.random.default_rng(zlib.crc32(name.encode()))
    return generator.standard_normal(shape, "float32") / np.float32(math.sqrt(fan_in))


def _dense(ops: Ops, name: str, x: Tensor, width: int) -> Tensor:
    weight = ops.weight(f"{name}.weight", [x.shape[-1], width])
    return ops.linear(x, weight, ops.weight(f"{name}.bias", [width]))


def _affine(ops: Ops, name: str, width: int) -> list[Tensor]:
    return [ops.weight(f"{name}.{part}", [width]) for part in ("scale", "shift")]


def _conv_norm(
    ops: Ops, name: str, x: Tensor, width: int, taps: int = 3, stride: int = 1, groups: int = 1
) -> Tensor:
    filters = ops.weight(f"{name}.filters", [width, x.shape[1] // groups, taps, taps])
    x = ops.conv(x, filters, stride, taps // 2, groups)
    return ops.batch_norm(x, *_affine(ops, name, width))


def _classify(ops: Ops, images: Tensor, labels: Tensor) -> Tensor:
    return ops.cross_entropy(_dense(ops, "classes", ops.mean(images, (2, 3)), 10), labels)


def _random_batch(*shape: int) -> tuple[np.ndarray, np.ndarray]:
    generator = np.random.default_rng(0)
    return generator.standard_normal(shape, "float32"), generator.integers(10, size=shape[0])


def tiny(batch: int = 8, side: int = 10, width: int = 3) -> Workload:
    """Two convolutions, so little that the framework's own overhead is what is measured."""

    def loss(ops: Ops, x: Tensor, _: Tensor) -> Tensor:
        for name in ("first", "second"):
            x = ops.conv(x, ops.weight(name, [width, width, 3, 3]), 1, 0, 1)
        return ops.mean(x, (0, 1, 2, 3))

    return Workload(loss, *_random_batch(batch, width, side, side), "sgd")


def mlp(batch: int = 64, width: int = 512) -> Workload:
    def loss(ops: Ops, x: Tensor, labels: Tensor) -> Tensor:
        x = ops.relu(_dense(ops, "wide", x, width))
        x = ops.relu(_dense(ops, "narrow", x, width // 2))
        return ops.cross_entropy(_dense(ops, "classes", x, 10), labels)

    return Workload(loss, *_random_batch(batch, 784), "adam")


def resnet(batch: int = 32, side: int = 32, width: int = 16) -> Workload:
    def loss(ops: Ops, x: Tensor, labels: Tensor) -> Tensor:
        x = ops.relu(_conv_norm(ops, "stem", x, width))
        for level, stride in enumerate((1, 2, 2)):
            name, channels = f"block{level}", width << level
            inner = ops.relu(_conv_norm(ops, f"{name}.in", x, channels, stride=stride))
            if stride > 1:
                x = _conv_norm(ops, f"{name}.shortcut", x, channels, 1, stride)
            x = ops.relu(x + _conv_norm(ops, f"{name}.out", inner, channels))
        return _classify(ops, x, labels)

    return Workload(loss, *_random_batch(batch, 3, side, side), "momentum")


def mobilenet(batch: int = 32, side: int = 32, width: int = 32) -> Workload:
    """Depthwise and pointwise convolutions in turn."""

    def loss(ops: Ops, x: Tensor, labels: Tensor) -> Tensor:
        x = ops.relu(_conv_norm(ops, "stem", x, width))
        for level, stride in enumerate((1, 2, 1, 2)):
            channels = x.shape[1]
            x = ops.relu(_conv_norm(ops, f"depthwise{level}", x, channels, 3, stride, channels))
            x = ops.relu(_conv_norm(ops, f"pointwise{level}", x, channels * stride, 1))
        return _classify(ops, x, labels)

    return Workload(loss, *_random_batch(batch, 3, side, side), "momentum")


def gpt(
    batch: int = 16,
    length: int = 64,
    width: int = 128,
    depth: int = 4,
    words: int = 1024,
    cut: int = 0,
) -> Workload:
    """The first stage has `cut` layers, or else half of them."""
    heads = 4

    def norm(ops: Ops, name: str, x: Tensor) -> Tensor:
        return ops.layer_norm(x, *_affine(ops, name, width))

    def attend(ops: Ops, name: str, x: Tensor) -> Tensor:
        by_head = [
            ops.transpose(part.reshape([-1, length, heads, width // heads]), [0, 2, 1, 3])
            for part in ops.split(_dense(ops, f"{name}.in", x, 3 * width), 3)
        ]
        mixed = ops.transpose(ops.causal_attention(*by_head), [0, 2, 1, 3])
        return _dense(ops, f"{name}.out", mixed.reshape([-1, length, width]), width)

    def loss(ops: Ops, tokens: Tensor, labels: Tensor) -> Tensor:
        with ops.stage(0):
            x = ops.embedding(tokens, ops.weight("words", [words, width]))
            x = x + ops.weight("places", [length, width])
        for level in range(depth):
            with ops.stage(int(level >= (cut or depth / 2))):
                names = (f"layer{level}.{i}" for i in itertools.count())
                x = x + attend(ops, next(names), norm(ops, next(names), x))
                inner = _dense(ops, next(names), norm(ops, next(names), x), 4 * width)
                x = x + _dense(ops, next(names), ops.gelu(inner), width)
        with ops.stage(1):
            logits = _dense(ops, "next", norm(ops, "last", x), words)
            return ops.cross_entropy(logits.reshape([-1, words]), labels.reshape([-1]))

    text = np.random.default_rng(0).integers(words, size=(batch, length + 1))
    return Workload(loss, text[:, :-1].copy(), text[:, 1:].copy(), "adam")


MODELS: dict[str, Callable[..., Workload]] = {
    model.__name__: model for model in (tiny, mlp, resnet, mobilenet, gpt)
}
