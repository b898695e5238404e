"""A workload in PyTorch, eager or compiled, with channels last and fused optimizers."""

from __future__ import annotations

import contextlib
from collections.abc import Callable

import numpy as np
import torch
from torch.nn import functional

from tools.benchmark.models import LEARNING_RATES, Workload, initial_value


def _tensor(array: np.ndarray) -> torch.Tensor:
    tensor = torch.from_numpy(array)
    return tensor.contiguous(memory_format=torch.channels_last) if array.ndim == 4 else tensor


class TorchOps:
    def __init__(self) -> None:
        self.weights: dict[str, torch.Tensor] = {}
        self.relu, self.gelu = functional.relu, functional.gelu
        self.embedding, self.cross_entropy = functional.embedding, functional.cross_entropy
        self.mean, self.transpose = torch.mean, torch.permute
        self.stage = contextlib.nullcontext

    def weight(self, name: str, shape: list[int]) -> torch.Tensor:
        if name not in self.weights:
            self.weights[name] = _tensor(initial_value(name, shape)).requires_grad_()
        return self.weights[name]

    def linear(self, x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
        return functional.linear(x, weight.T, bias)

    def conv(
        self, x: torch.Tensor, filters: torch.Tensor, stride: int, padding: int, groups: int
    ) -> torch.Tensor:
        return functional.conv2d(x, filters, None, stride, padding, groups=groups)

    def batch_norm(self, x: torch.Tensor, scale: torch.Tensor, shift: torch.Tensor) -> torch.Tensor:
        return functional.batch_norm(x, None, None, scale, shift, training=True)

    def layer_norm(self, x: torch.Tensor, scale: torch.Tensor, shift: torch.Tensor) -> torch.Tensor:
        return functional.layer_norm(x, x.shape[-1:], scale, shift)

    def split(self, x: torch.Tensor, parts: int) -> tuple[torch.Tensor, ...]:
        return x.chunk(parts, -1)

    def causal_attention(self, *operands: torch.Tensor) -> torch.Tensor:
        return functional.scaled_dot_product_attention(*operands, is_causal=True)


def trainer(workload: Workload, package: str, variant: str) -> Callable[[], float]:
    ops, inputs, labels = TorchOps(), _tensor(workload.inputs), _tensor(workload.labels)
    with torch.no_grad():
        workload.loss(ops, inputs, labels)  # Makes the weights.
    compute_loss = torch.compile(workload.loss) if variant == "compile" else workload.loss
    kind = torch.optim.Adam if workload.optimizer == "adam" else torch.optim.SGD
    settings = {"momentum": 0.9} if workload.optimizer == "momentum" else {}
    rate = LEARNING_RATES[workload.optimizer]
    optimizer = kind(ops.weights.values(), rate, fused=True, **settings)

    def step() -> float:
        optimizer.zero_grad()
        loss = compute_loss(ops, inputs, labels)
        loss.backward()
        optimizer.step()
        return loss.item()

    return step
