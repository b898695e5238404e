"""torch's DataLoader, with batches of the size that one call takes."""

from __future__ import annotations

import contextlib
import functools
import queue
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch

from staticflow.poptorch._enums import DataLoaderMode, SharingStrategy
from staticflow.poptorch._errors import instance, whole
from staticflow.poptorch._options import Options
from staticflow.poptorch._rows import joined, regrouped

_END = object()


class DataLoader(torch.utils.data.DataLoader):
    """`batch_size` counts the rows of one micro-batch. Other keywords are torch's."""

    def __init__(
        self,
        options: Options,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        num_workers: int = 0,
        drop_last: bool = True,
        persistent_workers: bool | None = None,
        auto_distributed_partitioning: bool = True,
        mode: DataLoaderMode = DataLoaderMode.Sync,
        async_options: Mapping[str, Any] | None = None,
        rebatched_worker_size: int | None = None,
        batch_sampler: Iterable[list[int]] | None = None,
        **kwargs: Any,
    ) -> None:
        count = instance("DataLoader's first argument", options, Options)._micro_batches
        self._mode = instance("mode", mode, DataLoaderMode)
        self._depth = whole("buffer_size", (async_options or {}).get("buffer_size", 3), at_least=1)
        self._combined_size = self._rebatched = None
        is_stream = isinstance(dataset, torch.utils.data.IterableDataset)
        if batch_sampler is not None:
            if batch_size != 1:
                raise ValueError("batch_sampler decides the micro-batches; leave batch_size out")
            self._combined_size = count * (getattr(batch_sampler, "batch_size", None) or 1)
            groups = torch.utils.data.BatchSampler(batch_sampler, count, drop_last)
            collate = kwargs.get("collate_fn") or torch.utils.data.default_collate
            kwargs |= {
                "batch_sampler": groups,
                "collate_fn": functools.partial(_each_alone, collate),
            }
            dataset = _ByMicroBatch(dataset)
        elif batch_size is None:
            kwargs["batch_size"] = None
        else:
            self._combined_size = whole("batch_size", batch_size, at_least=1) * count
            regroups = mode is DataLoaderMode.AsyncRebatched or (mode and not drop_last)
            if is_stream and regroups and num_workers > 1:  # Each worker has a last batch.
                self._rebatched, drop_last = (self._combined_size, drop_last), False
            kwargs |= {"batch_size": self._combined_size, "drop_last": drop_last}
        if auto_distributed_partitioning and options.Distributed.numProcesses > 1:
            if is_stream or batch_sampler is not None or kwargs.get("sampler") is not None:
                raise ValueError(
                    "a stream or a sampler cannot be shared out among processes; have it yield "
                    "this one's share, and pass auto_distributed_partitioning=False"
                )
            step = (self._combined_size or 1) if drop_last else None
            kwargs["sampler"], shuffle = _Share(len(dataset), options, step, bool(shuffle)), None
        if persistent_workers is None:
            persistent_workers = num_workers > 0
        super().__init__(
            dataset,
            shuffle=shuffle,
            num_workers=num_workers,
            persistent_workers=persistent_workers,
            **kwargs,
        )
        self._options = options._freeze()

    @property
    def combinedBatchSize(self) -> int | None:
        """The rows of a batch, unless the dataset decides that."""
        return self._combined_size

    @property
    def options(self) -> Options:
        """The Options that the loader was made with."""
        return self._options

    def terminate(self) -> None:
        """End the worker processes. The next pass starts new ones."""
        self._iterator = None

    def __len__(self) -> int:
        return (
            _batches_in(len(self.dataset), *self._rebatched)
            if self._rebatched
            else super().__len__()
        )

    def __iter__(self) -> Iterator[Any]:
        batches: Iterator[Any] = super().__iter__()
        batches = regrouped(batches, *self._rebatched) if self._rebatched else batches
        return batches if self._mode is DataLoaderMode.Sync else _ahead(batches, self._depth)


