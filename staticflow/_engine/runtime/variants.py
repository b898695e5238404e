"""Finds the executable for a run whose sizes depend on its data."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence

from staticflow._engine.graph import Array
from staticflow._engine.program.random_stream import RandomStream
from staticflow._engine.program.scope import Scope
from staticflow._engine.program.transaction import warn_user
from staticflow._engine.runtime.executable import Executable

MAX_VARIANTS = 32

_Path = tuple[Hashable, ...]
"""The shapes of the feeds, and then the answer of each probe."""


class Variants:
    """A tree of executables. Each probe computes one value, which chooses the next executable."""

    def __init__(self) -> None:
        self._probes: dict[_Path, Executable] = {}
        self._leaves: OrderedDict[_Path, Executable] = OrderedDict()
        self._has_evicted = False

    def __contains__(self, executable: Executable) -> bool:
        return executable in self._leaves.values()

    def find(
        self,
        compile: Callable[[Sequence[Array]], Executable],
        feeds: Sequence[Array],
        scope: Scope,
        stream: RandomStream,
    ) -> Executable:
        """Probes write no state and take no random keys, so the run itself sees what they saw."""
        path: _Path = (tuple(array.shape for array in feeds),)
        answers: list[Array] = []
        while True:
            executable = self._probes.get(path) or self._leaves.get(path) or compile(answers)
            if not executable.plan.is_probe:
                break
            self._probes[path] = executable
            (answer,) = executable.run(feeds, scope, stream.copy())
            answers.append(answer.reshape(executable.fetches[0].type.shape))
            path += (answer.tobytes(),)
        if answers:
            self._leaves[path] = executable
            self._leaves.move_to_end(path)
        if len(self._leaves) > MAX_VARIANTS:
            self._evict()
        return executable

    def _evict(self) -> None:
        self._leaves.popitem(last=False)
        used = {path[:length] for path in self._leaves for length in range(len(path))}
        self._probes = {path: probe for path, probe in self._probes.items() if path in used}
        if not self._has_evicted:
            self._has_evicted = True
            warn_user(
                f"sizes that depend on data have taken more than {MAX_VARIANTS} different values, "
                "and each new one is compiled; keep the sizes fixed, and use a mask"
            )
