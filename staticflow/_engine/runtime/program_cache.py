"""Runs a Program as it is written, and keeps its executables for each list of fetches."""

from __future__ import annotations

import weakref
from collections.abc import Mapping
from functools import partial
from typing import Any

from staticflow._engine.backends.environment import current_backend
from staticflow._engine.compiler.request import Request
from staticflow._engine.compiler.tracing.selection import inputs_of, pruned
from staticflow._engine.graph import Array
from staticflow._engine.program import Operator, Program
from staticflow._engine.program.program import own_options_of, version_of
from staticflow._engine.program.random_stream import GLOBAL_STREAM
from staticflow._engine.program.scope import Scope, lock_of
from staticflow._engine.runtime.executables import Executables
from staticflow._engine.runtime.feeds import Inputs, refuse_training_on_nothing, with_inputs
from staticflow._engine.runtime.own_strategy import OwnStrategy
from staticflow._engine.strategy.numerics import Numerics, Rewrites
from staticflow._engine.strategy.settings import Settings


class ProgramCache:
    """One Program's executables. It never refers to the Program, so both can be freed together."""

    def __init__(self, version: int, options: Mapping[str, object]) -> None:
        self.version = version
        self.sizes_vary = False
        """Set it to leave the inputs' sizes open from the first run on."""
        self._own_strategy = OwnStrategy(options) if options else None
        self._entries: dict[tuple[object, ...], tuple[Inputs, Executables]] = {}

    def run(
        self,
        program: Program,
        feed: Mapping[str, Any],
        fetches: tuple[str, ...],
        scope: Scope,
        prunes: bool,
        rewrites: Rewrites,
    ) -> dict[str, Array]:
        if (fed := with_inputs(program, feed)) is not program:
            return cache_of(fed).run(fed, feed, fetches, scope, prunes, rewrites)
        backend = current_backend()
        key = fetches, prunes, rewrites, backend
        if not (entry := self._entries.get(key)):
            needed = inputs_of(program.global_block(), _ops(program, fetches, prunes), fetches)
            executables = Executables(backend, sizes_vary=self.sizes_vary)
            entry = self._entries[key] = Inputs(program, needed), executables
        inputs, executables = entry
        arrays = inputs.arrays(feed, scope)
        if self._own_strategy:
            if prunes:
                raise ValueError("a Program that trains under a fleet strategy cannot be pruned")
            named = dict(zip(inputs.types, arrays, strict=True))
            return self._own_strategy.run(program, named, fetches, scope)
        if executable := executables.known(arrays):
            fetched = executable.run(arrays, scope, GLOBAL_STREAM)
        else:
            request = partial(_request, program, inputs, arrays, fetches, prunes, rewrites)
            with lock_of(scope):  # The run must see the state that its probes saw.
                executable = executables.find(request, arrays, scope, GLOBAL_STREAM)
                fetched = executable.run(arrays, scope, GLOBAL_STREAM)
        return {
            slot.name: array.reshape(slot.type.shape)
            for slot, array in zip(executable.fetches, fetched, strict=True)
        }


def _ops(program: Program, fetches: tuple[str, ...], prunes: bool) -> list[Operator]:
    ops = program.global_block().ops
    return pruned(ops, fetches) if prunes else ops


def _request(
    program: Program,
    inputs: Inputs,
    arrays: list[Array],
    fetches: tuple[str, ...],
    prunes: bool,
    rewrites: Rewrites,
) -> Request:
    ops, types = _ops(program, fetches, prunes), inputs.fitted(arrays)
    refuse_training_on_nothing(types, ops)
    settings = Settings(numerics=Numerics(rewrites=rewrites))
    return Request(program.global_block(), ops, types, list(dict.fromkeys(fetches)), settings)


_caches: weakref.WeakKeyDictionary[Program, ProgramCache] = weakref.WeakKeyDictionary()


def cache_of(program: Program) -> ProgramCache:
    cache = _caches.get(program)
    if cache is None or cache.version != version_of(program):
        cache = _caches[program] = ProgramCache(version_of(program), own_options_of(program))
    return cache
