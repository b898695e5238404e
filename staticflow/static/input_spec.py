"""The description of an input, apart from any Program."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from numpy.typing import DTypeLike

from staticflow._engine.graph import Array
from staticflow._engine.ops import as_dtype
from staticflow._engine.program import Variable
from staticflow.tensor.arguments import as_int, as_ints, as_variable


@dataclass(unsafe_hash=True)
class InputSpec:
    """A shape, a dtype and a name. A size of None or -1 is left open."""

    shape: Sequence[int | None]
    dtype: DTypeLike = "float32"
    name: str | None = None
    stop_gradient: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.shape, list | tuple):
            raise TypeError(f"shape must be a list or a tuple, not {self.shape!r}")
        self.shape = tuple(-1 if x is None else as_int("a size", x, -1) for x in self.shape)
        self.dtype = as_dtype(self.dtype)

    @classmethod
    def from_tensor(cls, tensor: Variable, name: str | None = None) -> InputSpec:
        """Describe a variable."""
        return cls(as_variable(tensor).shape, tensor.dtype, name or tensor.name)

    @classmethod
    def from_numpy(cls, ndarray: Array, name: str | None = None) -> InputSpec:
        """Describe an array."""
        return cls(ndarray.shape, ndarray.dtype, name)

    def batch(self, batch_size: int | Sequence[int]) -> InputSpec:
        """Put `batch_size` before the shape, and return this spec."""
        sizes = as_ints("batch_size", batch_size, at_least=-1)
        if len(sizes) != 1:
            raise ValueError(f"batch_size must be one size, not {batch_size!r}")
        self.shape = (*sizes, *self.shape)
        return self

    def unbatch(self) -> InputSpec:
        """Drop the first size, and return this spec."""
        if not self.shape:
            raise ValueError("a spec of shape () has no batch size to drop")
        self.shape = self.shape[1:]
        return self
