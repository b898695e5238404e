"""The handles through which arrays enter and leave a Predictor."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from staticflow._engine.graph import Array, DType
from staticflow._engine.program import builder
from staticflow._engine.program.scope import loose_tensor
from staticflow.inference._kinds import DataType


class Tensor:
    """An input or an output of one Predictor. It stays valid from run to run."""

    def __init__(self, name: str, dtype: DType) -> None:
        self._name, self._dtype = name, dtype
        self._array: Array | None = None
        self._shape: list[int] = [0]
        self._lod: list[list[int]] = []

    @builder
    def copy_from_cpu(self, data: Array) -> None:
        """Keep a copy of the array, whose shape the handle takes."""
        if not isinstance(data, np.ndarray | np.generic):
            raise TypeError(f"expected a NumPy array, not {type(data).__name__}")
        self._hold(np.array(data, order="C"))

    def share_external_data(self, data: ArrayLike) -> None:
        """Keep the array itself, so that each run reads what it holds then."""
        self._hold(np.asarray(data))

    def copy_to_cpu(self) -> Array:
        """Return a new array."""
        return self._value().copy()

    @builder
    def reshape(self, shape: Sequence[int]) -> None:
        """Set the shape. A value with another number of elements is dropped."""
        sizes = list(map(operator.index, shape))
        if min(sizes, default=0) < 0:
            raise ValueError(f"'{self._name}' cannot have the shape {sizes}")
        fits = self._array is not None and self._array.size == math.prod(sizes)
        self._array, self._shape = self._value().reshape(sizes) if fits else None, sizes

    def shape(self) -> list[int]:
        return list(self._shape)

    def type(self) -> DataType:
        return DataType[(self._dtype if self._array is None else self._array.dtype).name.upper()]

    @builder
    def set_lod(self, lod: Sequence[Sequence[int]]) -> None:
        """Group the rows into sequences between these offsets."""
        levels = [list(map(operator.index, level)) for level in lod]
        for level in levels:
            if level[:1] != [0] or any(a > b for a, b in itertools.pairwise(level)):
                raise ValueError(f"offsets start at 0 and never fall, unlike {level}")
        self._lod = levels

    def lod(self) -> list[list[int]]:
        """Return the offsets of the sequences, or of each image's detections."""
        return [list(level) for level in self._lod]

    def _hold(self, array: Array) -> None:
        self._array, self._shape = array, list(array.shape)

    def _value(self) -> Array:
        if self._array is None:
            raise RuntimeError(
                f"'{self._name}' has no value: an input gets one from copy_from_cpu, and an output "
                "from a run, until try_shrink_memory"
            )
        return self._array

    def _as_feed(self) -> object:
        if not self._lod:
            return self._array
        sequences = loose_tensor(self._name, self._value())
        sequences.set_lod(self._lod)
        return sequences

    def _release(self) -> int:
        """Drop the value, and return its size in bytes."""
        array, self._array = self._array, None
        return 0 if array is None else array.nbytes
