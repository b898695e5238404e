"""From samples to feeds."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from staticflow._engine.program import Program, Variable, builder, default_main_program
from staticflow._engine.program.scope import Tensor
from staticflow._engine.runtime.places import default_count
from staticflow.fluid.core import LoDTensor
from staticflow.io.generators import collated
from staticflow.reader import Reader
from staticflow.tensor.arguments import as_variable
from staticflow.utils.reader import batched

__all__ = ["DataFeeder", "create_lod_tensor", "create_random_int_lodtensor"]


class DataFeeder:
    """Casts and reshapes samples to the types of some inputs."""

    @builder
    def __init__(
        self, feed_list: Sequence[Variable | str], place: object, program: Program | None = None
    ) -> None:
        block = (program or default_main_program()).global_block()
        self._inputs = [block.var(x) if isinstance(x, str) else as_variable(x) for x in feed_list]
        self.feed_names, self.place = [x.name for x in self._inputs], place

    @builder
    def feed(self, iterable: Iterable[Any]) -> dict[str, Tensor]:
        """Return the feed for samples that each hold a value for every input."""
        return collated(self._inputs, iterable)

    def feed_parallel(
        self, iterable: Sequence[Iterable[Any]], num_places: int | None = None
    ) -> Iterator[dict[str, Tensor]]:
        """Yield a feed for each place's samples."""
        if len(iterable) != self._count(num_places):
            raise ValueError(
                f"{self._count(num_places)} places cannot take {len(iterable)} batches"
            )
        return map(self.feed, iterable)

    def decorate_reader(
        self,
        reader: Reader,
        multi_devices: bool,
        num_places: int | None = None,
        drop_last: bool = True,
    ) -> Reader:
        """Turn a reader of lists of samples into one of feeds, or of a feed for each place."""
        if not multi_devices:
            return lambda: map(self.feed, reader())
        return lambda: batched(map(self.feed, reader()), self._count(num_places), drop_last)

    def _count(self, given: int | None) -> int:
        return given or (len(self.place) if isinstance(self.place, list) else default_count())


@builder
def create_lod_tensor(
    data: Any, recursive_seq_lens: Sequence[Sequence[int]], place: object
) -> LoDTensor:
    """Return a tensor of sequences, from its rows or from a list of the sequences."""
    if len(recursive_seq_lens) > 1:
        raise NotImplementedError("nested LoD is not supported; give one list of lengths")
    if isinstance(data, list):
        if [list(map(len, data))] != [list(level) for level in recursive_seq_lens]:
            raise ValueError(f"the sequences do not have the lengths {recursive_seq_lens}")
        data = np.array([step for sequence in data for step in sequence])[..., None]
    tensor = LoDTensor()
    tensor.set(data, place)
    tensor.set_recursive_sequence_lengths(recursive_seq_lens)
    if not tensor.has_valid_recursive_sequence_lengths():
        raise ValueError(f"the lengths {recursive_seq_lens} do not fit shape {tensor.shape()}")
    return tensor


def create_random_int_lodtensor(
    recursive_seq_lens: Sequence[Sequence[int]],
    base_shape: Sequence[int],
    place: object,
    low: int,
    high: int,
) -> LoDTensor:
    """Return sequences of integers from `low` to `high`, both included, drawn by NumPy."""
    rows = np.random.randint(low, high + 1, [sum(recursive_seq_lens[-1]), *base_shape])
    return create_lod_tensor(rows.astype("int64"), recursive_seq_lens, place)
