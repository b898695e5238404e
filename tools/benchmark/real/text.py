"""Models of token sequences. None has dropout, so that all engines compute the same losses."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional


def _table(rows: int, width: int) -> nn.Embedding:
    table = nn.Embedding(rows, width)
    nn.init.normal_(table.weight, std=0.02)
    return table


class Rotary(nn.Module):
    """Turns each pair of features by an angle that grows with the position."""

    def __init__(self, length: int, features: int) -> None:
        super().__init__()
        angles = torch.outer(
            torch.arange(length), 1e4 ** (-torch.arange(0, features, 2) / features)
        )
        self.register_buffer("cos", angles.cos().repeat(1, 2))
        self.register_buffer("sin", angles.sin().repeat(1, 2))

    def forward(self, x: Tensor) -> Tensor:
        first, second = x.chunk(2, -1)
        return x * self.cos + torch.cat([-second, first], -1) * self.sin


class Attention(nn.Module):
    """Self-attention, in which `group` heads of queries share one of keys and values."""

    features = 64

    def __init__(
        self, width: int, is_causal: bool, group: int = 1, rotary: Rotary | None = None
    ) -> None:
        super().__init__()
        self.is_causal, self.group, self.rotary = is_causal, group, rotary
        self.query, self.key, self.value, self.out = (
            nn.Linear(width, n, bias=rotary is None)
            for n in (width, width // group, width // group, width)
        )

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = (
            layer(x).unflatten(-1, (-1, self.features)).transpose(1, 2)
            for layer in (self.query, self.key, self.value)
        )
        if self.rotary is not None:
            q, k = self.rotary(q), self.rotary(k)
        mixed = functional.scaled_dot_product_attention(
            q, k, v, is_causal=self.is_causal, enable_gqa=self.group > 1
        )
        return self.out(mixed.transpose(1, 2).flatten(2))


def _perceptron(width: int, approximate: str = "none") -> nn.Module:
    return nn.Sequential(
        nn.Linear(width, 4 * width), nn.GELU(approximate), nn.Linear(4 * width, width)
    )


class Gated(nn.Module):
    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.gate, self.up = (nn.Linear(width, hidden, bias=False) for _ in range(2))
        self.down = nn.Linear(hidden, width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.down(functional.silu(self.gate(x)) * self.up(x))


class Residual(nn.Module):
    """Adds a branch to its input, and normalizes either the branch's input or the sum."""

    def __init__(self, branch: nn.Module, norm: nn.Module, norm_first: bool) -> None:
        super().__init__()
        self.branch, self.norm, self.norm_first = branch, norm, norm_first

    def forward(self, x: Tensor) -> Tensor:
        return x + self.branch(self.norm(x)) if self.norm_first else self.norm(x + self.branch(x))


class Embeddings(nn.Module):
    """Of the tokens and of their positions."""

    def __init__(self, vocabulary: int, length: int, width: int) -> None:
        super().__init__()
        self.tokens, self.positions = _table(vocabulary, width), _table(length, width)

    def forward(self, ids: Tensor) -> Tensor:
        return self.tokens(ids) + self.positions(torch.arange(ids.shape[1], device=ids.device))


class Bert(nn.Module):
    """Six of BERT-base's layers, and a classifier of the first token."""

    def __init__(self, vocabulary: int, classes: int, width: int = 768, depth: int = 6) -> None:
        super().__init__()
        self.body = nn.Sequential(Embeddings(vocabulary, 512, width), nn.LayerNorm(width))
        for _ in range(depth):
            for branch in Attention(width, is_causal=False), _perceptron(width):
                self.body.append(Residual(branch, nn.LayerNorm(width), norm_first=False))
        self.head = nn.Sequential(nn.Linear(width, width), nn.Tanh(), nn.Linear(width, classes))

    def forward(self, ids: Tensor) -> Tensor:
        return self.head(self.body(ids)[:, 0])


def _decoder(
    start: nn.Module,
    table: nn.Embedding,
    branches: list[nn.Module],
    norm: Callable[[int], nn.Module],
) -> nn.Module:
    """Its head multiplies by the table of tokens."""
    vocabulary, width = table.weight.shape
    head = nn.Linear(width, vocabulary, bias=False, device="meta")
    head.weight = table.weight
    blocks = [Residual(branch, norm(width), norm_first=True) for branch in branches]
    return nn.Sequential(start, *blocks, norm(width), head)


def llama(vocabulary: int, length: int, width: int = 576, depth: int = 6) -> nn.Module:
    table, rotary = _table(vocabulary, width), Rotary(length, Attention.features)
    branches: list[nn.Module] = []
    for _ in range(depth):
        branches += Attention(width, True, group=3, rotary=rotary), Gated(width, width * 8 // 3)
    return _decoder(table, table, branches, lambda n: nn.RMSNorm(n, 1e-6))


def gpt(vocabulary: int, length: int, width: int = 256, depth: int = 2) -> nn.Module:
    start = Embeddings(vocabulary, length, width)
    branches: list[nn.Module] = []
    for _ in range(depth):
        branches += Attention(width, is_causal=True), _perceptron(width, "tanh")
    return _decoder(start, start.tokens, branches, nn.LayerNorm)


class Lstm(nn.Module):
    def __init__(self, vocabulary: int, width: int = 512, depth: int = 2) -> None:
        super().__init__()
        self.embed = nn.Embedding(vocabulary, width)
        self.layers = nn.LSTM(width, width, depth, batch_first=True)
        self.predict = nn.Linear(width, vocabulary)

    def forward(self, ids: Tensor) -> Tensor:
        states, _ = self.layers(self.embed(ids))
        return self.predict(states)
