"""Keeps a Program's executables, for each list of fetches and each set of feed shapes."""

from __future__ import annotations

import weakref
from collections import OrderedDict
from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from staticflow._engine.backends.environment import Engine
from staticflow._engine.compiler.driver import make_plan
from staticflow._engine.compiler.tracing.selection import inputs_of, pruned
from staticflow._engine.graph import Array
from staticflow._engine.program import Operator, Program, Role
from staticflow._engine.program.operator import role_of, with_nested
from staticflow._engine.program.program import version_of
from staticflow._engine.program.random_stream import GLOBAL_STREAM
from staticflow._engine.program.scope import Scope, StateLock
from staticflow._engine.program.transaction import warn_user
from staticflow._engine.runtime.executable import Executable
from staticflow._engine.runtime.feeds import Inputs
from staticflow._engine.runtime.variants import Variants
from staticflow._engine.strategy.settings import Settings

MAX_SHAPES = 32


class _Request(NamedTuple):
    inputs: Inputs
    by_shapes: OrderedDict[Hashable, Executable]
    variants: Variants
    """Used instead if sizes depend on data."""


class ProgramCache:
    """It never refers to its Program, so that both can be freed together."""

    def __init__(self, version: int) -> None:
        self.version = version
        self._requests: dict[Hashable, _Request] = {}
        self._has_evicted = False

    def run(
        self,
        program: Program,
        feed: Mapping[str, Any],
        fetches: tuple[str, ...],
        scope: Scope,
        prunes: bool,
    ) -> dict[str, Array]:
        engine = Engine.current()
        request = self._requests.get((fetches, prunes, engine))
        if request is None:
            needed = inputs_of(program.global_block(), _ops(program, fetches, prunes), fetches)
            request = _Request(Inputs(program, needed), OrderedDict(), Variants())
            self._requests[fetches, prunes, engine] = request
        arrays = request.inputs.arrays(feed)
        shapes = tuple([array.shape for array in arrays])
        with StateLock.lock:
            executable = request.by_shapes.get(shapes)
            if executable is None:
                build = partial(_compile, program, request.inputs, arrays, fetches, prunes, engine)
                executable = request.variants.find(build, arrays, scope, GLOBAL_STREAM)
                if executable not in request.variants:
                    request.by_shapes[shapes] = executable
                    self._trim(request)
            else:
                request.by_shapes.move_to_end(shapes)
            fetched = executable.run(arrays, scope, GLOBAL_STREAM)
        return {
            slot.name: array.reshape(slot.type.shape)
            for slot, array in zip(executable.fetches, fetched, strict=True)
        }

    def _trim(self, request: _Request) -> None:
        if len(request.by_shapes) > MAX_SHAPES:
            request.by_shapes.popitem(last=False)
            if not self._has_evicted:
                self._has_evicted = True
                warn_user(
                    f"this Program has been fed more than {MAX_SHAPES} different shapes, so some "
                    "will be compiled again; pad the inputs to a few sizes"
                )


def _ops(program: Program, fetches: tuple[str, ...], prunes: bool) -> list[Operator]:
    ops = program.global_block().ops
    return pruned(ops, fetches) if prunes else ops


def _compile(
    program: Program,
    inputs: Inputs,
    arrays: list[Array],
    fetches: tuple[str, ...],
    prunes: bool,
    engine: Engine,
    answers: Sequence[Array],
) -> Executable:
    ops, types = _ops(program, fetches, prunes), inputs.fitted(arrays)
    empty = [name for name, type in types.items() if not type.size]
    if empty and any(role_of(x) is Role.OPTIMIZE for op in ops for x in with_nested(op)):
        raise ValueError(f"input '{empty[0]}' is empty, and there is no training on an empty batch")
    distinct = list(dict.fromkeys(fetches))
    plan = make_plan(program.global_block(), ops, types, distinct, Settings(), answers)
    return Executable(plan, list(types), engine)


_caches: weakref.WeakKeyDictionary[Program, ProgramCache] = weakref.WeakKeyDictionary()


def cache_of(program: Program) -> ProgramCache:
    cache = _caches.get(program)
    if cache is None or cache.version != version_of(program):
        cache = _caches[program] = ProgramCache(version_of(program))
    return cache
