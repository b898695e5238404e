"""What Paddle 2.6 expects of each op. tools/generate/paddle_signatures.py asks Paddle for it."""

from __future__ import annotations

import functools
import json
from collections.abc import Mapping
from importlib import resources
from typing import Any, NamedTuple

from staticflow._engine.formats.program_pb2 import Attr

_PYTHON_TYPES: dict[str, tuple[type, ...]] = {
    "STRING": (str,),
    **dict.fromkeys(["BOOL", "INT", "LONG", "BLOCK"], (int,)),
    **dict.fromkeys(["FLOAT", "FLOAT64", "SCALAR"], (int, float)),
}


class Signature(NamedTuple):
    inputs: list[str]
    outputs: list[str]
    dtypes: list[str]
    """Those that it has a CPU kernel for. Control flow has none."""
    attrs: Mapping[str, str]
    """The name of each attribute's `Attr.Type`."""
    defaults: Mapping[str, Any]
    from_tensors: frozenset[str]
    """The attributes that may name variables."""

    @property
    def attr_types(self) -> dict[str, Attr.Type]:
        return {name: getattr(Attr, type) for name, type in self.attrs.items()}

    def admits(self, name: str, value: object) -> bool:
        """Whether the value is of the attribute's kind."""
        type = self.attrs[name]
        if type in _PYTHON_TYPES:
            return isinstance(value, _PYTHON_TYPES[type])
        kinds = _PYTHON_TYPES[type.removesuffix("S")]
        return isinstance(value, list) and all(isinstance(item, kinds) for item in value)


@functools.cache
def recorded() -> dict[str, Any]:
    table: dict[str, Any] = json.loads(
        resources.files(__package__).joinpath("signatures.json").read_bytes()
    )
    return table


@functools.lru_cache(maxsize=1024)
def signature_of(op_type: str) -> Signature | None:
    """Return None for an op that Paddle lacks."""
    if not recorded().get(op_type):
        return None
    inputs, outputs, dtypes, attrs = recorded()[op_type]
    return Signature(
        inputs.split(),
        outputs.split(),
        dtypes.split(),
        {name: entry[0].rstrip("*") for name, entry in attrs.items()},
        {name: entry[1] for name, entry in attrs.items() if entry[1:]},
        frozenset(name for name, entry in attrs.items() if entry[0].endswith("*")),
    )
