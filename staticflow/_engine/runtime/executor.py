"""The Executor: feeds in, fetches out."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from staticflow._engine.program import Program, Variable, default_main_program
from staticflow._engine.program.program import host_values_of
from staticflow._engine.program.scope import (
    Scope,
    global_scope,
    loose_tensor,
)
from staticflow._engine.runtime.build_strategy import CompiledProgram, program_of, rewrites_of
from staticflow._engine.runtime.feeds import names_of
from staticflow._engine.runtime.ipu_program import IpuProgram, compilation_of, own_scope
from staticflow._engine.runtime.places import CPUPlace, IPUPlace, as_place
from staticflow._engine.runtime.program_cache import cache_of
from staticflow._engine.strategy.numerics import Rewrites

_ALL_REWRITES = Rewrites()


class Executor:
    """Runs Programs. Threads may share one; runs in one Scope take turns."""

    def __init__(self, place: CPUPlace | IPUPlace | str | None = None) -> None:
        self.place = as_place(place)
        self._is_closed = False

    def run(
        self,
        program: Program | CompiledProgram | None = None,
        feed: Mapping[str, Any] | list[dict[str, Any]] | None = None,
        fetch_list: Sequence[Variable | str] | Variable | str | None = None,
        feed_var_name: str = "feed",
        fetch_var_name: str = "fetch",
        scope: Scope | None = None,
        return_numpy: bool = True,
        use_program_cache: bool = False,
        use_prune: bool = False,
    ) -> list[Any]:
        """Run every op of `program`, and return a new array for each entry of `fetch_list`.

        With `use_prune`, only the ops that the fetches need are run, and the training of a fetched
        loss. `feed_var_name`, `fetch_var_name` and `use_program_cache` steer Paddle's internals and
        never a result; here no such variables exist, and compiled code is always kept.
        """
        if self._is_closed:
            raise RuntimeError("this Executor is closed; make a new one")
        program = default_main_program() if program is None else program
        feed = {} if feed is None else feed
        rewrites = _ALL_REWRITES
        if not isinstance(program, Program):
            program, rewrites = _unwrapped(program)
        if type(feed) is not dict and not isinstance(feed, Mapping):
            feed = _only_feed(feed)
        if not (scope is None or isinstance(scope, Scope)):
            raise TypeError(f"the scope must be a Scope, not {type(scope).__name__}")
        names = names_of(fetch_list, program, "fetch")
        for values in host_values_of(program):
            if values.sources:
                values.write(scope or own_scope(program))

        if not isinstance(program, IpuProgram):
            fetched = cache_of(program).run(
                program, feed, names, scope or global_scope(), use_prune, rewrites
            )
        elif use_prune:
            raise ValueError("a compiled program cannot be pruned; compile it with fewer fetches")
        else:
            fetched = compilation_of(program).run(feed, names, scope)
        arrays = [fetched[name] for name in names]
        if len(names) > 1 and len(set(names)) < len(names):
            arrays = [array.copy() for array in arrays]
        return arrays if return_numpy else list(map(loose_tensor, names, arrays))

    def close(self) -> None:
        """Refuse further runs."""
        self._is_closed = True


def _unwrapped(given: object) -> tuple[Program, Rewrites]:
    if not isinstance(given, CompiledProgram):
        hint = "; call its compile() first" if hasattr(given, "compile") else ""
        raise TypeError(f"run takes a Program, not {type(given).__name__}{hint}")
    return program_of(given), rewrites_of(given)


def _only_feed(given: object) -> Mapping[str, Any]:
    """Accept what a DataLoader yields: a list with the feed of each place."""
    match given:
        case [Mapping() as feed]:
            return feed
    raise TypeError(f"the feed must be a dict of arrays by name, not {type(given).__name__}")
