"""Execution strategies, which give each block a stage and an IPU."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from staticflow.poptorch._blocks import Tag, block_name
from staticflow.poptorch._enums import AutoStage, Liveness
from staticflow.poptorch._errors import Error, instance, whole


class Stage:
    """The blocks of these names, as one step of a pipeline."""

    def __init__(self, *block_ids: str | int) -> None:
        self.blocks = [block_name(name) for name in block_ids]
        self._ipu: int | None = None

    def ipu(self, ipu: int) -> Stage:
        """Put the stage on this IPU, whatever its blocks say."""
        self._ipu = whole("an IPU's number", ipu, at_least=0)
        return self


def _as_stage(given: object) -> Stage:
    if isinstance(given, list | tuple):
        return Stage(*given)
    return Stage(given) if isinstance(given, str) else instance("a stage", given, Stage)


class Shard(NamedTuple):
    stage: int
    ipu: int


class PipelinedExecution:
    """Overlaps the stages. Takes an `AutoStage`, or each as a `Stage`, a name or a list."""

    def __init__(self, *args: AutoStage | Stage | str | Sequence[str]) -> None:
        self._automatic: AutoStage | None = None
        self._stages: list[Stage] = []
        match args or (AutoStage.SameAsIpu,):
            case (AutoStage() as automatic,):
                self._automatic = automatic
            case _:
                self._stages = [_as_stage(x) for x in args]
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


class Phase:
    """Stages that a chip would hold at the same time. Each is a `Stage` or a block's name."""

    def __init__(self, *args: Stage | str) -> None:
        self.stages = [_as_stage(x) for x in args]

    def stage(self, idx: int) -> Stage:
        """Return the stage at this position."""
        return self.stages[idx]

    def ipus(self, *ipus: int) -> Phase:
        """Give each stage an IPU, or all the same one."""
        if len(ipus) not in (1, len(self.stages)):
            raise ValueError(f"a phase of {len(self.stages)} stages cannot take {len(ipus)} IPUs")
        for stage, ipu in zip(self.stages, itertools.cycle(ipus)):
            stage.ipu(ipu)
        return self


class _PhasedExecution(ShardedExecution):
    """Phases swap weights between a chip and the host's memory, where they are here anyway."""

    def __init__(self, *phases: Phase | Stage | str | Sequence[Stage | str]) -> None:
        listed = [[x] if isinstance(x, Stage | str) else x for x in phases]
        self._phases = [x if isinstance(x, Phase) else Phase(*x) for x in listed]
        super().__init__(*[stage for phase in self._phases for stage in phase.stages])

    def phase(self, phase: int) -> Phase:
        """Return the phase at this position."""
        return self._phases[phase]

    def useSeparateBackwardPhase(self, use: bool = True) -> _PhasedExecution:
        """A hardware hint."""
        return self

    def setTensorsLiveness(self, liveness: Liveness) -> _PhasedExecution:
        """A hardware hint."""
        return self


class SerialPhasedExecution(_PhasedExecution):
    """Runs as a ShardedExecution of its phases' stages."""


class ParallelPhasedExecution(_PhasedExecution):
    """Runs as a ShardedExecution of its phases' stages."""
