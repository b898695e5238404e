"""Runs a Program that brings its own strategy, with the feeds and fetches of a plain run."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from staticflow._engine.backends.environment import current_backend
from staticflow._engine.graph import UNKNOWN, Array, Shape, kind_of
from staticflow._engine.program import Program, Variable
from staticflow._engine.program.feeding import Feed
from staticflow._engine.program.program import own_options_of
from staticflow._engine.program.scope import Scope
from staticflow._engine.runtime.compilation import Compilation
from staticflow._engine.runtime.compiled_program import compile_for_ipus
from staticflow._engine.runtime.ipu_program import compilation_of
from staticflow._engine.strategy.ipu_strategy import IpuStrategy
from staticflow._launcher import get_world_size


def loaded_batches(program: Program, load: Callable[[], Feed], given: Feed) -> Feed:
    """Return a run's feed, for which a loader gives one batch for each micro-batch."""
    count: Any = own_options_of(program).get("accumulation_factor", 1)
    feeds = [load() for _ in range(count)]
    if count == 1:
        return feeds[0]
    return {x: np.concatenate([feed[x] for feed in feeds]) for x in feeds[0] if x not in given} | {
        **given
    }


class OwnStrategy:
    def __init__(self, options: Mapping[str, object]) -> None:
        self._strategy = IpuStrategy()
        self._strategy.set_options(options)
        self._count: int = self._strategy.get_option("accumulation_factor")
        self._compilations: dict[object, Compilation] = {}

    def run(
        self, program: Program, feed: Mapping[str, Array], fetches: Sequence[str], scope: Scope
    ) -> dict[str, Array]:
        variables = program.global_block().vars
        shapes = {name: self._micro_batch(variables[name], x.shape) for name, x in feed.items()}
        key = tuple(shapes.items()), tuple(fetches), (backend := current_backend())
        if key not in self._compilations:
            # The compilation's own scope is a blank, so that it keeps none of the user's alive.
            given = program, Scope(), self._strategy, list(feed), fetches, shapes, backend
            compiled = compile_for_ipus(*given, allows_open=True, heeds_chips=False)
            self._compilations[key] = compilation_of(compiled)
        fetched = self._compilations[key].run(feed, fetches, scope)
        if self._count == 1:
            return fetched
        rows = {len(x) // self._count for x in feed.values()}
        return {name: _joined(variables[name], fetched[name], rows) for name in fetches}

    def _micro_batch(self, input: Variable, fed: Shape) -> Shape:
        """Return the shape of an input's micro-batch. Sizes stay open unless there are ranks."""
        wanted = self._strategy.get_option("micro_batch_size")
        rows, rest = divmod(fed[0] if fed else 1, self._count)
        if rest or wanted not in (1, rows):
            raise ValueError(
                f"input '{input.name}' was fed shape {list(fed)}, but a run takes {self._count} "
                f"micro-batches (accumulate_steps) of {wanted if wanted > 1 else 'as many'} rows"
            )
        if get_world_size() > 1:
            return (rows, *fed[1:]) if fed else ()
        return tuple(UNKNOWN if size == -1 else size for size in input.shape)


def _joined(variable: Variable, parts: Array, rows: set[int]) -> Array:
    """Make one result of the micro-batches': their rows, or else their mean, or else the last."""
    owner = variable.block.vars.get(variable.name.removesuffix("@GRAD"), variable)
    if not owner.persistable and variable.ndim and variable.shape[0] in (-1, *rows):
        return np.concatenate(list(parts))
    is_averaged = kind_of(parts.dtype) == "f" and not variable.persistable
    return np.asarray(parts.mean(0, "float64") if is_averaged else parts[-1], parts.dtype)
