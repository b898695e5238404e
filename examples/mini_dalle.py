"""mini DALL-E: a transformer that continues a caption with the 16 x 16 codes of its picture.

    staticflow compile examples/mini_dalle.py:unit_test --num-ipus 2 --pipeline -o dalle.sfplan

`python -m examples.train_mini_dalle` trains it.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass

import numpy as np

import staticflow as paddle
import staticflow.nn.functional as F
from staticflow import nn, static
from staticflow.static import Variable

SIDE = 16
IMAGE_LENGTH = SIDE * SIDE
IMAGE_CODES = 1024
ATTENTION_TYPES = ("full", "axial_row", "axial_col", "conv_like")


@dataclass(frozen=True)
class Config:
    hidden_size: int
    heads: int
    layers_per_ipu: tuple[int, ...]
    """The embeddings join the first IPU, and the logits the last."""
    attention_types: tuple[str, ...]
    """The layers cycle through them."""
    micro_batch_size: int
    learning_rate: float
    epsilon: float = 1e-8
    weight_decay: float = 0.0
    head_size: int = 64
    words: int = 8192
    text_length: int = 80
    image_loss_weight: float = 7.0
    attention_dropout: float = 0.0
    feed_forward_dropout: float = 0.0
    sandwich_norm: bool = False

    @property
    def text_codes(self) -> int:
        """The words, and a padding code for each position."""
        return self.words + self.text_length


UNIT_TEST = Config(
    hidden_size=64,
    heads=1,
    layers_per_ipu=(0, 1),
    attention_types=("axial_row",),
    micro_batch_size=1,
    learning_rate=3e-4,
    weight_decay=0.01,
)
_AXIAL = ("axial_row", "axial_row", "axial_col")
L16 = Config(
    hidden_size=512,
    heads=16,
    layers_per_ipu=(0, 6, 6, 4),
    attention_types=(*_AXIAL, "axial_row") * 2 + (*_AXIAL, "full") * 2,
    micro_batch_size=2,
    learning_rate=5e-3,
    epsilon=1e-6,
)


def attention_mask(kind: str, prompt_length: int, length: int) -> np.ndarray:
    """Say which keys (columns) each query (row) sees. The image starts after the prompt."""
    position = np.arange(length)
    row, column = np.divmod(position - prompt_length, SIDE)
    rows_apart, columns_apart = abs(row[:, None] - row), abs(column[:, None] - column)
    is_near = {
        "full": True,
        "axial_row": rows_apart == 0,
        "axial_col": columns_apart == 0,
        "conv_like": (rows_apart <= 2) & (columns_apart <= 2),
    }
    if kind not in is_near:
        raise ValueError(f"the attention type must be one of {ATTENTION_TYPES}, not {kind!r}")
    return (position <= position[:, None]) & ((position < prompt_length) | is_near[kind])


def only_where(is_allowed: Variable, scores: Variable) -> Variable:
    """Leave the other scores no share of a softmax."""
    return paddle.where(is_allowed, scores, paddle.finfo(scores.dtype).min)


class Attention(nn.Layer):
    def __init__(self, config: Config, kind: str) -> None:
        super().__init__()
        self.config, self.kind = config, kind
        width = config.heads * config.head_size
        self.project = nn.Linear(config.hidden_size, 3 * width, bias_attr=False)
        self.output = nn.Linear(width, config.hidden_size)
        self.dropout = nn.Dropout(config.attention_dropout)

    def forward(self, x: Variable) -> Variable:
        config, length = self.config, x.shape[1]
        projected = self.project(x).reshape([-1, length, 3 * config.heads, config.head_size])
        query, key, value = paddle.split(projected.transpose([0, 2, 1, 3]), 3, axis=1)
        scores = paddle.matmul(query * config.head_size**-0.5, key, transpose_y=True)
        mask = paddle.to_tensor(attention_mask(self.kind, config.text_length + 1, length))
        mixed = F.softmax(only_where(mask, scores)) @ value
        return self.dropout(self.output(mixed.transpose([0, 2, 1, 3]).flatten(2)))


class FeedForward(nn.Layer):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.widen = nn.Linear(config.hidden_size, 8 * config.hidden_size)
        self.dropout = nn.Dropout(config.feed_forward_dropout)
        self.output = nn.Linear(4 * config.hidden_size, config.hidden_size)

    def forward(self, x: Variable) -> Variable:
        value, gate = paddle.split(self.widen(x), 2, axis=-1)
        return self.output(self.dropout(value * F.gelu(gate)))


class Residual(nn.Layer):
    """Adds its branch with a learned gain, which starts smaller in deep layers."""

    def __init__(self, config: Config, branch: nn.Layer, depth: int) -> None:
        super().__init__(dtype=paddle.get_default_dtype())
        size = config.hidden_size
        self.norm, self.branch = nn.LayerNorm(size), branch
        self.norm_after = nn.LayerNorm(size) if config.sandwich_norm else nn.Identity()
        gain = nn.initializer.Constant(0.1 if depth <= 18 else 1e-5 if depth <= 24 else 1e-6)
        self.gain = self.create_parameter([size], default_initializer=gain)

    def forward(self, x: Variable) -> Variable:
        return x + self.gain * self.norm_after(self.branch(self.norm(x)))


class TransformerLayer(nn.Layer):
    def __init__(self, config: Config, kind: str, depth: int) -> None:
        super().__init__()
        self.attention = Residual(config, Attention(config, kind), depth)
        self.feed_forward = Residual(config, FeedForward(config), depth)

    def forward(self, x: Variable) -> Variable:
        return static.recomputation_checkpoint(self.feed_forward(self.attention(x)))


class Embeddings(nn.Layer):
    def __init__(self, config: Config) -> None:
        super().__init__(dtype=paddle.get_default_dtype())
        self.config = config

        def table(rows: int) -> Variable:
            normal = nn.initializer.Normal()
            return self.create_parameter([rows, config.hidden_size], default_initializer=normal)

        self.words, self.positions = table(config.text_codes), table(config.text_length + 1)
        self.codes, self.rows, self.columns = table(IMAGE_CODES), table(SIDE), table(SIDE)

    def forward(self, text: Variable, image: Variable) -> Variable:
        prompt = F.embedding(F.pad(text, [0, 0, 1, 0]), self.words) + self.positions
        grid = (self.rows.unsqueeze(1) + self.columns).reshape([IMAGE_LENGTH, -1])
        # The start token shifts everything by one, so the last code is only ever a label.
        known = min(image.shape[1], IMAGE_LENGTH - 1)
        picture = F.embedding(image[:, :known], self.codes) + grid[:known]
        return paddle.concat([prompt, picture], axis=1)


class MiniDalle(nn.Layer):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        self.embeddings = Embeddings(config)
        self.layers = nn.LayerList()
        kinds = itertools.cycle(config.attention_types)
        for ipu, count in enumerate(config.layers_per_ipu):
            for _ in range(count):
                layer = TransformerLayer(config, next(kinds), depth=len(self.layers) + 1)
                self.layers.append(static.set_ipu_shard(layer, ipu, ipu))
        self.norm = nn.LayerNorm(config.hidden_size)
        self.head = nn.Linear(config.hidden_size, config.text_codes + IMAGE_CODES)

    def forward(self, text: Variable, image: Variable) -> Variable:
        """Return the loss in training. In evaluation, return the logits of each next token."""
        config, last = self.config, len(self.config.layers_per_ipu) - 1
        with static.ipu_shard_guard(0, 0):
            text = paddle.where(text == 0, paddle.arange(config.words, config.text_codes), text)
            x = self.embeddings(text, image)
        for layer in self.layers:
            x = layer(x)
        with static.ipu_shard_guard(last, last):
            logits = self.head(self.norm(x))
            wants_text = paddle.arange(x.shape[1]).unsqueeze(1) < config.text_length
            is_text = paddle.arange(logits.shape[2]) < config.text_codes
            logits = only_where(wants_text == is_text, logits)
            return self.loss(logits, text, image) if self.training else logits

    def loss(self, logits: Variable, text: Variable, image: Variable) -> Variable:
        config, weight = self.config, self.config.image_loss_weight
        labels = paddle.concat([text, image + config.text_codes], axis=1)
        losses = F.cross_entropy(logits, labels, reduction="none").astype("float32")
        of_text, of_image = paddle.split(losses, [config.text_length, IMAGE_LENGTH], axis=1)
        return (of_text.mean() + weight * of_image.mean()) / (weight + 1)


def build(config: Config, dtype: str = "float32") -> tuple[MiniDalle, Variable]:
    """Add the model and its optimizer to the default programs, and return it with its loss."""
    text = static.data("text", [-1, config.text_length], "int64")
    image = static.data("image", [-1, IMAGE_LENGTH], "int64")
    usual = paddle.get_default_dtype()
    paddle.set_default_dtype(dtype)
    try:
        model = MiniDalle(config)
    finally:
        paddle.set_default_dtype(usual)
    loss = model(text, image)
    paddle.optimizer.AdamW(
        config.learning_rate,
        epsilon=config.epsilon,
        weight_decay=config.weight_decay,
        multi_precision=dtype != "float32",
    ).minimize(loss)
    return model, loss


def unit_test() -> Variable:
    """One layer on two IPUs, with 1,273,104 weights."""
    return build(UNIT_TEST)[1]


def l16() -> Variable:
    """Sixteen layers on four IPUs, in float16."""
    return build(L16, "float16")[1]
