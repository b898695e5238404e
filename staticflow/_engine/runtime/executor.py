"""The Executor: feeds in, fetches out."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from staticflow._engine.graph import Array
from staticflow._engine.program import Program, Variable, default_main_program
from staticflow._engine.program.feeding import Feeding, feeding_of
from staticflow._engine.program.program import host_values_of, shared_state_of
from staticflow._engine.program.scope import (
    Scope,
    Tensor,
    global_scope,
    loose_tensor,
)
from staticflow._engine.runtime.build_strategy import (
    CompiledProgram,
    parallel_of,
    program_of,
    rewrites_of,
)
from staticflow._engine.runtime.data_parallel import DataParallel, shared_out
from staticflow._engine.runtime.feeds import names_of
from staticflow._engine.runtime.ipu_program import IpuProgram, compilation_of, own_scope
from staticflow._engine.runtime.own_strategy import loaded_batches
from staticflow._engine.runtime.places import CPUPlace, IPUPlace, as_place
from staticflow._engine.runtime.program_cache import cache_of
from staticflow._engine.runtime.sequence_feeds import computed_tables, restored, with_tables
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
        rewrites, parallel = _ALL_REWRITES, None
        if not isinstance(program, Program):
            program, rewrites, parallel = _unwrapped(program)
        if not (scope is None or isinstance(scope, Scope)):
            raise TypeError(f"the scope must be a Scope, not {type(scope).__name__}")
        names, feeding = names_of(fetch_list, program, "fetch"), feeding_of(program)
        how = names, scope, use_prune, rewrites
        if parallel:
            feeds = _feeds_of_places(feed, feeding, parallel.places)
            tensors = parallel.run(
                feeds, names, scope or global_scope(), lambda *given: _tensors(*given, *how)
            )
            return list(map(np.asarray, tensors)) if return_numpy else tensors
        if type(feed) is not dict and not isinstance(feed, Mapping):
            feed = _only_feed(feed)
        if feeding.loaders:
            feed = loaded_batches(program, functools.partial(_with_loaded, feed, feeding), feed)
        if not return_numpy:
            return _tensors(program, feed, *how)
        if feeding.tables:
            if isinstance(program, IpuProgram):  # Only the tables tell which rows fill a batch up.
                return list(map(np.asarray, _tensors(program, feed, *how)))
            feed = with_tables(program, feed, 1)
        return _arrays(program, feed, *how)

    def close(self) -> None:
        """Refuse further runs."""
        self._is_closed = True


def _arrays(
    program: Program,
    feed: Mapping[str, Any],
    names: tuple[str, ...],
    scope: Scope | None,
    prunes: bool,
    rewrites: Rewrites,
) -> list[Array]:
    for lend in shared_state_of(program).values():
        lend(scope or own_scope(program))
    for values in host_values_of(program):
        if values.sources:
            values.write(scope or own_scope(program))
    if not isinstance(program, IpuProgram):
        fetched = cache_of(program).run(
            program, feed, names, scope or global_scope(), prunes, rewrites
        )
    elif prunes:
        raise ValueError("a compiled program cannot be pruned; compile it with fewer fetches")
    else:
        fetched = compilation_of(program).run(feed, names, scope)
    arrays = [fetched[name] for name in names]
    if len(names) > 1 and len(set(names)) < len(names):
        arrays = [array.copy() for array in arrays]
    return arrays


def _tensors(
    program: Program, feed: Mapping[str, Any], names: tuple[str, ...], *how: Any
) -> list[Tensor]:
    """Do `_arrays`, with the lengths of the sequences that are fed and fetched."""
    if not (tables := feeding_of(program).tables):
        return list(map(loose_tensor, names, _arrays(program, feed, names, *how)))
    count = compilation_of(program).count if isinstance(program, IpuProgram) else 1
    feed, made = with_tables(program, feed, count), computed_tables(program, names)
    fetched = dict(zip(names + made, _arrays(program, feed, names + made, *how), strict=True))
    variables, known = program.global_block().vars, {**feed, **fetched}
    return [
        restored(name, fetched[name], known[tables[name]], variables[name].ndim - 1)
        if tables.get(name) in known
        else loose_tensor(name, fetched[name])
        for name in names
    ]


def _with_loaded(feed: Mapping[str, Any], feeding: Feeding) -> Mapping[str, Any]:
    """Add each loader's next batch to the feed, unless the feed has that loader's inputs."""
    for loader in feeding.loaders:
        feed = loader(feed)
    return feed


def _feeds_of_places(given: Any, feeding: Feeding, places: int) -> list[Mapping[str, Any]]:
    if not isinstance(given, Mapping):
        return [_only_feed([feed]) for feed in given]
    feeds = shared_out(given, places) if given else [given] * places
    return [_with_loaded(feed, feeding) for feed in feeds]


def _unwrapped(given: object) -> tuple[Program, Rewrites, DataParallel | None]:
    if not isinstance(given, CompiledProgram):
        hint = "; call its compile() first" if hasattr(given, "compile") else ""
        raise TypeError(f"run takes a Program, not {type(given).__name__}{hint}")
    return program_of(given), rewrites_of(given), parallel_of(given)


def _only_feed(given: object) -> Mapping[str, Any]:
    """Accept what a DataLoader yields: a list with the feed of each place."""
    match given:
        case [Mapping() as feed]:
            return feed
    raise TypeError(f"the feed must be a dict of arrays by name, not {type(given).__name__}")
