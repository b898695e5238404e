"""The eight models, each with its data and its optimizer, and the arithmetic that it needs."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from tools.benchmark.real import images, text


class Recommender(nn.Module):
    """A large table for each field of a sample, of which a batch reads few rows."""

    def __init__(self, rows: int, classes: int, fields: int = 8, width: int = 32) -> None:
        super().__init__()
        self.fields = nn.ModuleList(nn.Embedding(rows, width) for _ in range(fields))
        self.hidden, self.score = nn.Linear(fields * width, 256), nn.Linear(256, classes)

    def forward(self, ids: Tensor) -> Tensor:
        rows = [table(column) for table, column in zip(self.fields, ids.unbind(1), strict=True)]
        return self.score(self.hidden(torch.cat(rows, 1)).relu())


class Workload(NamedTuple):
    build: Callable[[], nn.Module]
    sample: tuple[int, ...]
    vocabulary: int | None
    """A sample holds ids below this, or with None it is an image."""
    scores: tuple[int, ...]
    """The shape of one sample's result, with the classes last."""
    training_batch: int
    optimizer: str = "adamw"
    inference_batch: int = 1

    def inputs(self, trains: bool) -> Tensor:
        shape = self.training_batch if trains else self.inference_batch, *self.sample
        return torch.randint(self.vocabulary, shape) if self.vocabulary else torch.randn(shape)

    def labels(self) -> Tensor:
        *places, classes = self.scores
        return torch.randint(classes, [self.training_batch * math.prod(places)])


_PHOTO = 3, 224, 224
WORKLOADS = {
    "bert": Workload(lambda: text.Bert(30522, 2), (128,), 30522, (2,), 8),
    "llama": Workload(lambda: text.llama(16384, 1024), (1024,), 16384, (1024, 16384), 1),
    "long": Workload(lambda: text.gpt(512, 4096), (4096,), 512, (4096, 512), 1),
    "resnet50": Workload(lambda: images.resnet50(1000), _PHOTO, None, (1000,), 8, "momentum"),
    "mobilenet": Workload(lambda: images.mobilenet_v2(1000), _PHOTO, None, (1000,), 16, "momentum"),
    "unet": Workload(lambda: images.UNet(5), (3, 128, 128), None, (128, 128, 5), 4),
    "lstm": Workload(lambda: text.Lstm(1000), (100,), 1000, (100, 1000), 32),
    "recommender": Workload(lambda: Recommender(250_000, 2), (8,), 250_000, (2,), 512, "sgd", 512),
}


def _multiplications(layer: nn.Module, x: Tensor, y: Any) -> int:
    """Count those of a layer's own products, without its sub-layers."""
    match layer:
        case nn.Linear() | nn.Conv2d():
            return y.numel() * layer.weight[0].numel()
        case nn.ConvTranspose2d():
            return x.numel() * layer.weight[0].numel()
        case nn.LSTM():
            return x[..., 0].numel() * sum(w.numel() for w in layer.parameters() if w.ndim == 2)
        case text.Attention():
            return x.numel() * x.shape[1] * (1 if layer.is_causal else 2)
    return 0


def flops(workload: Workload, trains: bool) -> int:
    """Count a step's operations by the textbook, whatever an engine really does.

    Only products count, a causal mask halves attention, and training costs three forward passes.
    """
    counts: list[int] = []
    with torch.device("meta"):
        model = workload.build()
        for layer in model.modules():
            layer.register_forward_hook(
                lambda layer, given, y: counts.append(_multiplications(layer, given[0], y))
            )
        model(workload.inputs(trains))
    return 2 * sum(counts) * (3 if trains else 1)
