"""The ops whose meaning under PopTorch is not PyTorch's."""

from __future__ import annotations

import functools
from typing import Any

import torch

from staticflow.frontends.aten.calls import Call, each_tensor, name_of
from staticflow.frontends.aten.tracer import Proceed, Tracer

_LAYERS = {"linear", "bilinear", "convolution", *(f"conv{n}d" for n in "123")}
_LAYERS |= {f"conv_transpose{n}d" for n in "123"}
_NORMS = {"batch_norm", "instance_norm", "group_norm", "layer_norm", "rms_norm"}
_PRODUCTS = {"matmul", "mm", "bmm", "mv", "dot", "addmm", "baddbmm", "einsum"}


class WrapperRules:
    def __init__(self, tracer: Tracer, moves_statistics: bool) -> None:
        self._tracer, self._moves_statistics = tracer, moves_statistics

    def __call__(self, call: Call, proceed: Proceed) -> Any:
        name = name_of(call.op)
        if name == "bincount" and call.positional()[2] and not self._is_constant(call):
            with self._tracer:
                return _fixed_bins(*call.positional())
        if name in _LAYERS or name in _NORMS or name in _PRODUCTS:
            with self._tracer:
                call = _with_one_dtype(name, call)
        if name == "batch_norm" and call.named()["training"] and not self._moves_statistics:
            call = call.replacing(running_mean=None, running_var=None)
        return proceed(call)

    def _is_constant(self, call: Call) -> bool:
        return all(map(self._tracer.is_constant, call.tensors()))


def _with_one_dtype(name: str, call: Call) -> Call:
    """A layer computes in its input's dtype, and a product in the wider of its operands'."""
    dtypes = [x.dtype for x in call.tensors()]
    if len(set(dtypes)) == 1 or not all(x.is_floating_point for x in dtypes):
        return call
    if name in _PRODUCTS:
        dtype = functools.reduce(torch.promote_types, dtypes)
        return Call(call.op, tuple(each_tensor(lambda x: x.to(dtype), call.args)), call.kwargs)
    dtype, named = dtypes[0], call.named()
    if name in _NORMS and dtype.itemsize == 2 and set(dtypes[1:]) == {torch.float32}:
        return call  # PyTorch has this form too, and keeps the weights' precision.
    names = ["weight", "bias"] + ["running_mean", "running_var"] * (named.get("training") is False)
    return call.replacing(**{x: named[x].to(dtype) for x in names if named.get(x) is not None})


def _fixed_bins(x: torch.Tensor, weights: torch.Tensor | None, bins: int) -> torch.Tensor:
    """`minlength` is the number of bins, and a value beyond them fails the run."""
    weights = torch.ones_like(x, dtype=torch.int64) if weights is None else weights
    return weights.new_zeros(bins).index_add(0, x.long(), weights)
