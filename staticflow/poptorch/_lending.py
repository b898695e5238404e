"""Lets a tensor and the device hold the same values in one piece of memory, until one writes.

This builds on PyTorch's copy-on-write storages. A tensor that is edited moves to a copy, with all
its views. The device reads a read-only array, and asks for a writable one before it trains.
"""

from __future__ import annotations

import sys

import numpy as np
import torch

from staticflow._engine.graph import Array
from staticflow.frontends.aten.tensors import as_tensor, dtype_of
from staticflow.frontends.aten.torch_internals import lazy_clone, shares_storage, use_count


class _Loan:
    """The base of an array over a storage that is the device's own, if its memory is not."""

    def __init__(self, tensor: torch.Tensor, is_writable: bool) -> None:
        self.tensor = tensor
        # Asking for a writable address is what ends the sharing. It copies unless all others left.
        address = tensor.data_ptr() if is_writable else tensor.const_data_ptr()
        self.__array_interface__ = {
            "version": 3,
            "shape": (tensor.nbytes,),
            "typestr": "|u1",
            "data": (address, not is_writable),
        }


def _array_over(tensor: torch.Tensor, is_writable: bool) -> Array:
    memory = np.asarray(_Loan(tensor, is_writable))
    return np.ndarray(tensor.shape, dtype_of(tensor.dtype), memory)


def _tensor_under(array: Array) -> torch.Tensor | None:
    loan = getattr(array.base, "base", None)
    return loan.tensor if isinstance(loan, _Loan) else None


def _references(tensor: torch.Tensor) -> int:
    storage = tensor.untyped_storage()
    return use_count(storage) + sys.getrefcount(storage)


def _aliases(tensor: torch.Tensor) -> int:
    return _references(tensor) - _references(torch.empty(1, device="cpu"))


def can_move(tensor: torch.Tensor) -> bool:
    """Whether `tensor` fills its memory in row-major order, and nothing else can reach that."""
    is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and not tensor.is_neg()
    if not (is_plain and tensor.is_cpu and tensor.is_contiguous()) or _aliases(tensor):
        return False
    storage = tensor.untyped_storage()
    # A storage is not resizable if it belongs to NumPy or to a file, or was ever shown to NumPy.
    return 0 < tensor.nbytes == storage.nbytes() and storage.resizable() and not storage.is_shared()


def lent(tensor: torch.Tensor) -> Array:
    """Return a read-only array that keeps the present values of a tensor that `can_move`."""
    return _array_over(lazy_clone(tensor.detach()), is_writable=False)


def point_at(tensor: torch.Tensor, array: Array) -> Array:
    """Make `tensor` show an array that will be written, and return that array."""
    own = _tensor_under(array)
    if own is None:
        tensor.data = as_tensor(array)
        return array
    tensor.data = own
    return array if array.flags.writeable else _array_over(own, is_writable=True)


def assign(tensor: torch.Tensor, array: Array) -> Array:
    """Give `tensor` new memory with the values of `array`. Return what is to replace `array`."""
    own = _tensor_under(array)
    if own is None or _aliases(own) > shares_storage(own, tensor):
        tensor.data = readable(array).clone()
        return array
    tensor.data = lazy_clone(own)
    return _array_over(own, is_writable=False)


def readable(array: Array) -> torch.Tensor:
    """Return a tensor to copy from. PyTorch has none that is read-only."""
    own = None if array.flags.writeable else _tensor_under(array)
    return as_tensor(array) if own is None else lazy_clone(own)
