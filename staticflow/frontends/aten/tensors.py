"""PyTorch's tensors and dtypes as staticflow's, and the tensor that stands in for a Variable."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import torch

from staticflow import tensor as sf
from staticflow._engine.graph import Array, DType, TensorType
from staticflow._engine.ops import as_dtype
from staticflow._engine.program import Variable
from staticflow.frontends.aten import torch_internals

_AS_IN_NUMPY = {torch.float32, torch.float16, torch.int64, torch.int32, torch.bool}


class Traced(torch.Tensor):
    """A tensor with sizes, strides and a dtype, whose values exist only when the Program runs."""

    __torch_function__ = torch_internals.NO_TORCH_FUNCTION

    @staticmethod
    def like(model: torch.Tensor) -> torch.Tensor:
        return torch_internals.wrapper_like(Traced, model)

    @classmethod
    def __torch_dispatch__(cls, *call: Any, **keywords: Any) -> NoReturn:
        raise RuntimeError(
            "this tensor was kept from the capture of a model, and has no values; "
            "return it from forward in a tuple, list or dict"
        )

    def __repr__(self) -> str:
        return f"traced tensor(size={tuple(self.shape)}, dtype={self.dtype})"


@contextmanager
def untraced() -> Iterator[None]:
    """Let the calls made inside reach PyTorch as they are."""
    with torch_internals.without_functions(), torch_internals.without_dispatch():
        yield


@functools.cache
def dtype_of(dtype: torch.dtype) -> DType:
    try:
        return as_dtype(str(dtype).removeprefix("torch."))
    except TypeError:
        raise NotImplementedError(f"{dtype} is not supported") from None


def type_of(tensor: torch.Tensor) -> TensorType:
    if tensor.layout != torch.strided or tensor.dtype == torch.uint16:
        raise NotImplementedError(f"a {tensor.layout} tensor of {tensor.dtype} is not supported")
    return TensorType(tuple(tensor.shape), dtype_of(tensor.dtype))


def as_real(tensor: torch.Tensor) -> torch.Tensor:
    """Return the tensor, or a complex one's memory as pairs of real numbers."""
    return torch.view_as_real(tensor.detach()) if tensor.dtype.is_complex else tensor


def without_values(tensor: torch.Tensor) -> torch.Tensor:
    """Return a twin on the meta device, where an op works out only the types of its results."""
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")


def as_array(tensor: torch.Tensor) -> Array:
    if tensor.dtype in _AS_IN_NUMPY and tensor.layout is torch.strided:
        same: Array = tensor.numpy(force=True)
        return same
    dtype = type_of(tensor).dtype
    plain = tensor.detach().view(torch.int16) if tensor.dtype == torch.bfloat16 else tensor
    array: Array = plain.numpy(force=True).view(dtype)
    return array


def as_tensor(array: Array) -> torch.Tensor:
    if array.dtype.type.__name__ == "bfloat16":
        return torch.from_numpy(array.view("int16")).view(torch.bfloat16)
    return torch.from_numpy(array)


@untraced()
def as_constant(tensor: torch.Tensor) -> Variable:
    """Append ops that give these values. What an axis, or the whole, repeats is stored once."""
    type = type_of(tensor)
    if not type.size:
        return sf.zeros(type.shape, type.dtype)
    array = as_array(tensor[tuple(slice(None if stride else 1) for stride in tensor.stride())])
    bits = array.view(f"u{array.itemsize}")
    if (bits == bits.flat[0]).all():
        return sf.full(type.shape, tensor[(0,) * tensor.ndim].item(), type.dtype)
    stored = sf.to_tensor(array)
    return stored if array.shape == type.shape else sf.broadcast_to(stored, type.shape)
