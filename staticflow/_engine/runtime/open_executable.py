"""One executable for many shapes, and its view for one of them."""

from __future__ import annotations

import operator
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, cast

import staticflow._engine.graph as g
from staticflow._engine.backends.runner import OpenRunner, Runner
from staticflow._engine.compiler.open_constants import array_of
from staticflow._engine.compiler.request import Request
from staticflow._engine.graph import Array
from staticflow._engine.program.random_stream import RandomStream
from staticflow._engine.program.scope import Scope
from staticflow._engine.runtime.executable import Executable
from staticflow._engine.runtime.size_relations import Relation
from staticflow._engine.sizes import Recording, Size, Unmet, pinned, substituted

MAX_SIZES_IN_AN_ANSWER = 16
LEAST_OPEN_SIZE = 2
"""The least size to leave open. An axis of size 1 broadcasts, and an empty one needs no kernel."""
RUN_TIME_FOR_SPECIALIZING = 20
"""A shape gets code of its own once it has run for this many times the compile time."""


def holds_sizes(answer: Array) -> bool:
    return answer.dtype.kind in "iu" and answer.size <= MAX_SIZES_IN_AN_ANSWER


def numbers_of(request: Request) -> dict[str, int]:
    """Name the sizes of the feeds, and those that probes have found."""
    numbers = {
        f"{name}.shape[{axis}]": size
        for name, type in request.feeds.items()
        for axis, size in enumerate(type.shape)
    }
    found = [n for x in request.answers if holds_sizes(x) for n in x.ravel().tolist()]
    return numbers | {f"size {i} from data": n for i, n in enumerate(found, 1)}


class OpenExecutable:
    """An executable that was compiled with open sizes, and the recording that binds them."""

    def __init__(
        self,
        request: Request,
        relations: Mapping[str, Relation],
        compile: Callable[[Request], Executable],
    ) -> None:
        """The keys of `relations` are the numbers to leave open."""
        numbers, start = numbers_of(request), time.perf_counter()
        self.recording = Recording(list(numbers.items()), _op_at_work)
        with self.recording.active():
            inputs = dict(zip(numbers, self.recording.inputs, strict=True))
            guesses = {name: relation.of(inputs) for name, relation in relations.items()}
            sizes = [_chosen(x, guesses.get(name)) for name, x in inputs.items()]
            request = _with_sizes(request, iter(sizes))
            for size in (n for x in request.feeds.values() for n in x.shape):
                if isinstance(size, Size):
                    self.recording.introduce(size)
            self.executable = compile(request)
        self.compile_seconds = time.perf_counter() - start
        self.in_use = threading.Lock()
        self.present: Sequence[Any] = ()
        """The values for which the runner is ready."""

    def for_shape(self, numbers: Sequence[int]) -> SizedExecutable | Unmet:
        values = self.recording.replay(numbers)
        return values if isinstance(values, Unmet) else SizedExecutable(self, values)


def _op_at_work() -> str:
    origin = g.current_provenance().origin
    return str(origin) if origin.op else ""


def _chosen(size: int, guess: int | None) -> int:
    if guess is not None and size >= LEAST_OPEN_SIZE and size == guess:
        return guess
    return pinned(size)


def _with_sizes(request: Request, sizes: Iterator[int]) -> Request:
    feeds = {
        name: x.with_shape([next(sizes) for _ in x.shape]) for name, x in request.feeds.items()
    }
    answers = [
        array_of([next(sizes) for _ in x.flat], g.TensorType(x.shape, x.dtype))
        if holds_sizes(x)
        else x
        for x in request.answers
    ]
    return replace(request, feeds=feeds, answers=answers)


class SizedExecutable:
    """An OpenExecutable bound to one shape. Its `plan` has open sizes, and its `fetches` none."""

    def __init__(self, shared: OpenExecutable, values: Sequence[Any]) -> None:
        self.shared, self._values, self.plan = shared, values, shared.executable.plan
        at = operator.methodcaller("at", values)
        self.fetches = [substituted(slot, at) for slot in shared.executable.fetches]
        self._resize = cast("OpenRunner", shared.executable.runner).sized(values)
        self._seconds_left = RUN_TIME_FOR_SPECIALIZING * shared.compile_seconds

    @property
    def is_worth_specializing(self) -> bool:
        return self._seconds_left <= 0

    @contextmanager
    def held(self) -> Iterator[Runner]:
        """Take the shared runner for this shape alone, with this shape's sizes set."""
        shared, start = self.shared, time.perf_counter()
        with shared.in_use:
            if shared.present is not self._values:
                shared.present, shared.recording.values = (), self._values
                self._resize()
                shared.executable.expect(self.fetches)
                shared.present = self._values
            yield shared.executable.runner
        self._seconds_left -= time.perf_counter() - start

    def run(
        self, feeds: Sequence[Array], scope: Scope, stream: RandomStream, trains: bool = True
    ) -> list[Array]:
        with self.held():
            return self.shared.executable.run(feeds, scope, stream, trains)