class AsynchronousDataAccessor:
    """Takes the items of `dataset` in a thread, up to `buffer_size` ahead.

    `rebatched_size` regroups their rows into batches of that size. The other arguments are hints.
    """

    def __init__(
        self,
        dataset: Any,
        buffer_size: int = 3,
        miss_sleep_time_in_ms: float = 0.1,
        load_indefinitely: bool = True,
        early_preload: bool = False,
        sharing_strategy: SharingStrategy = SharingStrategy.ForkServer,
        rebatched_size: int | None = None,
    ) -> None:
        self._dataset, self._depth = dataset, whole("buffer_size", buffer_size, at_least=1)
        self._size = None if rebatched_size is None else whole("rebatched_size", rebatched_size, 1)
        self._drops = bool(getattr(dataset, "drop_last", False))

    def __len__(self) -> int:
        if self._size is None:
            return len(self._dataset)
        loader = self._dataset
        if not getattr(loader, "batch_size", None):
            raise TypeError("the number of regrouped batches is known only for a DataLoader's")
        rows = len(loader) * loader.batch_size
        if not self._drops:
            is_stream = isinstance(loader.dataset, torch.utils.data.IterableDataset)
            rows = len(loader.dataset if is_stream else loader.sampler)
        return _batches_in(rows, self._size, self._drops)

    def __iter__(self) -> Iterator[Any]:
        items = iter(self._dataset)
        return _ahead(
            regrouped(items, self._size, self._drops) if self._size else items, self._depth
        )

    def terminate(self) -> None:
        """Do nothing, since the thread ends with its iterator."""


def _batches_in(rows: int, size: int, drop_last: bool) -> int:
    return rows // size if drop_last else -(-rows // size)


class _ByMicroBatch:
    """Fetches a list of items for each micro-batch, and otherwise stands for the dataset."""

    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._dataset, name)

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, index: Any) -> Any:
        return self._dataset[index]

    def __getitems__(self, groups: Sequence[Sequence[Any]]) -> list[Any]:
        at_once = getattr(self._dataset, "__getitems__", None)
        return [at_once(x) if at_once else [self._dataset[i] for i in x] for x in groups]


def _each_alone(collate: Callable[[Any], Any], micro_batches: Sequence[Any]) -> Any:
    collated = [collate(items) for items in micro_batches]
    return collated[0] if len(collated) == 1 else joined(collated)


class _Share:
    """Samples this process's stretch of the dataset, or of one shuffle that all of them make."""

    def __init__(self, length: int, options: Options, step: int | None, shuffles: bool) -> None:
        """With a `step`, every process gets the same number of whole steps."""
        number, count = options.Distributed.processId, options.Distributed.numProcesses
        each, extra = (length // (count * step) * step, 0) if step else divmod(length, count)
        start = number * each + min(number, extra)
        self._length, self._stretch = length, range(start, start + each + (number < extra))
        if shuffles and options.random_seed is None:
            raise ValueError("processes can shuffle alike only with Options.randomSeed")
        self._generator = torch.Generator().manual_seed(options.random_seed) if shuffles else None

    def __len__(self) -> int:
        return len(self._stretch)

    def __iter__(self) -> Iterator[int]:
        if self._generator is None:
            return iter(self._stretch)
        order = torch.randperm(self._length, generator=self._generator)
        return map(int, order[self._stretch.start : self._stretch.stop].tolist())


def _ahead(items: Iterator[Any], depth: int) -> Iterator[Any]:
    ready: queue.Queue[tuple[Any, BaseException | None]] = queue.Queue(depth)
    abandoned = threading.Event()

    def produce() -> None:
        try:
            for item in items:
                ready.put((item, None))
                if abandoned.is_set():
                    return
            ready.put((_END, None))
        except BaseException as error:
            ready.put((_END, error))

    producer = threading.Thread(target=produce, daemon=True)
    producer.start()
    try:
        while (entry := ready.get())[0] is not _END:
            yield entry[0]
        if entry[1] is not None:
            raise entry[1]
    finally:
        abandoned.set()
        while producer.is_alive() and not sys.is_finalizing():
            with contextlib.suppress(queue.Empty):
                ready.get_nowait()  # Makes room for what the producer is about to put.
            producer.join(0.01)
