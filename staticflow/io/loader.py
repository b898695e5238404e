"""The DataLoader: from a dataset to feeds."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from staticflow._engine.graph import kind_of
from staticflow._engine.program import Variable, builder
from staticflow._engine.program.mode import MODE
from staticflow._engine.program.scope import Tensor, loose_tensor
from staticflow.io.batches import BatchReader, default_collate_fn
from staticflow.io.datasets import IterableDataset
from staticflow.io.generators import GeneratorLoader
from staticflow.io.samplers import BatchSampler, RandomSampler, SequenceSampler
from staticflow.io.workers import Workers
from staticflow.tensor.arguments import as_float, as_int
from staticflow.tensor.creation import to_tensor


class DataLoader:
    """Yields a dataset in batches, whose arrays are tensors: feed them, or call `np.array`.

    With `return_list=False`, each batch is a feed for the variables of `feed_list`. With
    `num_workers`, that many processes each keep `prefetch_factor` batches ready.
    """

    from_generator = GeneratorLoader

    @builder
    def __init__(
        self,
        dataset: Any,
        feed_list: Sequence[Variable] | None = None,
        places: object = None,
        return_list: bool = True,
        batch_sampler: Any = None,
        batch_size: int | None = 1,
        shuffle: bool = False,
        drop_last: bool = False,
        collate_fn: Callable[[Any], Any] | None = None,
        num_workers: int = 0,
        use_buffer_reader: bool = True,
        prefetch_factor: int = 2,
        use_shared_memory: bool = True,
        timeout: float = 0,
        worker_init_fn: Callable[[int], object] | None = None,
        persistent_workers: bool = False,
    ) -> None:
        if not (return_list or feed_list):
            raise ValueError("with return_list=False, feed_list must name the inputs")
        if isinstance(places, list | tuple) and len(places) > 1:
            raise NotImplementedError("an Executor has one place; give one, and a larger batch")
        if batch_sampler is not None and (batch_size != 1 or shuffle or drop_last):
            raise ValueError("batch_sampler decides batch_size, shuffle and drop_last; omit them")
        size = None if batch_size is None else as_int("batch_size", batch_size, at_least=1)
        self._order: Any = batch_sampler
        if isinstance(dataset, IterableDataset):
            if shuffle or batch_sampler is not None:
                raise ValueError("an IterableDataset has no indices for shuffle or a batch_sampler")
        elif size is None:
            self._order = RandomSampler(dataset) if shuffle else SequenceSampler(dataset)
        elif batch_sampler is None:
            self._order = batch_sampler = BatchSampler(dataset, None, shuffle, size, drop_last)

        self.dataset, self.batch_sampler, self.batch_size = dataset, batch_sampler, size
        self.feed_list, self.return_list, self.collate_fn = feed_list, return_list, collate_fn
        self.num_workers = as_int("num_workers", num_workers, at_least=0)
        self.prefetch_factor = as_int("prefetch_factor", prefetch_factor, at_least=1)
        self.timeout, self.worker_init_fn = as_float("timeout", timeout, low=0), worker_init_fn
        collate = collate_fn or (default_collate_fn if size else _unchanged)
        self._reader = BatchReader(dataset, size, drop_last, collate)
        self._keeps_workers = persistent_workers
        self._idle_workers: list[Workers] = []
        weakref.finalize(self, _close, self._idle_workers)

    def __len__(self) -> int:
        if self._order is None:
            raise TypeError("a DataLoader of an IterableDataset has no length")
        return len(self._order)

    def __iter__(self) -> Iterator[Any]:
        if self.num_workers:
            batches = self._from_workers()
        else:
            batches = (
                self._reader.stream() if self._order is None else map(self._reader.at, self._order)
            )
        return map(_as_tensors if self.return_list else self._as_feed, batches)

    def __call__(self) -> Iterator[Any]:
        """Start an epoch, as `iter` does."""
        return iter(self)

    def _from_workers(self) -> Iterator[Any]:
        if self._idle_workers:
            workers = self._idle_workers.pop()
        else:
            workers = Workers(self.num_workers, self._reader, self.worker_init_fn, self.timeout)
        try:
            yield from workers.batches(self._order, self.prefetch_factor)
        except BaseException:
            workers.close()
            raise
        if self._keeps_workers:
            self._idle_workers.append(workers)
        else:
            workers.close()

    def _as_feed(self, batch: Any) -> list[dict[str, Tensor]]:
        """Paddle gives a dict for each place."""
        names, fields = [x.name for x in self.feed_list or ()], list(_arrays_in(batch))
        if len(fields) != len(names):
            raise ValueError(f"feed_list names {names}, but a batch holds {len(fields)} arrays")
        return [dict(zip(names, map(_as_tensors, fields), strict=True))]


def _close(idle: Iterable[Workers]) -> None:
    for workers in idle:
        workers.close()


def _arrays_in(batch: Any) -> Iterator[Any]:
    if isinstance(batch, np.ndarray | Tensor | Variable):
        yield batch
    elif isinstance(batch, list | tuple | Mapping):
        for field in batch.values() if isinstance(batch, Mapping) else batch:
            yield from _arrays_in(field)


def _as_tensors(batch: Any) -> Any:
    if isinstance(batch, np.ndarray):
        is_numeric = kind_of(batch.dtype) in "biuf"
        return (
            to_tensor(batch) if is_numeric and not MODE.is_static else loose_tensor("batch", batch)
        )
    if isinstance(batch, Mapping):
        return {key: _as_tensors(field) for key, field in batch.items()}
    return [_as_tensors(field) for field in batch] if isinstance(batch, list | tuple) else batch


def _unchanged(sample: Any) -> Any:
    """A worker that is spawned could not be sent a lambda."""
    return sample
