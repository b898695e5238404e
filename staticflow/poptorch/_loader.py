"""torch's DataLoader, with batches of the size that one call takes."""

from __future__ import annotations

import contextlib
import queue
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch

from staticflow.poptorch._enums import DataLoaderMode
from staticflow.poptorch._errors import instance, whole
from staticflow.poptorch._options import Options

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
        self._combined_size = None
        if batch_sampler is not None:
            if batch_size != 1:
                raise ValueError("batch_sampler decides the micro-batches; leave batch_size out")
            kwargs["batch_sampler"] = _Joined(batch_sampler, count, drop_last)
        elif batch_size is None:
            kwargs["batch_size"] = None
        else:
            self._combined_size = whole("batch_size", batch_size, at_least=1) * count
            kwargs |= {"batch_size": self._combined_size, "drop_last": drop_last}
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
        """The rows of a batch, unless the dataset or a sampler decides that."""
        return self._combined_size

    @property
    def options(self) -> Options:
        """The Options that the loader was made with."""
        return self._options

    def terminate(self) -> None:
        """End the worker processes. The next pass starts new ones."""
        self._iterator = None

    def __iter__(self) -> Iterator[Any]:
        batches: Iterator[Any] = super().__iter__()
        return batches if self._mode is DataLoaderMode.Sync else _ahead(batches, self._depth)


class AsynchronousDataAccessor:
    """Takes the items of `dataset` in a thread, up to `buffer_size` ahead. The rest are hints."""

    def __init__(self, dataset: Any, buffer_size: int = 3, *hints: object, **named: object) -> None:
        self._dataset, self._depth = dataset, whole("buffer_size", buffer_size, at_least=1)

    def __len__(self) -> int:
        return len(self._dataset)

    def __iter__(self) -> Iterator[Any]:
        return _ahead(iter(self._dataset), self._depth)

    def terminate(self) -> None:
        """Do nothing, since the thread ends with its iterator."""


class _Joined:
    """A batch sampler that joins `count` of another's batches."""

    def __init__(self, sampler: Any, count: int, drop_last: bool) -> None:
        self._groups = torch.utils.data.BatchSampler(sampler, count, drop_last)

    def __len__(self) -> int:
        return len(self._groups)

    def __iter__(self) -> Iterator[list[int]]:
        return ([index for batch in group for index in batch] for group in self._groups)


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
