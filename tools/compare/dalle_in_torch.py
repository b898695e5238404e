"""mini DALL-E in PyTorch: the oracle of tools/compare/dalle.py. It needs no staticflow.

It takes another road than the example wherever there is one: attention is PyTorch's own, under a
mask filled key by key, and the logits that a position may not use are cut off instead of masked.
"""

from __future__ import annotations

import functools
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

Weights = dict[str, Tensor]


@functools.cache
def visible(kind: str, prompt: int) -> Tensor:
    mask = torch.ones(prompt + 256, prompt + 256, dtype=torch.bool).tril()
    for y in range(16):
        for x in range(16):
            seen = torch.zeros(16, 16, dtype=torch.bool)
            area = {
                "full": np.s_[:],
                "axial_row": np.s_[y],
                "axial_col": np.s_[:, x],
                "conv_like": np.s_[max(y - 2, 0) : y + 3, max(x - 2, 0) : x + 3],
            }
            seen[area[kind]] = True
            mask[prompt + 16 * y + x, prompt:] &= seen.flatten()
    return mask[:-1, :-1]


def within(weights: Weights, prefix: str) -> Weights:
    return {name.removeprefix(prefix): x for name, x in weights.items() if name.startswith(prefix)}


def linear(x: Tensor, weights: Weights, name: str) -> Tensor:
    return F.linear(x, weights[f"{name}.weight"].T, weights.get(f"{name}.bias"))


def norm(x: Tensor, weights: Weights, name: str) -> Tensor:
    return F.layer_norm(x, x.shape[-1:], weights[f"{name}.weight"], weights[f"{name}.bias"])


def attend(x: Tensor, weights: Weights, heads: int, mask: Tensor) -> Tensor:
    parts = linear(x, weights, "branch.project").chunk(3, -1)
    query, key, value = (part.unflatten(-1, (heads, -1)).transpose(0, 1) for part in parts)
    mixed = F.scaled_dot_product_attention(query, key, value, mask)
    return linear(torch.cat(mixed.unbind(), -1), weights, "branch.output")


def feed_forward(x: Tensor, weights: Weights) -> Tensor:
    a, b = linear(x, weights, "branch.widen").chunk(2, -1)
    return linear(a * F.gelu(b), weights, "branch.output")


def sample_loss(config: dict[str, Any], weights: Weights, text: list[int], image: Tensor) -> Tensor:
    length, tables = len(text), within(weights, "embeddings.")
    tokens = torch.tensor([0] + [word or config["words"] + i for i, word in enumerate(text)])
    cells = torch.arange(256)
    picture = tables["codes"][image] + tables["rows"][cells // 16] + tables["columns"][cells % 16]
    x = torch.cat([tables["words"][tokens] + tables["positions"], picture])[:-1]

    kinds = config["attention_types"]
    for i in range(sum(config["layers_per_ipu"])):
        mask = visible(kinds[i % len(kinds)], length + 1)
        attention = functools.partial(attend, heads=config["heads"], mask=mask)
        for part, function in ("attention", attention), ("feed_forward", feed_forward):
            own = within(weights, f"layers.{i}.{part}.")
            y = function(norm(x, own, "norm"), own)
            x = x + own["gain"] * (norm(y, own, "norm_after") if config["sandwich_norm"] else y)

    logits, k = linear(norm(x, weights, "norm"), weights, "head"), config["image_loss_weight"]
    text_loss = F.cross_entropy(logits[:length, :-1024], tokens[1:])
    return (text_loss + k * F.cross_entropy(logits[length:, -1024:], image)) / (k + 1)


def main(folder: Path) -> None:
    config, data = json.loads((folder / "config.json").read_text()), np.load(folder / "data.npz")
    first = np.load(folder / "first.npz")
    weights = {name: torch.tensor(first[name], requires_grad=True) for name in first}
    optimizer = torch.optim.AdamW(
        weights.values(),
        config["learning_rate"],
        eps=config["epsilon"],
        weight_decay=config["weight_decay"],
    )
    losses = np.zeros(len(data["text"]))
    for step, (texts, images) in enumerate(zip(data["text"], data["image"], strict=True)):
        optimizer.zero_grad()
        for text, image in zip(texts.tolist(), torch.tensor(images), strict=True):
            share = sample_loss(config, weights, text, image) / len(texts)
            share.backward()
            losses[step] += share.item()
        optimizer.step()
    np.save(folder / "losses.npy", losses)
    np.savez(folder / "last.npz", **{name: x.detach().numpy() for name, x in weights.items()})


if __name__ == "__main__":
    main(Path(sys.argv[1]))
