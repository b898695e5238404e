"""What the module says about itself: its version, and the ops that it has."""

from __future__ import annotations

from typing import NamedTuple

import onnx

from staticflow._version import VERSION as OWN_VERSION
from staticflow.frontends.onnx.registry import GRAPHCORE, RULES

VERSION = "3.4.0"


class OperatorIdentifier(NamedTuple):
    domain: str
    type: str
    version: int


def versionString() -> str:
    return f"{VERSION} ({packageHash()})"


def versionNumber() -> tuple[int, ...]:
    return tuple(map(int, VERSION.split(".")))


def packageHash() -> str:
    return f"staticflow {OWN_VERSION}"


def _standard_ops() -> dict[OperatorIdentifier, bool]:
    """Each version of each op, and whether it is supported."""
    return {
        OperatorIdentifier("ai.onnx", x.name, x.since_version): ("", x.name) in RULES
        or x.has_function
        or x.has_context_dependent_function
        for x in onnx.defs.get_all_schemas_with_history()
        if not x.domain
    }


def getSupportedOperations(includeInternal: bool = False) -> list[OperatorIdentifier]:
    """No op is internal here."""
    own = [OperatorIdentifier(domain, name, 1) for domain, name in RULES if domain == GRAPHCORE]
    return sorted([*own, *(op for op, is_supported in _standard_ops().items() if is_supported)])


def getUnsupportedOperations(opsetVersion: int) -> list[OperatorIdentifier]:
    supported = _standard_ops()
    latest = {op.type: op for op in sorted(supported) if op.version <= opsetVersion}
    return [op for op in latest.values() if not supported[op]]
