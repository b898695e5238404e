"""Execution strategies, which give each block a stage and an IPU."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple, NoReturn

from staticflow.poptorch._blocks import Tag
from staticflow.poptorch._enums import AutoStage
from staticflow.poptorch._errors import Error, instance, whole


class Stage:
    """The blocks of these names, as one step of a pipeline."""

    def __init__(self, *block_ids: str) -> None:
        self.blocks = [instance("a block's name", name, str) for name in block_ids]
        self._ipu: int | None = None

    def ipu(self, ipu: int) -> Stage:
        """Put the stage on this IPU, whatever its blocks say."""
        self._ipu = whole("an IPU's number", ipu, at_least=0)
        return self


class Shard(NamedTuple):
    stage: int
    ipu: int


class PipelinedExecution:
    """Overlaps the stages. Takes an `AutoStage`, or the stages in order as names or `Stage`s."""

    def __init__(self, *args: AutoStage | Stage | str) -> None:
        self._automatic: AutoStage | None = None
        self._stages: list[Stage] = []
        match args or (AutoStage.SameAsIpu,):
            case (AutoStage() as automatic,):
                self._automatic = automatic
            case _:
                listed = [Stage(x) if isinstance(x, str) else x for x in args]
                self._stages = [instance("a stage", x, Stage) for x in listed]
        names = [name for stage in self._stages for name in stage.blocks]
        if repeated := sorted({name for name in names if names.count(name) > 1}):
            raise ValueError(f"a block belongs to one stage, but {repeated} are in several")

    def stage(self, block_id: str) -> Stage:
        """Return the stage that holds this block."""
        for stage in self._stages:
            if block_id in stage.blocks:
                return stage
        if self._automatic is None:
            listed = [stage.blocks for stage in self._stages]
            raise Error(f"block {block_id!r} is in none of the strategy's stages, {listed}")
        self._stages.append(Stage(block_id))
        return self._stages[-1]

    def _shards(self, tags: Sequence[Tag | None]) -> dict[Tag | None, Shard]:
        """Place the blocks, which come in the order they were met. None precedes them all."""
        numbers, names = itertools.count(), dict[Tag | None, str | None]()
        for tag in tags:
            names[tag] = tag and (str(next(numbers)) if tag.name is None else tag.name)
        order = list(dict.fromkeys(names.values()))
        shards: dict[Tag | None, Shard] = {}
        ipus: dict[int, int] = {}
        for tag, name in names.items():
            if tag is not None and name is not None:
                stage = self.stage(name)
                rank = self._stages.index(stage) if self._automatic is None else order.index(name)
                choices = stage._ipu, tag.ipu, ipus.get(rank), rank
                ipu = ipus[rank] = next(x for x in choices if x is not None)
                shards[tag] = Shard(ipu if self._automatic is AutoStage.SameAsIpu else rank, ipu)
        shards[None] = Shard(0, ipus.get(0, 0) if self._automatic is None else 0)
        return shards


class ShardedExecution(PipelinedExecution):
    """Runs the stages one after another, on any number of micro-batches."""


def _no_phases(*args: object) -> NoReturn:
    raise NotImplementedError(
        "phased execution swaps weights between a chip and the host's memory, where a virtual "
        "IPU's weights are already; use ShardedExecution or PipelinedExecution"
    )


Phase = SerialPhasedExecution = ParallelPhasedExecution = _no_phases
