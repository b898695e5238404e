"""Gives each forward op a stage, and each stage an IPU."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from staticflow._engine.program import Operator, Role
from staticflow._engine.program.operator import desc_of, role_of, with_nested
from staticflow._engine.strategy.limits import MAX_STAGES, past_the_limit
from staticflow._engine.strategy.settings import Settings


class PlacementError(ValueError):
    """The shard annotations ask for something that cannot run."""


class Placement(NamedTuple):
    stages: dict[Operator, int]
    """Ops that are not listed are on stage 0."""
    ipus: tuple[int, ...]
    """The IPU of each stage, within a replica."""
    liberties: tuple[str, ...] = ()
    """What was accepted although a chip would refuse it."""


class _Spot(NamedTuple):
    rank: int
    """The pipeline stage; without pipelining, how often the data has gone back to a lower IPU."""
    ipu: int


def _named(op: Operator) -> str:
    return f"{op.type} ({desc_of(op).source})"


def place(all_ops: Sequence[Operator], settings: Settings) -> Placement:
    ops = [op for op in all_ops if role_of(op) is Role.FORWARD]
    if not settings.sharded or not ops:
        return Placement({}, (0,))
    given = (
        _spread_evenly(ops, settings) if settings.evenly_sharded else _annotations(ops, settings)
    )
    spots = _complete(ops, given, settings.pipelined)

    runs = [list(run) for _, run in itertools.groupby(sorted(set(spots.values())), lambda s: s.ipu)]
    if len(runs) > MAX_STAGES:
        raise PlacementError(past_the_limit("the count of stages", len(runs), MAX_STAGES))
    stage_of = {spot: stage for stage, run in enumerate(runs) for spot in run}
    liberties = []
    if bare := [op for op in ops if op not in given and op.type != "assign_value"]:
        liberties.append(
            f"{len(bare)} op(s) have no IPU index, first {_named(bare[0])}, "
            "and were placed beside their neighbours"
        )
    stages = {op: stage_of[spot] for op, spot in spots.items()}
    return Placement(stages, tuple(run[0].ipu for run in runs), tuple(liberties))


def _spread_evenly(ops: Sequence[Operator], settings: Settings) -> dict[Operator, _Spot]:
    count = settings.ipus_per_replica
    if len(ops) < count:
        raise PlacementError(
            f"need_avg_shard cannot spread {len(ops)} op(s) over {count} IPUs; lower num_ipus"
        )
    indices = (min(i // (len(ops) // count), count - 1) for i in range(len(ops)))
    return {op: _Spot(index, index) for op, index in zip(ops, indices, strict=True)}


def _label(op: Operator, name: str) -> int:
    """Return the shard label of `op` or of the ops inside it, or -1 if there is none."""
    labelled = {
        desc_of(x).attrs[name]: x for x in with_nested(op) if desc_of(x).attrs.get(name, -1) >= 0
    }
    if len(labelled) > 1:
        found = " and ".join(f"{_named(x)} has {name} {label}" for label, x in labelled.items())
        raise PlacementError(
            f"{_named(op)} must run on one stage as a whole, but {found}; "
            "put one ipu_shard_guard around it"
        )
    return int(next(iter(labelled), -1))


def _annotations(ops: Sequence[Operator], settings: Settings) -> dict[Operator, _Spot]:
    indices = {op: index for op in ops if (index := _label(op, "ipu_index")) >= 0}
    for op, index in indices.items():
        if index >= settings.ipus_per_replica:
            raise PlacementError(
                f"{_named(op)} is on IPU index {index}, but num_ipus="
                f"{settings.ipus_per_replica * settings.replicas} gives each of "
                f"{settings.replicas} replica(s) only {settings.ipus_per_replica}; "
                "raise num_ipus or lower the index"
            )
    stages = {op: stage for op in indices if (stage := _label(op, "ipu_stage")) >= 0}
    if not stages or not settings.pipelined:
        return {op: _Spot(index, index) for op, index in indices.items()}

    first_on: dict[int, Operator] = {}
    for op, index in indices.items():
        if op not in stages:
            raise PlacementError(
                f"{_named(op)} has an IPU index but no stage, while {_named(next(iter(stages)))} "
                "has one; give a stage to every ipu_shard_guard, or to none"
            )
        first = first_on.setdefault(stages[op], op)
        if indices[first] != index:
            raise PlacementError(
                f"stage {stages[op]} is on two IPUs: {_named(first)} on {indices[first]} and "
                f"{_named(op)} on {index}; give each IPU a stage of its own"
            )
    for before, after in itertools.pairwise(sorted(first_on)):
        if after > before + 1:
            raise PlacementError(
                f"{_named(first_on[after])} is on stage {after}, but no op is on stage "
                f"{after - 1}; number the stages without gaps"
            )
    return {op: _Spot(stages[op], index) for op, index in indices.items()}


def _complete(
    ops: Sequence[Operator], given: dict[Operator, _Spot], pipelined: bool
) -> dict[Operator, _Spot]:
    """Put an op without an index with its latest input, or else with its earliest reader."""
    spots: dict[Operator, _Spot] = {}
    readers: dict[Operator, list[Operator]] = {op: [] for op in ops}
    producers: dict[str, Operator] = {}
    for op in ops:
        sources = [producers[name] for name in op.input_arg_names if name in producers]
        for source in sources:
            readers[source].append(op)
        producers.update(dict.fromkeys(op.output_arg_names, op))
        latest = max((x for x in sources if x in spots), key=spots.__getitem__, default=None)
        if op not in given:
            if latest:
                spots[op] = spots[latest]
        elif not pipelined:
            before, ipu = spots[latest] if latest else _Spot(0, 0), given[op].ipu
            spots[op] = _Spot(before.rank + (ipu < before.ipu), ipu)
        elif latest and spots[latest] > given[op]:
            raise PlacementError(
                f"{_named(op)} on stage {given[op].rank} reads the result of {_named(latest)} on "
                f"stage {spots[latest].rank}, and a pipeline cannot run backwards; "
                f"put {op.type} on stage {spots[latest].rank} or a later one"
            )
        else:
            spots[op] = given[op]
    first = min(spots.values(), default=_Spot(0, 0))
    for op in reversed(ops):
        if op not in spots:
            spots[op] = min((spots[reader] for reader in readers[op]), default=first)
    return spots
