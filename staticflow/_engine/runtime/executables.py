"""The one cache of executables, which decides when to compile, and which sizes to leave open."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

import staticflow._engine.graph as g
from staticflow._engine.backends.runner import Backend
from staticflow._engine.compiler.request import Request
from staticflow._engine.graph import Array
from staticflow._engine.locks import ForkSafeLock
from staticflow._engine.program.random_stream import RandomStream
from staticflow._engine.program.scope import Scope
from staticflow._engine.program.transaction import warn_user
from staticflow._engine.program.variable import type_of
from staticflow._engine.runtime.compiling import UnwantedProbe, compile_program, spans_ranks
from staticflow._engine.runtime.executable import Executable
from staticflow._engine.runtime.open_executable import (
    LEAST_OPEN_SIZE,
    OpenExecutable,
    SizedExecutable,
    holds_sizes,
    numbers_of,
)
from staticflow._engine.runtime.size_relations import Relation, relations_among
from staticflow._engine.sizes import Unmet

MAX_EXECUTABLES = 32
"""The most executables kept for fixed shapes, and again for open sizes after the same probes."""
MAX_SHAPES = 256
MAX_PROBES = 1024

Runnable = Executable | SizedExecutable
_Path = tuple[Hashable, ...]
"""The shapes of the feeds, and then the answer of each probe."""
_Key = TypeVar("_Key")
_Item = TypeVar("_Item")


class Executables:
    """The executables used last, as a tree in which each probe's value chooses the next.

    The first shape gets one of its own. Sizes that then vary, or that depend on data, are left
    open, until some shape has run for long enough to get its own too.
    """

    def __init__(
        self, backend: Backend, first_reason: str = "its first run", sizes_vary: bool = False
    ) -> None:
        self._backend, self._first_reason = backend, first_reason
        self._leaves: OrderedDict[_Path, Executable] = OrderedDict()
        self._probes: OrderedDict[_Path, Executable] = OrderedDict()
        self._sized: OrderedDict[_Path, SizedExecutable] = OrderedDict()
        self._open: OrderedDict[Hashable, list[OpenExecutable]] = OrderedDict()
        """The executables with open sizes, by what their probes have found other than sizes."""
        self._history: dict[str, tuple[int, ...]] = {}
        """The values that each size of a feed had in the compilations so far."""
        self._sizes_vary = sizes_vary
        """Whether sizes are sure to vary, so that every -1 of the inputs is open at once."""
        self._obstacle = ""
        """Why sizes cannot be left open."""
        self._lock = ForkSafeLock()
        self._has_warned = False

    def known(self, feeds: Sequence[Array]) -> Runnable | None:
        """Return the executable for these feeds if their shapes alone decide it."""
        path = (tuple([array.shape for array in feeds]),)
        with self._lock:
            if executable := self._leaves.get(path):
                self._leaves.move_to_end(path)
                return executable
            sized = self._ready(path)
        return None if not sized or sized.plan.is_probe else sized

    def find(
        self,
        request: Callable[[], Request],
        feeds: Sequence[Array],
        scope: Scope,
        stream: RandomStream,
    ) -> Runnable:
        """Return the executable for these feeds, after any probes and compilations that it needs.

        Probes write no state and take no random keys, so the run itself sees what they saw.
        """
        path: _Path = (tuple([array.shape for array in feeds]),)
        answers: list[Array] = []
        asked: Request | None = None
        while True:
            with self._lock:
                executable = _used(self._leaves, path) or _used(self._probes, path)
                found: Runnable | None = executable or self._ready(path)
                if not found:
                    asked = replace(asked or request(), answers=tuple(answers))
                    found = self._made(path, asked)
            if not found.plan.is_probe:
                return found
            (answer,) = found.run(feeds, scope, stream.copy())
            answers.append(answer.reshape(found.fetches[0].type.shape))
            path += (answer.tobytes(),)

    def note(self, request: Request) -> None:
        """Count the request's shapes among those seen so far, as if it had been compiled."""
        for name, size in numbers_of(request).items():
            self._history[name] = (*self._history.get(name, ())[:8], size)

    def _ready(self, path: _Path) -> SizedExecutable | None:
        sized = _used(self._sized, path)
        if not sized or sized.is_worth_specializing or sized.shared.in_use.locked():
            return None
        return sized if self._backend.takes_open_sizes else None

    def _made(self, path: _Path, request: Request) -> Runnable:
        if not self._backend.takes_open_sizes or spans_ranks(request.settings):
            return self._fixed(path, request, self._reason(request))
        if (sized := self._sized.get(path)) and sized.is_worth_specializing:
            del self._sized[path]
            return self._fixed(path, request, f"{_shown(request)} keep coming back")
        kind = tuple(x.shape if holds_sizes(x) else x.tobytes() for x in request.answers)
        numbers, misses = list(numbers_of(request).values()), list[Unmet | None]()
        for candidate in _used(self._open, kind) or ():
            found = None if candidate.in_use.locked() else candidate.for_shape(numbers)
            if isinstance(found, SizedExecutable):
                return _added(self._sized, path, found, MAX_SHAPES)
            misses.append(found)
        reason = self._reason(request) + _why_not(misses)
        if not (relations := self._sizes_to_open(request)) or self._obstacle:
            try:
                return self._fixed(path, request, reason + self._obstacle, self._sizes_vary)
            except UnwantedProbe:  # Sizes are sure to vary, so do not wait for them to.
                self._sizes_vary = True
                return self._made(path, request)
        if named := [name for name in relations if name in self._history]:
            reason += f"; left open: {', '.join(named)}"
        compile = partial(compile_program, backend=self._backend, reason=reason)
        try:
            shared = OpenExecutable(request, relations, compile)
        except Exception as error:
            if isinstance(error, Warning):
                raise
            obstacle = f"; sizes cannot be left open ({type(error).__name__}: {error})"
        else:
            return self._shared(path, kind, shared, numbers)
        # If the fault is the program's or the feed's, this reports it in plain numbers.
        executable = self._fixed(path, request, self._reason(request) + obstacle)
        self._obstacle = obstacle
        return executable

    def _shared(
        self, path: _Path, kind: Hashable, shared: OpenExecutable, numbers: Sequence[int]
    ) -> SizedExecutable:
        others = self._open.get(kind, [])
        if len(others) == MAX_EXECUTABLES:
            self._warn_of_eviction(path)
        _added(self._open, kind, [shared, *others][:MAX_EXECUTABLES], MAX_PROBES)
        sized = shared.for_shape(numbers)
        assert isinstance(sized, SizedExecutable), sized
        return _added(self._sized, path, sized, MAX_SHAPES)

    def _sizes_to_open(self, request: Request) -> dict[str, Relation]:
        declared = [n for name in request.feeds for n in type_of(request.block.vars[name]).shape]
        numbers, varying = numbers_of(request), {}
        self.note(replace(request, answers=()))
        for name, size in zip(numbers, declared, strict=False):
            seen = self._history[name]
            may_vary = len(set(seen)) > 1 or (self._sizes_vary and not g.known(size))
            if may_vary and numbers[name] >= LEAST_OPEN_SIZE:
                varying[name] = seen
        from_data = {name: Relation((name,)) for name in list(numbers)[len(declared) :]}
        return relations_among(varying) | from_data

    def _reason(self, request: Request) -> str:
        if request.answers:
            return f"probe {len(request.answers)} has found a value that sizes depend on"
        is_first = not (self._leaves or self._probes or self._open)
        return self._first_reason if is_first else f"{_shown(request)} are new"

    def _fixed(
        self, path: _Path, request: Request, reason: str, may_probe: bool = True
    ) -> Executable:
        executable = compile_program(request, self._backend, reason=reason, may_probe=may_probe)
        if executable.plan.is_probe:
            return _added(self._probes, path, executable, MAX_PROBES)
        if len(self._leaves) == MAX_EXECUTABLES and not self._open:
            self._warn_of_eviction(path)
        _added(self._leaves, path, executable, MAX_EXECUTABLES)
        if len(self._leaves) == MAX_EXECUTABLES and not self._open:
            used = {leaf[:length] for leaf in self._leaves for length in range(len(leaf))}
            self._probes = OrderedDict(item for item in self._probes.items() if item[0] in used)
        return executable

    def _warn_of_eviction(self, path: _Path) -> None:
        if not self._has_warned:
            self._has_warned = True
            warn_user(
                f"sizes that depend on data have taken more than {MAX_EXECUTABLES} different "
                "values, and each new one is compiled; keep the sizes fixed, and use a mask"
                if len(path) > 1
                else f"this Program has been compiled for more than {MAX_EXECUTABLES} different "
                "shapes, so some will be compiled again; staticflow.compilations() tells why"
            )


def _used(cache: OrderedDict[_Key, _Item], key: _Key) -> _Item | None:
    if key in cache:
        cache.move_to_end(key)
    return cache.get(key)


def _added(cache: OrderedDict[_Key, _Item], key: _Key, item: _Item, limit: int) -> _Item:
    cache[key] = item
    if len(cache) > limit:
        cache.popitem(last=False)
    return item


def _shown(request: Request) -> str:
    return "the shapes " + ", ".join(f"'{x}' {list(y.shape)}" for x, y in request.feeds.items())


def _why_not(misses: Sequence[Unmet | None]) -> str:
    """Say why no earlier compilation serves. In `misses`, None stands for one that is in use."""
    if None in misses:
        return "; another thread is running an earlier compilation"
    nearest = max(filter(None, misses), key=lambda unmet: unmet.step, default=None)
    return f"; an earlier compilation assumed that {nearest}" if nearest else ""
