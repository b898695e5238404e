"""Pickles of arrays and plain data.

`pickle.Unpickler` is not safe even with `find_class` narrowed: it sizes its memo by a number in the
file, hashes tuples of any depth, and lets the file call NumPy's constructors with any arguments.
So the opcodes, as `pickletools` decodes them, are interpreted here.
"""

from __future__ import annotations

import math
import pickle
import pickletools
import re
from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any, BinaryIO, cast

import numpy as np

from staticflow._engine.formats.files import Reader
from staticflow._engine.graph import Array, DType, as_bits

SCALARS = (type(None), bool, int, float, str, bytes)

_STAMP_START = pickle.PROTO + b"\x02" + pickle.SHORT_BINSTRING
_STAMP = re.compile(re.escape(_STAMP_START) + rb"\x40([0-9a-f]{64})" + pickle.POP)
_LITERALS = re.compile(r"(SHORT_)?(BIN)?(INT|LONG|FLOAT|STRING|UNICODE|BYTES)[1248]?|BYTEARRAY8")
_NEW: dict[str, Callable[[], object]] = {
    "NONE": type(None),
    "NEWTRUE": lambda: True,
    "NEWFALSE": bool,
    "EMPTY_TUPLE": tuple,
    "EMPTY_LIST": list,
    "EMPTY_DICT": dict,
    "EMPTY_SET": set,
}


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: object) -> Any:
        """NumPy's own recipe names a private module, which differs between its versions."""
        if isinstance(value, np.ndarray):
            value = as_bits(value)
            return np.ndarray, ((0,),), (1, value.shape, value.dtype, False, value.tobytes())
        if isinstance(value, Mapping) and not isinstance(value, dict):  # It may read as it goes.
            return OrderedDict, (), None, None, iter(value.items())
        return NotImplemented


def dump(value: object, stream: BinaryIO, protocol: int, stamp: str = "") -> None:
    """Write a pickle that anyone can load. A `stamp` is a SHA-256 digest, which they skip."""
    if stamp:
        stream.write(_STAMP_START + bytes([len(stamp)]) + stamp.encode() + pickle.POP)
    pickler = _Pickler(stream, protocol)
    pickler.fast = True  # A memo would keep a copy of every array.
    pickler.dump(value)


def stamp_of(reader: Reader) -> str:
    found = _STAMP.match(reader.peek(80))
    return found[1].decode() if found else ""


def load(reader: Reader) -> object:
    """Return the pickled object. The caller must still check the type of each part of it."""
    machine = _Machine(reader.remaining)
    try:
        for opcode, argument, _ in pickletools.genops(cast(BinaryIO, reader)):
            machine.step(opcode.name, argument)
        (result,) = machine.stack
    except (LookupError, TypeError, OverflowError, Warning) as error:
        raise ValueError(f"the pickle is damaged ({error})") from error
    vars(machine).clear()  # Its memo holds its own methods, and that cycle would keep every array.
    return result


