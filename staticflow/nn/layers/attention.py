"""Multi-head attention."""

from __future__ import annotations

from typing import Any, NamedTuple

from staticflow import tensor
from staticflow._engine.program import Variable, builder
from staticflow._engine.program.variable import type_of
from staticflow.nn import functional as F
from staticflow.nn.functional.common import size_of
from staticflow.nn.functional.sequences import SWAP_HEADS_AND_STEPS, attention_weights
from staticflow.nn.layer import Layer
from staticflow.nn.layers.common import Linear
from staticflow.nn.parameters import AttrLike
from staticflow.tensor.arguments import as_int, as_variable

__all__ = ["MultiHeadAttention"]


class MultiHeadAttention(Layer):
    """Attends from `query` [batch, steps, embed_dim] to `key` and `value`, by default itself.

    A float mask is added to the scores; in any other, True or 1 means attend. The result is the
    output, followed by the weights if `need_weights`, and by the new cache if one is given.
    """

    class Cache(NamedTuple):
        """The keys and values of earlier steps, which each call extends."""

        k: Variable
        v: Variable

    class StaticCache(NamedTuple):
        """Keys and values that stand in for the call's."""

        k: Variable
        v: Variable

    @builder
    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        kdim: int | None = None,
        vdim: int | None = None,
        need_weights: bool = False,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
    ) -> None:
        super().__init__()
        if as_int("embed_dim", embed_dim, 1) % as_int("num_heads", num_heads, 1):
            raise ValueError(f"embed_dim {embed_dim} does not divide into {num_heads} heads")
        self.embed_dim, self.num_heads, self.head_dim = embed_dim, num_heads, embed_dim // num_heads
        self.kdim, self.vdim = kdim or embed_dim, vdim or embed_dim
        self.dropout, self.need_weights = dropout, need_weights
        self.q_proj, self.k_proj, self.v_proj, self.out_proj = (
            Linear(size, embed_dim, weight_attr, bias_attr)
            for size in (embed_dim, self.kdim, self.vdim, embed_dim)
        )

    def _heads(self, projection: Layer, x: Variable) -> Variable:
        if as_variable(x).ndim != 3:
            raise ValueError(f"'{x.name}' must be [batch, steps, features], but is {type_of(x)}")
        heads = tensor.reshape(projection(x), [0, 0, self.num_heads, self.head_dim])
        return tensor.transpose(heads, SWAP_HEADS_AND_STEPS)

    def compute_kv(self, key: Variable, value: Variable) -> tuple[Variable, Variable]:
        """Return the projected keys and values, as [batch, heads, steps, head_dim]."""
        return self._heads(self.k_proj, key), self._heads(self.v_proj, value)

    @builder
    def gen_cache(self, key: Variable, value: Variable | None = None, type: Any = Cache) -> Any:
        """Make a StaticCache from inputs, or a Cache: an empty one, or of projected tensors."""
        if type is self.StaticCache:
            return self.StaticCache(*self.compute_kv(key, key if value is None else value))
        if value is None:
            key = value = tensor.zeros(
                [size_of(key, 0), self.num_heads, 0, self.head_dim], key.dtype
            )
        return self.Cache(key, value)

    @builder
    def forward(
        self,
        query: Variable,
        key: Variable | None = None,
        value: Variable | None = None,
        attn_mask: Variable | None = None,
        cache: Any = None,
    ) -> Any:
        q = self._heads(self.q_proj, query)
        if isinstance(cache, self.StaticCache):
            k, v = cache
        else:
            k, v = self.compute_kv(query if key is None else key, query if value is None else value)
        if isinstance(cache, self.Cache):
            k, v = cache = self.Cache(
                tensor.concat([cache.k, k], 2), tensor.concat([cache.v, v], 2)
            )
        weights = attention_weights(q, k, attn_mask)
        if self.dropout:
            weights = F.dropout(weights, self.dropout, training=self.training)
        mixed = tensor.transpose(tensor.matmul(weights, v), SWAP_HEADS_AND_STEPS)
        output = self.out_proj(tensor.reshape(mixed, [0, 0, self.embed_dim]))
        extras = [weights] * bool(self.need_weights) + [cache] * (cache is not None)
        return (output, *extras) if extras else output
