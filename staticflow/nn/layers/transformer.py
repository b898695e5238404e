"""The Transformer and its parts. A call that is given a cache returns (output, new cache)."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

from staticflow import tensor
from staticflow._engine.ops.dtypes import get_default_dtype
from staticflow._engine.program import Variable, builder
from staticflow.nn import functional as F
from staticflow.nn.layer import Layer
from staticflow.nn.layers.attention import MultiHeadAttention
from staticflow.nn.layers.common import Dropout, Linear
from staticflow.nn.layers.containers import LayerList
from staticflow.nn.layers.normalization import LayerNorm
from staticflow.nn.parameters import AttrLike, as_attr
from staticflow.tensor.arguments import as_choice, as_int

__all__ = [
    "Transformer",
    "TransformerDecoder",
    "TransformerDecoderLayer",
    "TransformerEncoder",
    "TransformerEncoderLayer",
]

Attrs = AttrLike | Sequence[AttrLike]
"""One for all parts of a layer, or one for each attention and one for the feed-forward part."""


def _attr_for_each(given: Attrs, count: int) -> Sequence[AttrLike]:
    if isinstance(given, Sequence) and not isinstance(given, str):
        if len(given) != count:
            raise ValueError(f"a layer of {count} parts needs as many attrs, not {len(given)}")
        return given
    if given is False:
        return [False] * count
    attr = as_attr(given)
    return [dataclasses.replace(attr, name=attr.name and f"{attr.name}_{i}") for i in range(count)]


class _Block(Layer):
    """Attentions and a feed-forward part, each with a residual connection and a norm."""

    _attentions: tuple[str, ...]

    @builder
    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int,
        dropout: float = 0.1,
        activation: str = "relu",
        attn_dropout: float | None = None,
        act_dropout: float | None = None,
        normalize_before: bool = False,
        weight_attr: Attrs = None,
        bias_attr: Attrs = None,
    ) -> None:
        super().__init__()
        self._config: dict[str, Any] = {
            "d_model": d_model,
            "nhead": nhead,
            "dim_feedforward": dim_feedforward,
            "dropout": dropout,
            "activation": activation,
            "attn_dropout": attn_dropout,
            "act_dropout": act_dropout,
            "normalize_before": normalize_before,
            "weight_attr": weight_attr,
            "bias_attr": bias_attr,
        }
        self.normalize_before = normalize_before
        self.activation = getattr(F, as_choice("activation", activation, F.activation.__all__))
        parts = range(1, len(self._attentions) + 2)
        weights, biases = (_attr_for_each(attr, len(parts)) for attr in (weight_attr, bias_attr))
        attn_dropout = dropout if attn_dropout is None else attn_dropout
        for name, weight, bias in zip(self._attentions, weights, biases, strict=False):
            layer = MultiHeadAttention(
                d_model, nhead, attn_dropout, None, None, False, weight, bias
            )
            self.add_sublayer(name, layer)
        self.linear1 = Linear(d_model, dim_feedforward, weights[-1], biases[-1])
        self.dropout = Dropout(dropout if act_dropout is None else act_dropout)
        self.linear2 = Linear(dim_feedforward, d_model, weights[-1], biases[-1])
        for part in parts:
            self.add_sublayer(f"norm{part}", LayerNorm(d_model))
        for part in parts:
            self.add_sublayer(f"dropout{part}", Dropout(dropout))

    def _enter(self, part: int, x: Variable) -> Any:
        return getattr(self, f"norm{part}")(x) if self.normalize_before else x

    def _leave(self, part: int, x: Variable, change: Variable) -> Any:
        x = x + getattr(self, f"dropout{part}")(change)
        return x if self.normalize_before else getattr(self, f"norm{part}")(x)

    def _attend(
        self, part: int, x: Variable, memory: Variable | None, mask: Variable | None, cache: Any
    ) -> tuple[Variable, Any]:
        query = self._enter(part, x)
        source = query if memory is None else memory
        result = getattr(self, self._attentions[part - 1])(query, source, source, mask, cache)
        change, cache = (result, None) if cache is None else result
        return self._leave(part, x, change), cache

    def _feed_forward(self, part: int, x: Variable) -> Any:
        hidden = self.dropout(self.activation(self.linear1(self._enter(part, x))))
        return self._leave(part, x, self.linear2(hidden))


class TransformerEncoderLayer(_Block):
    """Self-attention, then two dense layers."""

    _attentions = ("self_attn",)
    self_attn: MultiHeadAttention

    def forward(self, src: Variable, src_mask: Variable | None = None, cache: Any = None) -> Any:
        x, new_cache = self._attend(1, src, None, src_mask, cache)
        x = self._feed_forward(2, x)
        return x if cache is None else (x, new_cache)

    def gen_cache(self, src: Variable) -> Any:
        return self.self_attn.gen_cache(src)


class TransformerDecoderLayer(_Block):
    """Self-attention, attention to `memory`, then two dense layers."""

    _attentions = ("self_attn", "cross_attn")
    self_attn: MultiHeadAttention
    cross_attn: MultiHeadAttention

    def forward(
        self,
        tgt: Variable,
        memory: Variable,
        tgt_mask: Variable | None = None,
        memory_mask: Variable | None = None,
        cache: Any = None,
    ) -> Any:
        growing, fixed = (None, None) if cache is None else cache
        x, growing = self._attend(1, tgt, None, tgt_mask, growing)
        x, fixed = self._attend(2, x, memory, memory_mask, fixed)
        x = self._feed_forward(3, x)
        return x if cache is None else (x, (growing, fixed))

    def gen_cache(self, memory: Variable) -> tuple[Any, Any]:
        growing = self.self_attn.gen_cache(memory)
        return growing, self.cross_attn.gen_cache(memory, memory, MultiHeadAttention.StaticCache)


class _Stack(Layer):
    """The given layer, more that are made with its arguments, and then `norm` if there is one."""

    @builder
    def __init__(self, first: _Block, num_layers: int, norm: Layer | None) -> None:
        super().__init__()
        self.num_layers = as_int("num_layers", num_layers, at_least=1)
        others = [type(first)(**first._config) for _ in range(num_layers - 1)]
        self.layers = LayerList([first, *others])
        self.norm = norm

    def _run(self, x: Variable, cache: Sequence[Any] | None, *arguments: Variable | None) -> Any:
        new_cache = []
        for position, layer in enumerate(self.layers):
            if cache is None:
                x = layer(x, *arguments)
            else:
                x, entry = layer(x, *arguments, cache[position])
                new_cache.append(entry)
        x = x if self.norm is None else self.norm(x)
        return x if cache is None else (x, new_cache)

    def _caches(self, x: Variable) -> list[Any]:
        layers: Any = self.layers
        return [layer.gen_cache(x) for layer in layers]


class TransformerEncoder(_Stack):
    """A stack of copies of an encoder layer, and an optional norm."""

    def __init__(
        self, encoder_layer: TransformerEncoderLayer, num_layers: int, norm: Layer | None = None
    ) -> None:
        super().__init__(encoder_layer, num_layers, norm)

    def forward(self, src: Variable, src_mask: Variable | None = None, cache: Any = None) -> Any:
        return self._run(src, cache, src_mask)

    def gen_cache(self, src: Variable) -> list[Any]:
        return self._caches(src)


class TransformerDecoder(_Stack):
    """A stack of copies of a decoder layer, and an optional norm."""

    def __init__(
        self, decoder_layer: TransformerDecoderLayer, num_layers: int, norm: Layer | None = None
    ) -> None:
        super().__init__(decoder_layer, num_layers, norm)

    def forward(
        self,
        tgt: Variable,
        memory: Variable,
        tgt_mask: Variable | None = None,
        memory_mask: Variable | None = None,
        cache: Any = None,
    ) -> Any:
        return self._run(tgt, cache, memory, tgt_mask, memory_mask)

    def gen_cache(self, memory: Variable, do_zip: bool = False) -> list[Any]:
        """Return a pair of caches for each layer, or with `do_zip` a pair of tuples of them."""
        return list(zip(*self._caches(memory), strict=True)) if do_zip else self._caches(memory)


def _encoder_and_decoder_attrs(given: Attrs) -> tuple[Attrs, Attrs]:
    if not isinstance(given, Sequence) or isinstance(given, str):
        return given, given
    if len(given) not in (1, 2, 3):
        raise ValueError(f"a Transformer takes one, two or three attrs, not {len(given)}")
    return [given[0], given[-1]], [given[0], given[len(given) // 3], given[-1]]


class Transformer(Layer):
    """An encoder, and a decoder that attends to its output."""

    @builder
    def __init__(
        self,
        d_model: int = 512,
        nhead: int = 8,
        num_encoder_layers: int = 6,
        num_decoder_layers: int = 6,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str = "relu",
        attn_dropout: float | None = None,
        act_dropout: float | None = None,
        normalize_before: bool = False,
        weight_attr: Attrs = None,
        bias_attr: Attrs = None,
        custom_encoder: Layer | None = None,
        custom_decoder: Layer | None = None,
    ) -> None:
        super().__init__(dtype=get_default_dtype())
        self.d_model, self.nhead = d_model, nhead
        options = dropout, activation, attn_dropout, act_dropout
        settings = d_model, nhead, dim_feedforward, *options, normalize_before
        weights, biases = map(_encoder_and_decoder_attrs, (weight_attr, bias_attr))
        if custom_encoder is None:
            encoding = TransformerEncoderLayer(*settings, weights[0], biases[0])
            custom_encoder = TransformerEncoder(encoding, num_encoder_layers, LayerNorm(d_model))
        if custom_decoder is None:
            decoding = TransformerDecoderLayer(*settings, weights[1], biases[1])
            custom_decoder = TransformerDecoder(decoding, num_decoder_layers, LayerNorm(d_model))
        self.encoder, self.decoder = custom_encoder, custom_decoder

    def forward(
        self,
        src: Variable,
        tgt: Variable,
        src_mask: Variable | None = None,
        tgt_mask: Variable | None = None,
        memory_mask: Variable | None = None,
    ) -> Any:
        memory = self.encoder(src, src_mask=src_mask)
        return self.decoder(tgt, memory, tgt_mask=tgt_mask, memory_mask=memory_mask)

    def generate_square_subsequent_mask(self, length: Any) -> Variable:
        """Return the mask that keeps each step from attending to later ones."""
        return tensor.triu(tensor.full([length, length], -math.inf, self._dtype), 1)