class _Machine:
    def __init__(self, size: int) -> None:
        self.stack: list[Any] = []
        self._outer_stacks: list[list[Any]] = []
        self._memo: dict[int, object] = {}
        self._budget = 3 * size
        """Bytes that may be copied. One string in the memo could otherwise fill many arrays."""

    def step(self, opcode: str, argument: Any) -> None:
        stack = self.stack
        match opcode:
            case "PROTO" if argument > pickle.HIGHEST_PROTOCOL:
                raise ValueError(f"its protocol, {argument}, is above {pickle.HIGHEST_PROTOCOL}")
            case "PROTO" | "FRAME" | "STOP" | "READONLY_BUFFER":
                pass
            case "MEMOIZE" | "PUT" | "BINPUT" | "LONG_BINPUT":
                self._memo[len(self._memo) if argument is None else argument] = stack[-1]
            case "GET" | "BINGET" | "LONG_BINGET":
                stack.append(self._memo[argument])
            case "MARK":
                self._outer_stacks.append(stack)
                self.stack = []
            case "POP":
                stack.pop()
            case "TUPLE":
                self.stack = self._outer_stacks.pop()
                self.stack.append(tuple(stack))
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                stack.append(tuple(self._popped(int(opcode[-1]))))
            case "APPEND" | "SETITEM":
                self._add(self._popped(1 if opcode == "APPEND" else 2))
            case "APPENDS" | "SETITEMS" | "ADDITEMS":
                self.stack = self._outer_stacks.pop()
                self._add(stack)
            case "GLOBAL":
                stack.append(self._find(*argument.split(" ", 1)))
            case "STACK_GLOBAL":
                stack.append(self._find(*self._popped(2)))
            case "REDUCE":
                function, arguments = self._popped(2)
                if not isinstance(arguments, tuple):
                    raise TypeError("arguments must be a tuple")
                stack.append(function(*arguments))
            case "BUILD":
                self._build(stack.pop(), stack[-1])
            case _ if opcode in _NEW:
                stack.append(_NEW[opcode]())
            case _ if _LITERALS.fullmatch(opcode):
                stack.append(argument)
            case _:
                raise ValueError(f"it holds more than arrays and plain data (opcode {opcode})")

    def _popped(self, count: int) -> list[Any]:
        return [self.stack.pop() for _ in range(count)][::-1]

    def _add(self, items: list[Any]) -> None:
        match self.stack[-1]:
            case list() as target:
                target.extend(items)
            case set() as target:
                target.update(map(checked_key, items))
            case dict() as target:
                target.update(zip(map(checked_key, items[::2]), items[1::2], strict=True))
            case _:
                raise TypeError("items are added to what is no container")

    def _find(self, module: object, name: object) -> Callable[..., object]:
        """Return a harmless function that stands for a global name."""
        if not isinstance(module, str) or not isinstance(name, str):
            raise TypeError("a global name must be a string")
        match module.replace("numpy._core", "numpy.core"), name:
            case ("numpy", "ndarray") | ("numpy.core.multiarray", "_reconstruct"):
                return lambda *_: np.empty(0)
            case "numpy", "dtype":
                return _dtype
            case "numpy.core.multiarray", "scalar":
                return lambda dtype, data: self._array(data, dtype, ())[()]
            case "numpy.core.numeric", "_frombuffer":
                return self._array
            case "collections", "OrderedDict":
                return lambda: OrderedDict()
            case "_codecs", "encode":
                return lambda text, _: self._bytes(text)
            case "builtins" | "__builtin__", "bytes":
                return lambda: b""
            case "builtins" | "__builtin__", "tuple":  # Paddle wraps its tensors in these.
                return _same_tuple
            case "builtins" | "__builtin__", "set":
                return self._set
        raise ValueError(f"it holds more than arrays and plain data: {module[:99]}.{name[:99]}")

    def _spend(self, count: int) -> None:
        self._budget -= count
        if self._budget < 0:
            raise ValueError("its contents are much larger than the file")

    def _set(self, items: object) -> set[object]:
        if not isinstance(items, list):
            raise TypeError("a set is made from something other than a list")
        self._spend(len(items))
        return set(map(checked_key, items))

    def _bytes(self, data: object) -> bytes:
        if not isinstance(data, str | bytes | bytearray):
            raise TypeError("an array's elements must be bytes")
        self._spend(len(data))
        return data.encode("latin-1") if isinstance(data, str) else bytes(data)

    def _array(self, data: object, dtype: Any, shape: Any, order: object = "C") -> Array:
        flat = np.frombuffer(self._elements(data, dtype, shape), dtype)
        return flat.reshape(shape, order="F" if order == "F" else "C")

    def _elements(self, data: object, dtype: object, shape: object) -> bytes:
        if not isinstance(dtype, np.dtype) or not isinstance(shape, tuple) or len(shape) > 32:
            raise TypeError("an array needs a dtype and a shape")
        if not all(isinstance(size, int) and 0 <= size < 2**63 for size in shape):
            raise TypeError("an array's sizes must be natural numbers")
        data = self._bytes(data)
        if len(data) != math.prod(shape) * dtype.itemsize:
            raise ValueError(f"{len(data)} bytes are no {dtype}{list(shape)}")
        return data

    def _build(self, state: object, target: Any) -> None:
        match target, state:
            case np.dtype(), (_, "<" | ">" | "|" | "=" as order, *_):
                cast(Any, target).__setstate__((3, order, None, None, None, -1, -1, 0))
            case np.ndarray(size=0, base=None), (_, shape, dtype, bool(is_fortran), data):
                checked = self._elements(data, dtype, shape)  # NumPy keeps these, with no copy.
                cast(Any, target).__setstate__((1, shape, dtype, is_fortran, checked))
            case _:
                raise ValueError("it holds more than arrays and plain data (an object's state)")


def _dtype(code: object, *_: object) -> DType:
    if not isinstance(code, str) or not re.fullmatch("b1|[iu][1248]|f[248]", code):
        raise ValueError("it holds more than arrays and plain data: an array of other than numbers")
    return np.dtype(code, False, True)  # A copy, because its byte order is yet to be set.


def _same_tuple(items: object) -> object:
    if not isinstance(items, tuple):
        raise TypeError("a tuple is made from something else")
    return items


def checked_key(key: object) -> object:
    """Hashing nested tuples can take for ever, or overflow the stack."""
    parts = key if isinstance(key, tuple) else (key,)
    if len(parts) > 32 or not all(isinstance(x, (*SCALARS, np.number, np.bool_)) for x in parts):
        raise ValueError("a key must be a number, a string or a short tuple of those")
    return key
