"""How replicas share an input or a weight. A model keeps that among its metadata."""

from __future__ import annotations

from dataclasses import dataclass

import onnx

from staticflow.popart._enums import (
    CommGroupType,
    ExchangeStrategy,
    ReplicatedStreamMode,
    TileSet,
    VariableRetrievalMode,
)
from staticflow.popart._errors import popart_exception

_STREAM_MODE, _GROUPING = "__replicated_stream_mode/", "__variable_settings/"


@dataclass
class CommGroup:
    type: CommGroupType = CommGroupType.All
    replicaGroupSize: int = 0


class InputSettings:
    """Takes a ReplicatedStreamMode, or the two hints for a chip."""

    def __init__(
        self,
        tileSet: TileSet | ReplicatedStreamMode = TileSet.Compute,
        exchangeStrategy: ExchangeStrategy = ExchangeStrategy.JustInTime,
        replicatedStreamMode: ReplicatedStreamMode = ReplicatedStreamMode.Replicate,
    ) -> None:
        if isinstance(tileSet, ReplicatedStreamMode):
            replicatedStreamMode, tileSet = tileSet, TileSet.Compute
        self._tiles, self._exchange = TileSet(tileSet), ExchangeStrategy(exchangeStrategy)
        self._mode = ReplicatedStreamMode(replicatedStreamMode)

    def tileSet(self) -> TileSet:
        return self._tiles

    def exchangeStrategy(self) -> ExchangeStrategy:
        return self._exchange

    def replicatedStreamMode(self) -> ReplicatedStreamMode:
        return self._mode

    def _note(self, model: onnx.ModelProto, id: str) -> None:
        if self._mode is ReplicatedStreamMode.Broadcast:
            model.metadata_props.add(key=_STREAM_MODE + id, value=str(int(self._mode)))


class VariableSettings:
    """Takes a CommGroup, a VariableRetrievalMode, or both."""

    def __init__(
        self,
        sharedVariableDomain: CommGroup | VariableRetrievalMode | None = None,
        retrievalMode: VariableRetrievalMode = VariableRetrievalMode.OnePerGroup,
    ) -> None:
        if isinstance(sharedVariableDomain, VariableRetrievalMode):
            retrievalMode, sharedVariableDomain = sharedVariableDomain, None
        self._group, self._mode = sharedVariableDomain or CommGroup(), retrievalMode

    def getSharedVariableDomain(self) -> CommGroup:
        return self._group

    def getRetrievalMode(self) -> VariableRetrievalMode:
        return self._mode

    def _note(self, model: onnx.ModelProto, id: str) -> None:
        """Note the only number of replicas at which the weight has one value, if not at all."""
        kind = self._group.type
        is_apart = kind == CommGroupType.Ungrouped or self._mode == self._mode.AllReplicas
        if is_apart or kind != CommGroupType.All:
            size = 1 if is_apart else self._group.replicaGroupSize
            model.metadata_props.add(key=_GROUPING + id, value=str(size))


def _noted(model: onnx.ModelProto, prefix: str) -> dict[str, int]:
    entries = [x for x in model.metadata_props if x.key.startswith(prefix)]
    return {x.key.removeprefix(prefix): int(x.value) for x in entries}


def broadcast_inputs(model: onnx.ModelProto) -> set[str]:
    return {id for id, mode in _noted(model, _STREAM_MODE).items() if mode}


def require_shared_weights(model: onnx.ModelProto, replicas: int) -> None:
    for id, size in _noted(model, _GROUPING).items():
        if replicas not in (1, size):
            raise popart_exception(
                f"the VariableSettings of '{id}' give it several values over {replicas} replicas, "
                "which share one copy of each weight here; use CommGroupType.All and OnePerGroup"
            )
