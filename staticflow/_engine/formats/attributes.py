"""An op's attributes, between plain Python values and `Attr` messages."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from staticflow._engine.formats.program_pb2 import Attr

_FIELDS = {
    Attr.BOOL: "bool_value",
    Attr.INT: "int_value",
    Attr.LONG: "long_value",
    Attr.FLOAT: "float_value",
    Attr.FLOAT64: "float64_value",
    Attr.STRING: "string_value",
    Attr.BLOCK: "block_index",
    Attr.BLOCKS: "block_indices",
    Attr.BOOLS: "bools",
    Attr.INTS: "ints",
    Attr.LONGS: "longs",
    Attr.FLOATS: "floats",
    Attr.FLOAT64S: "float64s",
    Attr.STRINGS: "strings",
    Attr.VAR: "var_name",
    Attr.VARS: "var_names",
}
_SCALAR_FIELDS = {
    Attr.Scalar.BOOL: "bool_value",
    Attr.Scalar.LONG: "long_value",
    Attr.Scalar.FLOAT64: "float64_value",
}
_UNROUNDED_FIELDS = {Attr.FLOAT: "float64_value", Attr.FLOATS: "float64s"}


@dataclass(frozen=True)
class FromTensors:
    """In Paddle's files, an attribute that a variable gives, or one variable for each entry."""

    names: str | list[str]


class _Types(NamedTuple):
    one: Attr.Type
    many: Attr.Type


def encode(name: str, value: Any, type: Attr.Type | None = None) -> Attr:
    """Return the message for a value. Its type defaults to the narrowest that Paddle has."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, FromTensors):
        value, type = value.names, Attr.VAR if isinstance(value.names, str) else Attr.VARS
    elif type is None:
        is_list = isinstance(value, list | tuple)
        types = _types_of(name, value if is_list else [value])
        type = types.many if is_list else types.one
    fields = {_FIELDS[type]: value}
    if type in _UNROUNDED_FIELDS:
        rounded = fields[_FIELDS[type]] = _to_float32(value)
        if not np.array_equal(rounded, value, equal_nan=True):
            fields[_UNROUNDED_FIELDS[type]] = value
    return Attr(name=name, type=type, **fields)


def decode(attr: Attr) -> Any:
    """Return the value that `encode` was given, with lists for its tuples and arrays."""
    if attr.type in (Attr.SCALAR, Attr.SCALARS):
        if any(x.type == Attr.Scalar.COMPLEX128 for x in [*attr.scalars, attr.scalar]):
            raise NotImplementedError(f"the attribute {attr.name!r} is a complex number")
        numbers = [getattr(x, _SCALAR_FIELDS[x.type]) for x in [*attr.scalars, attr.scalar]]
        return numbers[-1] if attr.type == Attr.SCALAR else numbers[:-1]
    value = _read(attr, _FIELDS[attr.type])
    if value is None:
        raise ValueError(f"the attribute {attr.name!r} has no value")
    if attr.type in _UNROUNDED_FIELDS:
        unrounded = _read(attr, _UNROUNDED_FIELDS[attr.type])
        # A tool that knows only Paddle's field may have changed that one since.
        if unrounded and np.array_equal(_to_float32(unrounded), value, equal_nan=True):
            return unrounded
    return FromTensors(value) if attr.type in (Attr.VAR, Attr.VARS) else value


def _types_of(name: str, items: Any) -> _Types:
    if items and all(isinstance(item, bool | np.bool_) for item in items):
        return _Types(Attr.BOOL, Attr.BOOLS)
    if all(isinstance(item, int | np.integer) for item in items):
        if all(-(2**31) <= item < 2**31 for item in items):
            return _Types(Attr.INT, Attr.INTS)
        if all(-(2**63) <= item < 2**63 for item in items):
            return _Types(Attr.LONG, Attr.LONGS)
    elif all(isinstance(item, int | float | np.number) for item in items):
        return _Types(Attr.FLOAT, Attr.FLOATS)
    elif all(isinstance(item, str) for item in items):
        return _Types(Attr.STRING, Attr.STRINGS)
    raise ValueError(
        f"the attribute {name!r} cannot be saved: it must hold bools, 64-bit ints, floats or "
        f"strings, not {items!r}"
    )


def _read(attr: Any, field: str) -> Any:
    value = getattr(attr, field)
    if isinstance(value, int | float | str):
        return value if attr.HasField(field) else None
    return list(value)


def _to_float32(value: Any) -> Any:
    with np.errstate(over="ignore"):
        return np.asarray(value, np.float32).tolist()
