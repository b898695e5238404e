"""Structured, vector-aware LLVM IR as text.

`llvmlite.ir` would need the same wrappers for NumPy dtypes, operators and loops, and its object
tree only adds to the compile time.
"""

from __future__ import annotations

import functools
import itertools
import math
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, Union

import numpy as np

from staticflow._engine.graph import BOOL, INT32, INT64, DType, is_half
from staticflow._engine.llvm.target import Target

Scalar = Union["Reg", float]
Index = Union["Reg", int]
ADDRESS: DType = np.dtype("V8")


def _element_type(dtype: DType) -> str:
    if is_half(dtype):
        return "i16"
    if dtype.kind == "f":
        return {4: "float", 8: "double"}[dtype.itemsize]
    return {"b": "i1", "V": "ptr"}.get(dtype.kind) or f"i{dtype.itemsize * 8}"


@functools.cache
def _type(dtype: DType, lanes: int) -> str:
    return _element_type(dtype) if lanes == 1 else f"<{lanes} x {_element_type(dtype)}>"


class Reg:
    """An SSA value of one or more lanes. Operators widen scalars and numbers to match."""

    __array_ufunc__ = None

    def __init__(self, function: Function, name: str, dtype: DType, lanes: int = 1) -> None:
        self.function, self.name, self.dtype, self.lanes = function, name, dtype, lanes
        self.type = _type(dtype, lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    @property
    def is_number(self) -> bool:
        """Whether it is a scalar float constant, and no NaN."""
        return self.name.startswith("0x") and not math.isnan(
            *struct.unpack(">d", bytes.fromhex(self.name[2:]))
        )

    def _emit(self, text: str, dtype: DType | None = None, lanes: int = 0) -> Reg:
        return self.function.assign(text, dtype or self.dtype, lanes or self.lanes)

    def binary(self, other: Scalar, floats: str, signed: str, unsigned: str = "") -> Reg:
        a, b = self.function.matched(self, other)
        opcode = {"f": floats, "i": signed}.get(a.dtype.kind, unsigned or signed)
        return a._emit(f"{opcode} {a}, {b.name}", BOOL if "cmp" in opcode else None)

    def __add__(self, other: Scalar) -> Reg:
        if isinstance(other, int) and other == 0 and self.dtype.kind != "f":
            return self
        return self.binary(other, "fadd", "add")

    def __mul__(self, other: Scalar) -> Reg:
        return self if isinstance(other, int) and other == 1 else self.binary(other, "fmul", "mul")

    __radd__, __rmul__ = __add__, __mul__

    def __sub__(self, other: Scalar) -> Reg:
        return self.binary(other, "fsub", "sub")

    def __rsub__(self, other: float) -> Reg:
        return self.function.constant(other, self.dtype) - self

    def __neg__(self) -> Reg:
        return self._emit(f"fneg {self}") if self.dtype.kind == "f" else 0 - self

    def __truediv__(self, other: Scalar) -> Reg:
        return self.binary(other, "fdiv", "sdiv", "udiv")

    def __floordiv__(self, other: Index) -> Reg:
        """Divide an index, which is never negative."""
        return self if isinstance(other, int) and other == 1 else self.binary(other, "", "udiv")

    def __mod__(self, other: Index) -> Reg:
        return self.binary(other, "", "urem")

    def __and__(self, other: Scalar) -> Reg:
        return self.binary(other, "", "and")

    def __or__(self, other: Scalar) -> Reg:
        return self.binary(other, "", "or")

    def __xor__(self, other: Scalar) -> Reg:
        return self.binary(other, "", "xor")

    def __invert__(self) -> Reg:
        return self ^ True

    def __lshift__(self, bits: int) -> Reg:
        return self.binary(bits, "", "shl")

    def __rshift__(self, bits: int) -> Reg:
        return self.binary(bits, "", "ashr", "lshr")

    def __lt__(self, other: Scalar) -> Reg:
        return self.binary(other, "fcmp olt", "icmp slt", "icmp ult")

    def __le__(self, other: Scalar) -> Reg:
        return self.binary(other, "fcmp ole", "icmp sle", "icmp ule")

    def __gt__(self, other: Scalar) -> Reg:
        return self.binary(other, "fcmp ogt", "icmp sgt", "icmp ugt")

    def __ge__(self, other: Scalar) -> Reg:
        return self.binary(other, "fcmp oge", "icmp sge", "icmp uge")

    def equals(self, other: Scalar) -> Reg:
        return self.binary(other, "fcmp oeq", "icmp eq")

    def differs(self, other: Scalar) -> Reg:
        return self.binary(other, "fcmp une", "icmp ne")

    def select(self, if_true: Scalar, if_false: Scalar) -> Reg:
        a, b = self.function.matched(if_true, if_false, lanes=self.lanes)
        return a._emit(f"select {self}, {a}, {b}")

    def at_most(self, limit: Scalar) -> Reg:
        """NaN stays, unless it is the limit."""
        return (self > limit).select(limit, self)

    def at_least(self, limit: Scalar) -> Reg:
        return (self < limit).select(limit, self)

    def intrinsic(self, name: str, *others: Scalar, result: DType | None = None) -> Reg:
        """Call an LLVM intrinsic that works lane by lane."""
        operands = self.function.matched(self, *others)
        lanes = operands[0].lanes
        overloads = [_mangled(dtype, lanes) for dtype in (result, self.dtype) if dtype is not None]
        name = ".".join(["llvm", name, *overloads])
        return self.function.call(name, operands, result or self.dtype, lanes)

    def fma(self, factor: Scalar, addend: Scalar) -> Reg:
        return self.intrinsic("fmuladd", factor, addend)

    def cast(self, dtype: DType) -> Reg:
        source = self.dtype
        if dtype == source:
            return self
        if dtype == BOOL:
            return self.differs(0)
        if source.kind == "f" and dtype.kind != "f" and dtype.itemsize < 4:
            # LLVM would saturate lane by lane.
            inside = self.equals(self).select(self, 0)
            inside = inside.at_least(np.iinfo(dtype).min).at_most(np.iinfo(dtype).max)
            return self._emit(f"fptosi {inside} to {_type(INT32, self.lanes)}", INT32).cast(dtype)
        if source.kind == "f" and dtype.kind != "f":
            return self.intrinsic(f"fpto{'s' if dtype.kind == 'i' else 'u'}i.sat", result=dtype)
        if source.kind == "f":
            opcode = "fpext" if dtype.itemsize > source.itemsize else "fptrunc"
        elif dtype.kind == "f":
            opcode = "sitofp" if source.kind == "i" else "uitofp"
        elif dtype.itemsize > source.itemsize or source == BOOL:
            opcode = "sext" if source.kind == "i" else "zext"
        else:
            opcode = "trunc" if dtype.itemsize < source.itemsize else "bitcast"
        return self._emit(f"{opcode} {self} to {_type(dtype, self.lanes)}", dtype)

    def reinterpret(self, dtype: DType) -> Reg:
        opcode = (
            "inttoptr" if dtype == ADDRESS else "ptrtoint" if self.dtype == ADDRESS else "bitcast"
        )
        lanes = self.lanes * self.dtype.itemsize // dtype.itemsize
        return self._emit(f"{opcode} {self} to {_type(dtype, lanes)}", dtype, lanes)

    def splat(self, lanes: int) -> Reg:
        if self.lanes == lanes:
            return self
        assert self.lanes == 1
        if not self.name.startswith("%"):
            return Reg(self.function, f"splat ({self})", self.dtype, lanes)
        return self.function.vector([self], lanes).shuffle([0] * lanes)

    def lane(self, i: int) -> Reg:
        return self if self.lanes == 1 else self._emit(f"extractelement {self}, i32 {i}", lanes=1)

    def shuffle(self, lanes: Sequence[int], other: Reg | None = None) -> Reg:
        """Pick lanes from this vector followed by `other`."""
        if len(lanes) == 1 or self.lanes == 1:
            picked = [
                (other if i >= self.lanes and other else self).lane(i % self.lanes) for i in lanes
            ]
            return self.function.vector(picked)
        picks = f"<i32 {', i32 '.join(map(str, lanes))}>" if any(lanes) else "zeroinitializer"
        mask = f"<{len(lanes)} x i32> {picks}"
        second = other or f"{self.type} poison"
        return self._emit(f"shufflevector {self}, {second}, {mask}", lanes=len(lanes))

    def padded(self, lanes: int, filler: float) -> Reg:
        if self.lanes == lanes:
            return self
        fill = self.function.constant(filler, self.dtype).splat(self.lanes)
        return self.shuffle([min(i, self.lanes) for i in range(lanes)], fill)

    def any(self) -> Reg:
        if self.lanes == 1:
            return self
        return self.function.call(f"llvm.vector.reduce.or.v{self.lanes}i1", [self], BOOL)

    def pointer_to(self, dtype: DType) -> Pointer:
        return Pointer(self if self.dtype == ADDRESS else self.reinterpret(ADDRESS), dtype)


class Extent(Reg):
    """An integer that a function is given, or that follows from such alone.

    It stands where an emitter otherwise has an int. It is computed once, as the function begins.
    """

    def binary(self, other: Scalar, floats: str, signed: str, unsigned: str = "") -> Reg:
        if not isinstance(other, int | Extent):
            return super().binary(other, floats, signed, unsigned)
        a, b = self.function.matched(self, other)
        return self.function.extent(f"{signed} {a}, {b.name}", BOOL if "cmp" in signed else a.dtype)

    def select(self, if_true: Scalar, if_false: Scalar) -> Reg:
        if not (isinstance(if_true, int | Extent) and isinstance(if_false, int | Extent)):
            return super().select(if_true, if_false)
        a, b = self.function.matched(if_true, if_false)
        return self.function.extent(f"select {self}, {a}, {b}", a.dtype)

    def _after(self, number: object, operation: Callable[[Reg, Reg], Reg]) -> Any:
        if not isinstance(number, int):
            return NotImplemented
        return operation(Extent(self.function, str(number), self.dtype), self)

    def __rsub__(self, other: object) -> Any:
        return self._after(other, Reg.__sub__)

    def __rfloordiv__(self, other: object) -> Any:
        return self._after(other, Reg.__floordiv__)

    def __rmod__(self, other: object) -> Any:
        return self._after(other, Reg.__mod__)

    def __bool__(self) -> bool:
        if self.dtype == BOOL:
            raise TypeError("a kernel's code cannot depend on the value of an open size")
        return True


@functools.cache
def _mangled(dtype: DType, lanes: int) -> str:
    element = f"{'f' if dtype.kind == 'f' else 'i'}{dtype.itemsize * 8}"
    return element if lanes == 1 else f"v{lanes}{element}"


class Pointer(NamedTuple):
    """The address of an element. A bool takes a byte in memory."""

    address: Reg
    dtype: DType

    @property
    def _stored(self) -> DType:
        return np.dtype("uint8") if self.dtype == BOOL else self.dtype

    def at(self, offset: Index) -> Pointer:
        if isinstance(offset, int) and offset == 0:
            return self
        f = self.address.function
        text = f"getelementptr {_type(self._stored, 1)}, {self.address}, {f.index(offset)}"
        return Pointer(f.assign(text, ADDRESS), self.dtype)

    def to(self, dtype: DType) -> Pointer:
        return Pointer(self.address, dtype)

    def load(self, lanes: int = 1, stride: int = 1) -> Reg:
        f, dtype = self.address.function, self._stored
        if lanes > 1 and stride != 1:
            return f.vector([self.at(i * stride).load() for i in range(lanes)])
        text = f"load {_type(dtype, lanes)}, {self.address}, align {dtype.itemsize}"
        return f.assign(text, dtype, lanes).cast(self.dtype)

    def store(self, value: Scalar, stride: int = 1) -> None:
        f = self.address.function
        value = value if isinstance(value, Reg) else f.constant(value, self.dtype)
        if value.lanes > 1 and stride != 1:
            for i in range(value.lanes):
                self.at(i * stride).store(value.lane(i))
        else:
            f.emit(f"store {value.cast(self._stored)}, {self.address}, align {self.dtype.itemsize}")

    def prefetch(self, for_writing: bool = False) -> None:
        f = self.address.function
        hints = [f.constant(n, INT32) for n in (for_writing, 3, 1)]
        f.perform("llvm.prefetch.p0", self.address, *hints)


class Variable:
    """A mutable local. LLVM's SROA pass turns it into registers."""

    def __init__(self, initial: Reg) -> None:
        self._like = initial
        self._slot = initial.function.stack(initial.type)
        self.set(initial)

    def get(self) -> Reg:
        return self._like._emit(f"load {self._like.type}, {self._slot}")

    def set(self, value: Scalar) -> None:
        f = self._like.function
        f.emit(f"store {f.matched(value, self._like)[0]}, {self._slot}")


class Module:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.functions: list[Function] = []
        self.declarations: dict[str, str] = {}

    def function(self, name: str, *parameters: DType) -> Function:
        """Begin a function. All of them return an int64, which is 0 unless they say otherwise."""
        self.functions.append(Function(self, name, parameters))
        return self.functions[-1]

    def __str__(self) -> str:
        defined = {function.name for function in self.functions}
        declared = [text for name, text in self.declarations.items() if name not in defined]
        return "\n".join([*declared, *map(str, self.functions)])


class Function:
    def __init__(self, module: Module, name: str, parameters: Sequence[DType]) -> None:
        self.module, self.name = module, name
        self.parameters = [Reg(self, f"%p{i}", dtype) for i, dtype in enumerate(parameters)]
        self._slots: list[str] = []
        self._extents: dict[str, Extent] = {}
        self._lines: list[str] = []
        self._numbers = itertools.count()

    def __str__(self) -> str:
        # Without a width, LLVM splits 512-bit vectors on some processors that have them.
        attributes = 'nounwind "min-legal-vector-width"="512" "prefer-vector-width"="512"'
        header = f"define i64 @{self.name}({', '.join(map(str, self.parameters))}) {attributes} {{"
        return "\n".join([header, *self._slots, *self._lines, "ret i64 0", "}"])

    def emit(self, text: str) -> None:
        self._lines.append(text)

    type = staticmethod(_type)

    def assign(self, text: str, dtype: DType, lanes: int = 1) -> Reg:
        name = f"%v{next(self._numbers)}"
        self._lines.append(f"{name} = {text}")
        return Reg(self, name, dtype, lanes)

    def extent(self, text: str, dtype: DType = INT64) -> Extent:
        if text not in self._extents:
            name = f"%v{next(self._numbers)}"
            self._slots.append(f"{name} = {text}")
            self._extents[text] = Extent(self, name, dtype)
        return self._extents[text]

    @contextmanager
    def prologue(self) -> Iterator[None]:
        """Put what is emitted inside before all else but the extents."""
        body, self._lines = self._lines, []
        yield
        self._lines += body

    def stack(self, type: str) -> Reg:
        name = f"%v{next(self._numbers)}"
        self._slots.append(f"{name} = alloca {type}")
        return Reg(self, name, ADDRESS)

    def constant(self, number: float, dtype: DType) -> Reg:
        if dtype.kind in "iu":
            text = str(int(number))
        elif is_half(dtype):
            text = str(np.array(number, dtype).view(np.int16))
        elif dtype.kind == "f":
            text = "0x" + struct.pack(">d", dtype.type(number)).hex()
        else:
            text = str(bool(number)).lower() if dtype == BOOL else str(int(number))
        return Reg(self, text, dtype)

    def constants(self, numbers: Sequence[float], dtype: DType) -> Reg:
        elements = [self.constant(number, dtype) for number in numbers]
        if len(elements) == 1:
            return elements[0]
        return Reg(self, f"<{', '.join(map(str, elements))}>", dtype, len(elements))

    def index(self, value: Index) -> Reg:
        return value if isinstance(value, Reg) else self.constant(value, INT64)

    def matched(self, *values: Scalar, lanes: int = 1) -> list[Reg]:
        """Give numbers the dtype of the registers, or int64, and all the most lanes of any."""
        registers = [x for x in values if isinstance(x, Reg)]
        dtype = registers[0].dtype if registers else INT64
        lanes = max([lanes, *[x.lanes for x in registers]])
        return [(x if isinstance(x, Reg) else self.constant(x, dtype)).splat(lanes) for x in values]

    def multiples(self, step: Index, lanes: int, dtype: DType) -> Reg:
        """Return 0, step, 2 * step and so on."""
        if isinstance(step, int) and abs(step) * lanes <= np.iinfo(dtype).max:
            return self.constants([i * step for i in range(lanes)], dtype)
        return self.constants(range(lanes), dtype) * self.index(step).cast(dtype)

    def vector(self, elements: Sequence[Reg], lanes: int = 0) -> Reg:
        lanes = lanes or len(elements)
        if lanes == 1:
            return elements[0]
        result = Reg(self, "poison", elements[0].dtype, lanes)
        for i, element in enumerate(elements):
            result = result._emit(f"insertelement {result}, {element}, i32 {i}")
        return result

    def call(
        self,
        callee: str | Reg,
        arguments: Sequence[Index],
        result: DType = INT64,
        lanes: int = 1,
    ) -> Reg:
        return self.assign(self._invocation(callee, arguments, _type(result, lanes)), result, lanes)

    def perform(self, callee: str, *arguments: Index) -> None:
        self.emit(self._invocation(callee, arguments, "void"))

    def _invocation(self, callee: str | Reg, arguments: Sequence[Index], returns: str) -> str:
        operands = [self.index(argument) for argument in arguments]
        if isinstance(callee, str):
            types = ", ".join(operand.type for operand in operands)
            self.module.declarations[callee] = f"declare {returns} @{callee}({types})"
        name = f"@{callee}" if isinstance(callee, str) else callee.name
        return f"call {returns} {name}({', '.join(map(str, operands))})"

    def label(self) -> str:
        return f"b{next(self._numbers)}"

    def jump(self, label: str) -> None:
        """Leave the block. What follows is unreachable until the enclosing construct ends."""
        self.emit(f"br label %{label}\n{self.label()}:")

    def finish(self, result: Index = 0) -> None:
        self.emit(f"ret {self.index(result)}\n{self.label()}:")

    @contextmanager
    def when(self, condition: Reg | bool) -> Iterator[None]:
        if isinstance(condition, bool):
            condition = self.constant(condition, BOOL)
        then, after = self.label(), self.label()
        self.emit(f"br {condition}, label %{then}, label %{after}\n{then}:")
        yield
        self.emit(f"br label %{after}\n{after}:")

    @contextmanager
    def forever(self) -> Iterator[tuple[str, str]]:
        """Repeat the body. Yields the labels to jump to for `continue` and `break`."""
        again, after = self.label(), self.label()
        self.emit(f"br label %{again}\n{again}:")
        yield again, after
        self.emit(f"br label %{again}\n{after}:")

    @contextmanager
    def loop(
        self, start: Index, stop: Index, step: Index = 1, nonempty: bool = False
    ) -> Iterator[Index]:
        """Count like `range`. A loop that is known to run once is no loop, and yields an int."""
        if isinstance(start, int) and isinstance(stop, int) and start < stop:
            if isinstance(step, int) and stop - start <= step:
                yield start
                return
            nonempty = True
        counter, body, after = Variable(self.index(start)), self.label(), self.label()
        enter = self.constant(True, BOOL) if nonempty else self.index(start) < stop
        self.emit(f"br {enter}, label %{body}, label %{after}\n{body}:")
        i = counter.get()
        yield i
        following = i + step
        counter.set(following)
        self.emit(f"br {following < stop}, label %{body}, label %{after}\n{after}:")


def smaller(a: Index, b: Index) -> Index:
    if isinstance(a, Reg):
        return a.at_most(b)
    return b.at_most(a) if isinstance(b, Reg) else min(a, b)


def may_reach(size: Index, least: int) -> bool:
    return isinstance(size, Reg) or size >= least


def unravel(flat: Index, sizes: Sequence[int]) -> list[Index]:
    """Split a row-major position into an index for each size."""
    indices: list[Index] = []
    for size in reversed(sizes[1:]):
        indices.append(flat % size if size != 1 else 0)
        flat = flat // size
    return [flat if sizes[0] != 1 else 0, *reversed(indices)] if sizes else []


def dot(indices: Sequence[Index], strides: Sequence[int]) -> Index:
    """Return the offset that the leading loops contribute."""
    total: Index = 0
    for index, stride in zip(indices, strides, strict=False):
        if stride:
            total = total + index * stride
    return total
