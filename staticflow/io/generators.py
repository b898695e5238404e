"""Feeds from Python's generators of samples or batches."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from staticflow._engine.program import Variable, builder
from staticflow._engine.program.feeding import Feed, feeding_of
from staticflow._engine.program.scope import Tensor, loose_tensor
from staticflow._engine.program.transaction import on_failure, user_line
from staticflow._engine.runtime.sequence_feeds import with_lengths
from staticflow.reader import Reader, buffered
from staticflow.tensor.arguments import as_int, as_variable
from staticflow.utils.reader import batch, batched


class EOFException(Exception):
    """A run has asked a loader for more batches than it has. Call its `reset`."""


def _column(variable: Variable, values: Sequence[Any]) -> Tensor:
    name, shape, lengths = variable.name, variable.shape, None
    try:
        if variable.lod_level:
            lengths, values = list(map(len, values)), [step for value in values for step in value]
        array = np.array(values, variable.dtype)
        if array.ndim != len(shape) and shape.count(-1) <= 1:
            array = array.reshape(shape)
    except (TypeError, ValueError) as error:
        raise ValueError(f"the samples do not fit ({variable}): {error}") from error
    return with_lengths(name, array, lengths)


def collated(variables: Sequence[Variable], samples: Iterable[Any]) -> dict[str, Tensor]:
    """Return the feed for samples that each hold a value for every variable."""
    samples = list(samples)
    _check_fields(variables, samples)
    return {x.name: _column(x, [sample[i] for sample in samples]) for i, x in enumerate(variables)}


def _check_fields(variables: Sequence[Variable], rows: Iterable[Any]) -> None:
    for row in rows:
        if len(row) != len(variables):
            names = [x.name for x in variables]
            raise ValueError(f"the inputs are {names}, but the data has {len(row)} fields")


def _own_copy(variable: Variable, given: Any) -> Tensor:
    """A generator may use its arrays again while their batch is waiting."""
    dtype = None if isinstance(given, np.ndarray | Tensor) else variable.dtype
    tensor = loose_tensor(variable.name, np.array(given, dtype))
    if isinstance(given, Tensor):
        tensor.set_lod(given.lod())
    return tensor


class GeneratorLoader:
    """Reads up to `capacity` batches ahead, in a thread.

    If it is `iterable`, it yields lists with a feed for each place. If not, it feeds each run of
    its Program by itself, from `start` until that raises EOFException.
    """

    @builder
    def __init__(
        self,
        feed_list: Sequence[Variable] | None = None,
        capacity: int | None = None,
        use_double_buffer: bool = True,
        iterable: bool = True,
        return_list: bool = False,
        use_multiprocess: bool = False,
        drop_last: bool = True,
    ) -> None:
        if not feed_list:
            raise ValueError("feed_list must name the inputs")
        self.feed_list, self.iterable = list(map(as_variable, feed_list)), iterable
        self._capacity = as_int("capacity", capacity, at_least=1)
        self._returns_lists, self._drops_last, self._places = return_list, drop_last, 1
        self._feeds: Reader | None = None
        self._epoch: Generator[Feed, None, None] | None = None
        if not iterable:
            loaders = feeding_of(self.feed_list[0].block.program).loaders
            loaders.append(self._add_batch)
            on_failure(loaders.pop)

    def set_sample_generator(
        self, reader: Reader, batch_size: int, drop_last: bool = True, places: object = None
    ) -> GeneratorLoader:
        """Read single samples. By default a short last batch is dropped."""
        return self.set_sample_list_generator(batch(reader, batch_size, drop_last), places)

    def set_sample_list_generator(self, reader: Reader, places: object = None) -> GeneratorLoader:
        """Read lists of samples."""
        return self._use(lambda: (collated(self.feed_list, each) for each in reader()), places)

    def set_batch_generator(self, reader: Reader, places: object = None) -> GeneratorLoader:
        """Read batches, each of which has an array for every input."""

        def feeds() -> Iterator[Feed]:
            for fields in reader():
                _check_fields(self.feed_list, [fields])
                pairs = zip(self.feed_list, fields, strict=True)
                yield {x.name: _own_copy(x, field) for x, field in pairs}

        return self._use(feeds, places)

    decorate_sample_generator = set_sample_generator
    decorate_sample_list_generator = decorate_paddle_reader = set_sample_list_generator
    decorate_batch_generator = decorate_tensor_provider = set_batch_generator

    def _use(self, feeds: Reader, places: object) -> GeneratorLoader:
        self._feeds, self._places = feeds, len(places) if isinstance(places, list | tuple) else 1
        return self

    def _new_epoch(self, iterable: bool) -> Generator[Feed, None, None]:
        if iterable != bool(self.iterable):
            remedy = "call start and reset" if iterable else "iterate over it"
            raise RuntimeError(f"this loader has iterable={self.iterable}, so {remedy}")
        if self._feeds is None:
            raise RuntimeError("this loader has no data; call one of its set_*_generator first")
        return buffered(self._feeds, self._capacity)()

    def __iter__(self) -> Iterator[list[Any]]:
        groups = batched(self._new_epoch(iterable=True), self._places, self._drops_last)
        if self._returns_lists:
            return ([list(feed.values()) for feed in feeds] for feeds in groups)
        return groups

    def __call__(self) -> Iterator[list[Any]]:
        """Start an epoch, as `iter` does."""
        return iter(self)

    def start(self) -> None:
        """Begin an epoch, from which the next runs take their batches."""
        self._epoch = self._new_epoch(iterable=False)

    def reset(self) -> None:
        """End the epoch."""
        self._epoch = None

    def _add_batch(self, feed: Feed) -> Feed:
        if all(x.name in feed for x in self.feed_list):
            return feed
        if self._epoch is None:
            name = self.feed_list[0].name
            raise RuntimeError(f"a loader feeds '{name}' ({user_line()}); call its start first")
        if (loaded := next(self._epoch, None)) is None:
            raise EOFException("the loader has no more batches")
        return {**feed, **loaded}
