"""Processes that make batches ahead of their use. They take turns, so the order is fixed."""

from __future__ import annotations

import itertools
import multiprocessing
import os
import random
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from typing import Any, ClassVar, NamedTuple

import numpy as np

from staticflow._system.processes import worker_context
from staticflow.io.batches import BatchReader


class WorkerInfo(NamedTuple):
    id: int
    num_workers: int
    dataset: Any
    seed: int


class _Worker:
    """What a worker process keeps between tasks."""

    info: ClassVar[WorkerInfo | None] = None
    reader: ClassVar[BatchReader]
    initialise: ClassVar[Callable[[int], object] | None]
    stream: ClassVar[Iterator[Any]]

    @classmethod
    def adopt(
        cls, info: WorkerInfo, reader: BatchReader, initialise: Callable[[int], object] | None
    ) -> None:
        cls.info, cls.reader, cls.initialise = info, reader, initialise
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent answers Ctrl-C, and ends us.
        threading.Thread(target=_end_with_parent, daemon=True).start()
        random.seed(info.seed)
        np.random.seed(info.seed % 2**32)

    @classmethod
    def start(cls) -> None:
        if cls.initialise and cls.info:
            cls.initialise(cls.info.id)

    @classmethod
    def rewind(cls) -> None:
        cls.stream = cls.reader.stream()

    @classmethod
    def read(cls, indices: Any) -> list[Any]:
        """Return one batch, or none at the end of a stream."""
        return [*itertools.islice(cls.stream, 1)] if indices is None else [cls.reader.at(indices)]


def _end_with_parent() -> None:
    """A parent that is killed cannot end its workers."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def get_worker_info() -> WorkerInfo | None:
    """In a DataLoader's worker, return its `id`, `num_workers`, `dataset` and `seed`."""
    return _Worker.info


def _spawned(context: Any, shares: list[Any]) -> list[futures.ProcessPoolExecutor]:
    """Start new interpreters. Sending a share with the start could hang if the worker died."""
    pools = [futures.ProcessPoolExecutor(1, context) for _ in shares]
    try:
        tasks = [x.submit(_Worker.adopt, *share) for x, share in zip(pools, shares, strict=True)]
        for task in tasks:
            task.result()
    except BaseException as error:
        for pool in pools:
            pool.shutdown(cancel_futures=True)
        if not isinstance(error, Exception):
            raise
        raise RuntimeError(
            f"cannot start a DataLoader worker: {str(error).rstrip('.')}. On this system a worker "
            "imports the script anew, and gets the dataset and the functions as pickles. Define "
            "those at the top of a module and put the script's work under "
            "`if __name__ == '__main__':`, or pass num_workers=0"
        ) from error
    return pools


class Workers:
    def __init__(
        self,
        count: int,
        reader: BatchReader,
        initialise: Callable[[int], object] | None,
        timeout: float,
    ) -> None:
        seed, context = int(np.random.randint(sys.maxsize, dtype=np.int64)), worker_context()
        shares = [
            (WorkerInfo(i, count, reader.dataset, seed + i), reader, initialise)
            for i in range(count)
        ]
        self._timeout = timeout or None
        if context.get_start_method() == "fork":  # Nothing has to be picklable then.
            self._pools = [
                futures.ProcessPoolExecutor(1, context, _Worker.adopt, share) for share in shares
            ]
        else:
            self._pools = _spawned(context, shares)
        self._pids = [pool.submit(os.getpid).result() for pool in self._pools]
        self._starts = [pool.submit(_Worker.start) for pool in self._pools]

    def batches(self, index_lists: Iterable[Any] | None, ahead: int) -> Iterator[Any]:
        """Yield the batch for each list of indices or, with None, of each worker's stream."""
        rewinds = [pool.submit(_Worker.rewind) for pool in self._pools if index_lists is None]
        for task in self._starts + rewinds:
            self._result(task)
        requests = itertools.repeat(None) if index_lists is None else iter(index_lists)
        pending: deque[tuple[futures.Executor, futures.Future[list[Any]]]] = deque()

        def ask(pool: futures.Executor) -> None:
            pending.extend(
                (pool, pool.submit(_Worker.read, x)) for x in itertools.islice(requests, 1)
            )

        for pool in self._pools * ahead:
            ask(pool)
        while pending:
            asked, reply = pending.popleft()
            for batch in self._result(reply):
                ask(asked)
                yield batch

    def close(self) -> None:
        """End the processes, whatever they are doing."""
        for child in multiprocessing.active_children():
            if child.pid in self._pids:
                child.kill()
        for pool in self._pools:
            pool.shutdown(cancel_futures=True)

    def _result(self, task: futures.Future[Any]) -> Any:
        if not futures.wait([task], self._timeout).done:
            raise RuntimeError(f"a DataLoader worker gave no batch in {self._timeout} s")
        try:
            return task.result()
        except futures.BrokenExecutor:
            raise RuntimeError("a DataLoader worker died; try num_workers=0 to see why") from None
