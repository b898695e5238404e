"""`CompiledProgram.with_data_parallel` over several places, which become replicas."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from staticflow._engine.backends.environment import current_backend
from staticflow._engine.graph import UNKNOWN
from staticflow._engine.program import Program, Role
from staticflow._engine.program.feeding import Feed, feeding_of
from staticflow._engine.program.operator import role_of
from staticflow._engine.program.program import own_options_of, version_of
from staticflow._engine.program.scope import Scope, Tensor
from staticflow._engine.program.transaction import warn_user
from staticflow._engine.runtime.compiled_program import compile_for_ipus
from staticflow._engine.runtime.sequence_feeds import lengths_of, with_lengths
from staticflow._engine.strategy.ipu_strategy import IpuStrategy

Run = Callable[[Program, Feed], list[Tensor]]


class DataParallel:
    """Runs a Program on a feed for each place, and joins the places' fetches along their rows."""

    def __init__(self, program: Program, places: int, options: Mapping[str, object]) -> None:
        self._program, self.places, self._options = program, places, options
        self._replicated: dict[object, Program] = {}

    def run(
        self, feeds: Sequence[Feed], fetches: Sequence[str], scope: Scope, run: Run
    ) -> list[Tensor]:
        program = self._program
        if all(role_of(op) is not Role.OPTIMIZE for op in program.global_block().ops):
            parts = zip(*[run(program, feed) for feed in feeds], strict=True)
            return [_joined(*pair) for pair in zip(fetches, parts, strict=True)]
        variables = program.global_block().vars
        inputs = [name for name in feeds[0] if name in variables and variables[name].is_data]
        whole = {**feeds[0], **{x: _joined(x, [feed[x] for feed in feeds]) for x in inputs}}
        if own_options_of(program):  # Those may span ranks, which must not be passed over.
            return run(program, whole)
        sizes = {tuple(_samples(name, feed[name]) for name in inputs) for feed in feeds}
        if len(feeds) != self.places or len(sizes) > 1:
            warn_user(
                f"{self.places} places cannot share this batch evenly, so it is run in one piece, "
                "and each fetch has one result; drop short batches to avoid that"
            )
            return run(program, whole)
        key = version_of(program), tuple(inputs), tuple(fetches), scope
        if key not in self._replicated:
            self._replicated[key] = self._compiled(inputs, fetches, scope)
        results = run(self._replicated[key], whole)
        return [
            x if x.lod() else _joined(name, list(np.asarray(x)))
            for name, x in zip(fetches, results, strict=True)
        ]

    def _compiled(self, feeds: Sequence[str], fetches: Sequence[str], scope: Scope) -> Program:
        strategy, variables = IpuStrategy(), self._program.global_block().vars
        strategy.set_options({"num_ipus": self.places})
        replicas = {"enable_replicated_graphs": True, "replicated_graph_count": self.places}
        strategy.set_options({**replicas, **self._options})
        tables = feeding_of(self._program).tables
        shapes = {
            name: tuple(UNKNOWN if size == -1 else size for size in variables[name].shape)
            for name in [*feeds, *[tables[x] for x in feeds if x in tables]]
        }
        given = self._program, scope, strategy, feeds, fetches, shapes
        return compile_for_ipus(*given, current_backend(), allows_open=True)


def shared_out(feed: Feed, places: int) -> list[Feed]:
    """Cut each input into equal shares, of which the last may be short, or missing."""
    shares: list[dict[str, Any]] = [{} for _ in range(places)]
    for name, given in feed.items():
        count, lengths, rows = _samples(name, given), lengths_of(name, given), np.asarray(given)
        step = max(-(-count // places), 1)
        offsets = np.cumsum([0, *lengths]) if lengths else np.arange(count + 1)
        for share, start in zip(shares, range(0, count, step), strict=False):
            stop = min(start + step, count)
            piece = np.atleast_1d(rows)[offsets[start] : offsets[stop]]
            share[name] = with_lengths(name, piece, lengths and lengths[start:stop])
        if count == 1:  # One value for all, such as a rate.
            shares = [share | {name: given} for share in shares]
    largest = max((_samples(*pair) for pair in feed.items()), default=places)
    return [*shares[: -(-largest // max(-(-largest // places), 1))]] or [feed]


def _samples(name: str, given: Any) -> int:
    lengths = lengths_of(name, given)
    shape = given.shape() if isinstance(given, Tensor) else np.shape(given)
    return len(lengths) if lengths else int(shape[0]) if shape else 1


def _joined(name: str, pieces: Sequence[Any]) -> Tensor:
    lengths = [n for piece in pieces for n in lengths_of(name, piece) or ()]
    return with_lengths(name, np.concatenate(list(map(np.atleast_1d, pieces))), lengths or None)
