"""Devices. Each is a number of virtual IPUs, of which there are always enough."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import Any

from staticflow.popart._enums import DeviceConnectionType, DeviceType
from staticflow.popart._errors import popart_exception

_TILES = 1472
_ids = itertools.count()


class DeviceInfo:
    version = ipuVersion = "ipu2"
    numWorkerContexts = 6

    def __init__(self, type: DeviceType, numIpus: int, tilesPerIPU: int = 0) -> None:
        if numIpus < 1:
            raise popart_exception(f"a device needs at least one IPU, not {numIpus}")
        self.type, self.numIpus, self.tilesPerIPU = type, numIpus, tilesPerIPU or _TILES
        self.id, self.isAttached = next(_ids), type is not DeviceType.OfflineIpu
        self.tilesPerIpu, self.driverIds = self.tilesPerIPU, list(range(numIpus))
        self.connectionType = DeviceConnectionType["Always" if self.isAttached else "Never"]

    def attach(self) -> bool:
        self.isAttached = self.type is not DeviceType.OfflineIpu
        return self.isAttached

    tryAttachUntilTimeout = attach

    def detach(self) -> None:
        self.isAttached = False

    def __enter__(self) -> DeviceInfo:
        return self

    def __exit__(self, *details: object) -> None:
        self.detach()

    def __repr__(self) -> str:
        return f"<{self.type.name} device of {self.numIpus} virtual IPU(s)>"


def _described(type: DeviceType, options: Mapping[str, Any] | None) -> DeviceInfo:
    given = options or {}
    return DeviceInfo(type, int(given.get("numIPUs", 1)), int(given.get("tilesPerIPU", 0)))


class DeviceManager:
    """How a chip is chosen, synchronised and attached means nothing here, and is ignored."""

    def createCpuDevice(self) -> DeviceInfo:
        return DeviceInfo(DeviceType.Cpu, 1)

    def createIpuModelDevice(self, opts: Mapping[str, Any] | None = None) -> DeviceInfo:
        return _described(DeviceType.IpuModel, opts)

    def createSimDevice(self, opts: Mapping[str, Any] | None = None) -> DeviceInfo:
        return _described(DeviceType.Sim, opts)

    def createOfflineIPUDevice(self, opts: Mapping[str, Any] | None = None) -> DeviceInfo:
        """Return a device that compiles, and does not run."""
        return _described(DeviceType.OfflineIpu, opts)

    def acquireAvailableDevice(
        self,
        numIpus: int = 1,
        tilesPerIPU: int = 0,
        pattern: object = None,
        connectionType: int | None = None,
        selectionCriterion: object = None,
        *,
        tilesPerIpu: int = 0,
    ) -> DeviceInfo:
        device = DeviceInfo(DeviceType.Ipu, numIpus, tilesPerIPU or tilesPerIpu)
        device.connectionType = DeviceConnectionType(connectionType or 0)
        return device

    tryAcquireAvailableDevice = acquireAvailableDevice

    def acquireDeviceById(
        self, id: int, pattern: object = None, connectionType: object = None
    ) -> DeviceInfo:
        device = DeviceInfo(DeviceType.Ipu, 1)
        device.id = id
        return device

    tryAcquireDeviceById = acquireDeviceById

    def enumerateDevices(
        self, pattern: object = None, numIpus: int = 1, *more: object, **named: object
    ) -> list[DeviceInfo]:
        return [DeviceInfo(DeviceType.Ipu, numIpus)]

    def setOnDemandAttachTimeout(self, attachTimeout: int) -> None:
        """Do nothing: no device is ever busy."""
