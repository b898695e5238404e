"""Files of state: pickles and safetensors, and Paddle's conventions for what is in them."""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from staticflow._engine.formats import pickles, records
from staticflow._engine.formats.files import Reader
from staticflow._engine.graph import Array, TensorType, kind_of
from staticflow._engine.program import Scope, Variable
from staticflow._engine.program.scope import Tensor, store_of

NAME_TABLE = "StructuredToParameterName@@"
"""The entry of a Layer's state that gives each parameter's name in a Program."""

_PIECES_TABLE = "UnpackBigParamInfor@@"
SAFETENSORS_DTYPES = {
    "BOOL": "?",
    **{f"{kind}{8 * size}": f"{kind.lower()}{size}" for kind in "IU" for size in (1, 2, 4, 8)},
    **{f"F{8 * size}": f"f{size}" for size in (2, 4, 8)},
}


class Content(enum.Enum):
    PICKLE = "a pickle"
    SAFETENSORS = "a safetensors file"
    RECORDS = "Paddle's binary tensors"
    PROGRAM = "a Program"
    JSON = "JSON"
    ONNX = "an ONNX model, which staticflow.onnx.load reads"
    OTHER = "something else"


def content_of(reader: Reader) -> Content:
    head = reader.peek(64)
    if head[4:9] == b"\0\0\0\0{":
        return Content.SAFETENSORS
    if head.removeprefix(b"\xef\xbb\xbf").lstrip().startswith((b'{"', b"{\n", b"{\r", b"{ ")):
        return Content.JSON
    starts = {b"\x80": Content.PICKLE, records.MAGIC: Content.RECORDS, b"\n": Content.PROGRAM}
    starts[b"\x08"] = Content.ONNX  # The tag of its first field, the version.
    return next((kind for start, kind in starts.items() if head.startswith(start)), Content.OTHER)


def map_tensors(value: object, convert: Callable[[Any], object]) -> Any:
    """Rebuild nested plain data with `convert` of each array. Raise TypeError at anything else."""
    done: dict[int, object] = {}  # What is shared stays shared, or a small file could be huge.

    def visit(x: Any) -> object:
        if id(x) not in done:
            done[id(x)] = rebuild(x)
        return done[id(x)]

    def rebuild(x: Any) -> object:
        match x:
            case np.ndarray() | Tensor() | Variable():
                return convert(x)
            case dict():
                return {pickles.checked_key(key): visit(item) for key, item in x.items()}
            case list():
                return list(map(visit, x))
            case tuple((str(), np.ndarray() as array)):  # How Paddle writes a named tensor.
                return visit(array)
            case tuple():
                return tuple(map(visit, x))
            case set():
                return set(map(pickles.checked_key, x))
        if type(x) in pickles.SCALARS or (isinstance(x, np.generic) and x.dtype.kind in "biuf"):
            return x
        raise TypeError(f"a {type(x).__name__} is neither an array nor plain data")

    try:
        return visit(value)
    except RecursionError:
        raise TypeError("the data contains itself, or is nested too deeply") from None
    finally:
        done.clear()  # The two functions are a cycle, which would keep every array alive.


def as_arrays(value: object, scope: Scope) -> Any:
    """Return `value` with an array for each tensor, and for each variable of `scope`."""

    def array_of(x: Array | Tensor | Variable) -> Array:
        if isinstance(x, Variable) and not hasattr(x, "__array__"):
            x = scope_arrays([x.name], scope)[x.name]
        array = np.asarray(x)
        if kind_of(array.dtype) not in "biuf" or array.dtype.itemsize > 8:
            raise TypeError(f"an array must hold real numbers, not dtype {array.dtype}")
        return array

    return map_tensors(value, array_of)


def scope_arrays(names: list[str], scope: Scope) -> dict[str, Array]:
    """Return the live arrays, which only the holder of the state lock may read."""
    arrays = {name: array for name in names if (array := store_of(scope).array(name)) is not None}
    if missing := [name for name in names if name not in arrays]:
        raise RuntimeError(
            f"'{missing[0]}' has no value in the scope; run the startup program first"
        )
    return arrays


def to_safetensors(state: object) -> bytes:
    if not isinstance(state, dict) or not all(
        isinstance(name, str) and isinstance(x, np.ndarray) for name, x in state.items()
    ):
        raise TypeError("safetensors holds a flat dict of tensors by name; use another suffix")
    if "__metadata__" in state:
        raise ValueError("safetensors reserves the name '__metadata__'; rename that tensor")
    return safetensors.numpy.save({name: np.asarray(x, order="C") for name, x in state.items()})


def read_state(reader: Reader) -> Any:
    """Return what a pickle or a safetensors file holds, with a new array for each tensor."""
    content = content_of(reader)
    if content is Content.SAFETENSORS:
        return _from_safetensors(reader.read())
    if content is not Content.PICKLE:
        raise ValueError(f"a pickle or safetensors is expected, but it holds {content.value}")
    try:
        state = map_tensors(pickles.load(reader), _in_native_order)
    except TypeError as error:
        raise ValueError(f"it holds more than arrays and plain data: {error}") from error
    return _rejoined(state) if isinstance(state, dict) and _PIECES_TABLE in state else state


def read_arrays(reader: Reader) -> dict[str, Array]:
    """Return the arrays of a state dict. Those of a Layer go by their names in the Program."""
    state = read_state(reader)
    if not isinstance(state, dict):
        raise ValueError(f"a dict of arrays is expected, but it holds a {type(state).__name__}")
    table = state.get(NAME_TABLE)
    names = table if isinstance(table, dict) else {}
    named = [(names.get(key, key), x) for key, x in state.items() if isinstance(x, np.ndarray)]
    return {name: array for name, array in named if isinstance(name, str)}


def _in_native_order(array: Array) -> Array:
    return np.require(array, array.dtype.newbyteorder("="), ("C", "W"))


def _from_safetensors(data: bytes) -> dict[str, Array]:
    try:
        entries = dict(safetensors.deserialize(data))  # type: ignore[no-untyped-call]
    except safetensors.SafetensorError as error:
        raise ValueError(f"the safetensors file is damaged ({error})") from error
    arrays = {}
    for name, entry in sorted(entries.items()):
        is_short = entry["dtype"] == "BF16"  # The upper half of a float32, so widening is exact.
        code = SAFETENSORS_DTYPES.get("U16" if is_short else entry["dtype"])
        if code is None:
            raise ValueError(f"'{name}' has the dtype {entry['dtype']}, which NumPy lacks")
        array = records.array_from(entry["data"], TensorType(entry["shape"], np.dtype(code)))
        arrays[name] = np.array(array.astype("u4") << 16).view("f4") if is_short else array
    return arrays


def _rejoined(state: dict[Any, Any]) -> dict[Any, Any]:
    """With protocols 2 and 3, Paddle cuts arrays of over 1 GiB into pieces."""
    try:
        for name, entry in state.pop(_PIECES_TABLE).items():
            pieces = [state.pop(pickles.checked_key(piece)) for piece in entry["slices"]]
            if len(set(map(id, pieces))) < len(pieces) or {type(x) for x in pieces} != {np.ndarray}:
                raise TypeError("its pieces are not distinct arrays")
            state[name] = np.concatenate(pieces).reshape(entry["OriginShape"])
    except (AttributeError, LookupError, TypeError) as error:
        raise ValueError(f"a large array cannot be put together ({error})") from error
    return state
