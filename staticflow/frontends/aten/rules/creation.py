"""Tensors made from a shape, and random numbers, which the device draws anew in every step."""

from __future__ import annotations

from typing import Any

import torch

from staticflow import tensor as sf
from staticflow._engine.graph import TensorType
from staticflow._engine.program import Variable
from staticflow.frontends.aten.rules.shapes import expanded
from staticflow.frontends.aten.table import rewrite, rule
from staticflow.tensor.arguments import Number
from staticflow.tensor.creation import converted


def _filled(shape: Any, value: float, dtype: torch.dtype | None) -> torch.Tensor:
    return torch.full(shape, value, dtype=dtype or torch.get_default_dtype())


# None of these reads its input, so each gives a constant. What is left empty holds zeros.
@rewrite("full_like")
def full_like(x: torch.Tensor, value: float, *, dtype: Any = None, **_: object) -> torch.Tensor:
    return _filled(x.shape, value, dtype or x.dtype)


@rewrite("new_full")
def new_full(x: torch.Tensor, shape: Any, value: float, *, dtype: Any = None, **_: object) -> Any:
    return _filled(shape, value, dtype or x.dtype)


rewrite("zeros_like empty_like")(lambda x, **options: full_like(x, 0, **options))
rewrite("ones_like")(lambda x, **options: full_like(x, 1, **options))
rewrite("new_zeros new_empty")(lambda x, shape, **options: new_full(x, shape, 0, **options))
rewrite("new_ones")(lambda x, shape, **options: new_full(x, shape, 1, **options))
rewrite("empty.memory_format")(lambda shape, dtype=None, **_: _filled(shape, 0, dtype))
rewrite("zero")(torch.zeros_like)


@rule("fill")
def fill(x: Variable, value: Number) -> Variable:
    if isinstance(value, Variable):
        return expanded(converted(value, x.dtype), x.shape)
    return sf.full(x.shape, value, x.dtype)


def _drawn(names: str, draw: Any) -> None:
    """Enter a rule that gets the result's type and the op's arguments."""

    @rule(names)
    def apply(*args: Any, generator: object = None, out: TensorType, **kwargs: Any) -> Any:
        if generator is not None:
            raise NotImplementedError("the device has a generator of its own")
        return draw(out, *args, **kwargs)


def _uniform(out: TensorType, *_: object) -> Variable:
    return sf.rand(out.shape, out.dtype if out.is_float else "float32")


def _normal(out: TensorType, mean: Any = 0, std: Any = 1, *_: object) -> Any:
    return sf.randn(out.shape, out.dtype) * std + mean


def _integers(out: TensorType, *bounds: int) -> Variable:
    low, high = (0, *bounds)[-2:]
    return sf.randint(low, high, out.shape)


def _bernoulli(out: TensorType, x: Variable, p: Any = None) -> Variable:
    chance = x if p is None else p
    return sf.rand(out.shape, "float32") < chance


_drawn("rand rand_like", _uniform)
_drawn("uniform", lambda out, x, low, high: _uniform(out) * (high - low) + low)
_drawn("randn randn_like", lambda out, _: _normal(out))
_drawn("normal", _normal)
_drawn("normal_functional", lambda out, x, mean, std: _normal(out, mean, std))
_drawn("randint", lambda out, *args: _integers(out, *args[:-1]))
_drawn("randint_like random.from random.to", lambda out, x, *bounds: _integers(out, *bounds))
_drawn("randperm", lambda out, count: sf.randperm(count))
_drawn("bernoulli", _bernoulli)
_drawn("exponential", lambda out, x, rate: sf.log1p(-_uniform(out)) * (-1 / rate))
_drawn("multinomial", lambda out, *args: sf.multinomial(*args))


@rewrite("normal_")
def normal_in_place(x: torch.Tensor, mean: float, std: float, **options: object) -> torch.Tensor:
    return x.copy_(torch.ops.aten.normal_functional(x, mean, std, **options))
