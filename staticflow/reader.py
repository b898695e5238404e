"""Decorators of readers: functions without arguments that yield samples."""

from __future__ import annotations

import collections
import itertools
import queue
import random
import threading
import traceback
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from staticflow._system.processes import worker_context
from staticflow.tensor.arguments import as_int
from staticflow.utils.reader import batched

__all__ = [
    "ComposeNotAligned",
    "buffered",
    "cache",
    "chain",
    "compose",
    "firstn",
    "map_readers",
    "multiprocess_reader",
    "shuffle",
    "xmap_readers",
]

Reader = Callable[[], Iterable[Any]]

_END = object()
_SECONDS_BETWEEN_CHECKS = 1.0


class ComposeNotAligned(ValueError):
    """One of the readers of `compose` ended before another."""


def cache(reader: Reader) -> Reader:
    """Read all samples now, and yield them from memory."""
    samples = tuple(reader())
    return lambda: iter(samples)


def map_readers(func: Callable[..., Any], *readers: Reader) -> Reader:
    """Yield `func` of a sample of each reader."""
    return lambda: map(func, *[reader() for reader in readers])


def chain(*readers: Reader) -> Reader:
    """Yield the samples of one reader after those of another."""
    return lambda: itertools.chain.from_iterable(reader() for reader in readers)


def firstn(reader: Reader, n: int) -> Reader:
    """Stop after `n` samples."""
    return lambda: itertools.islice(reader(), n)


def shuffle(reader: Reader, buf_size: int) -> Reader:
    """Shuffle each `buf_size` samples, with Python's `random`."""
    size = as_int("buf_size", buf_size, at_least=1)

    def shuffled() -> Iterator[Any]:
        for samples in batched(reader(), size, drop_last=False):
            random.shuffle(samples)
            yield from samples

    return shuffled


def compose(*readers: Reader, check_alignment: bool = True) -> Reader:
    """Join a sample of each reader into one flat tuple."""

    def composed() -> Iterator[Any]:
        for samples in itertools.zip_longest(*[reader() for reader in readers], fillvalue=_END):
            if any(sample is _END for sample in samples):
                if check_alignment:
                    raise ComposeNotAligned("the readers yield different numbers of samples")
                return
            yield tuple(
                x for each in samples for x in (each if isinstance(each, tuple) else [each])
            )

    return composed


def buffered(reader: Reader, size: int) -> Callable[[], Generator[Any, None, None]]:
    """Have a thread read up to `size` samples ahead."""
    size = as_int("size", size, at_least=1)

    def ahead() -> Generator[Any, None, None]:
        ready: queue.Queue[tuple[Any, BaseException | None]] = queue.Queue()
        room, is_closed = threading.Semaphore(size), threading.Event()

        def fill() -> None:
            try:
                for sample in reader():
                    ready.put((sample, None))
                    if room.acquire() and is_closed.is_set():
                        return
                ready.put((_END, None))
            except BaseException as error:
                ready.put((_END, error))

        threading.Thread(target=fill, name="staticflow reader", daemon=True).start()
        try:
            while (item := ready.get())[0] is not _END:
                room.release()
                yield item[0]
            if item[1] is not None:
                raise item[1]
        finally:
            is_closed.set()
            room.release()

    return ahead


def xmap_readers(
    mapper: Callable[[Any], Any],
    reader: Reader,
    process_num: int,
    buffer_size: int,
    order: bool = False,
) -> Reader:
    """Apply `mapper` on `process_num` threads. The samples always stay in order."""

    def mapped() -> Iterator[Any]:
        pool, pending = ThreadPoolExecutor(process_num), collections.deque[Future[Any]]()
        try:
            for sample in reader():
                pending.append(pool.submit(mapper, sample))
                if len(pending) > max(buffer_size, process_num):
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)

    return mapped


def _send_all(reader: Reader, channel: Any) -> None:
    try:
        for sample in reader():
            channel.put((True, sample))
        channel.put((False, ""))
    except Exception:
        channel.put((False, traceback.format_exc()))


def multiprocess_reader(
    readers: Sequence[Reader], use_pipe: bool = True, queue_size: int = 1000
) -> Reader:
    """Run each reader in a process of its own, and yield the samples as they arrive."""

    def merged() -> Iterator[Any]:
        context = worker_context()
        channel, running = context.Queue(queue_size), len(readers)
        workers = [
            context.Process(target=_send_all, args=(x, channel), daemon=True) for x in readers
        ]
        for worker in workers:
            worker.start()
        try:
            while running:
                try:
                    is_sample, content = channel.get(timeout=_SECONDS_BETWEEN_CHECKS)
                except queue.Empty:
                    if any(worker.exitcode for worker in workers):
                        raise RuntimeError("a reader's process has died") from None
                    continue
                if is_sample:
                    yield content
                elif content:
                    raise RuntimeError(f"a reader has failed in its process:\n{content}")
                running -= not is_sample
        finally:
            for worker in workers:
                worker.terminate()
                worker.join()

    return merged
