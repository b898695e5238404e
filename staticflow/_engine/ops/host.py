"""Ops that exist for what Python does while a Program runs."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

import staticflow._engine.graph as g
from staticflow._engine.graph import Array, TensorType, Value
from staticflow._engine.ops.dtypes import dtype_from_code
from staticflow._engine.ops.registry import EFFECT, op

_DONE = TensorType((), g.BOOL)


class _Observable(g.HostFunction):
    """Equals only itself, so that two calls are never merged into one."""

    __eq__ = object.__eq__
    __hash__ = object.__hash__


@dataclass(frozen=True, eq=False)
class PrintTensor(_Observable):
    name: str
    message: str = ""
    fields: tuple[str, ...] = ("name", "lod", "shape", "layout", "type")
    summarize: int = -1
    first_n: int = -1

    @cached_property
    def _calls(self) -> Iterator[int]:
        return itertools.count()

    def result_types(self, *operands: TensorType) -> list[TensorType]:
        return [_DONE]

    def compute(self, x: Array) -> list[bool]:
        if self.first_n <= 0 or next(self._calls) < self.first_n:
            print(self.describe(x), flush=True)
        return [True]

    def describe(self, x: Array) -> str:
        shown = x.flat[: self.summarize if self.summarize >= 0 else None].tolist()
        numbers = " ".join(f"{n:g}" if isinstance(n, float) else str(int(n)) for n in shown)
        lines = [
            ("name" in self.fields, f"Variable: {self.name}"),
            (bool(self.message), f"  - message: {self.message}"),
            ("lod" in self.fields, "  - lod: {}"),
            (True, "  - place: Place(cpu)"),
            ("shape" in self.fields, f"  - shape: {list(x.shape)}"),
            ("layout" in self.fields, "  - layout: NCHW"),
            ("type" in self.fields, f"  - dtype: {x.dtype}"),
            (True, f"  - data: [{numbers}]"),
        ]
        return "\n".join(line for is_wanted, line in lines if is_wanted)


@op("print", inputs="In", outputs=f"Out {EFFECT}", takes_halves=True)
def print_tensor(
    x: Value,
    *,
    tensor_name: str = "",
    message: str = "",
    summarize: int = 20,
    first_n: int = -1,
    print_tensor_name: bool = True,
    print_tensor_type: bool = True,
    print_tensor_shape: bool = True,
    print_tensor_layout: bool = True,
    print_tensor_lod: bool = True,
    print_phase: str = "BOTH",
) -> tuple[Value, list[Value]]:
    wanted = {
        "name": print_tensor_name,
        "type": print_tensor_type,
        "shape": print_tensor_shape,
        "layout": print_tensor_layout,
        "lod": print_tensor_lod,
    }
    fields = tuple(name for name, is_wanted in wanted.items() if is_wanted)
    printer = PrintTensor(tensor_name, message, fields, summarize, first_n)

    def printed_gradient(grads: list[Value], *_: object) -> list[Value]:
        (done,) = g.host_call(replace(printer, name=f"{tensor_name}@GRAD"), grads[0])
        return [g.where(done, grads[0], 0)]

    effects = [] if print_phase == "BACKWARD" else g.host_call(printer, x)
    out = x if print_phase == "FORWARD" else g.custom_gradient([x], [x], printed_gradient)[0]
    return out, effects


@dataclass(frozen=True)
class Assertion(g.HostFunction):
    names: tuple[str, ...]
    summarize: int

    def result_types(self, *operands: TensorType) -> list[TensorType]:
        return [_DONE]

    def compute(self, *data: Array) -> list[bool]:
        printers = [PrintTensor(name, "", ("name", "shape"), self.summarize) for name in self.names]
        shown = [printer.describe(x) for printer, x in zip(printers, data, strict=True)]
        raise ValueError("\n".join(["the condition is false", *shown]))


@op("assert", inputs="Cond Data*?", outputs=EFFECT, takes_halves=True)
def check(
    condition: Value,
    data: list[Value] | None,
    *,
    tensor_names: Sequence[str] = (),
    summarize: int = 20,
) -> list[Value]:
    """Python is called only to report a failure."""
    data, holds = data or [], g.reshape(condition, ())
    assertion = Assertion(tuple(tensor_names) or ("",) * len(data), summarize)
    return g.cond(holds, lambda: [holds], lambda: g.host_call(assertion, *data))


@dataclass(frozen=True)
class Refusal(g.HostFunction):
    reason: str

    def result_types(self, *operands: TensorType) -> list[TensorType]:
        return [_DONE]

    def compute(self, holds: Array) -> list[bool]:
        raise ValueError(self.reason)


@op("require", inputs="Cond", outputs=EFFECT)
def require(condition: Value, *, reason: str) -> list[Value]:
    """An assertion that a model's importer has made. Tracing checks it, if the sizes decide it."""
    holds = g.reshape(condition, ())
    return g.cond(holds, lambda: [holds], lambda: g.host_call(Refusal(reason), holds))


@dataclass(frozen=True, eq=False)
class PythonFunction(_Observable):
    """The user's own function. A last result says that it has run."""

    function: Callable[..., Any]
    types: tuple[TensorType, ...]
    is_gradient: bool = False
    """If so, a result of None stands for zeros."""

    def result_types(self, *operands: TensorType) -> list[TensorType]:
        return [*self.types, _DONE]

    def compute(self, *operands: Array) -> list[Any]:
        results = self.function(*[x.copy() for x in operands])
        if not self.types:
            return [True]
        results = results if isinstance(results, list | tuple) else [results]
        if len(results) != len(self.types):
            raise ValueError(f"{len(self.types)} results are declared, but {len(results)} returned")
        return [*map(self._fitted, results, self.types), True]

    def pull_back(self, grads: Mapping[int, Value], bundle: Value) -> list[None]:
        if self.is_gradient:
            raise NotImplementedError(
                f"{bundle.origin}: backward_func has no gradient in turn; use static.custom_op"
            )
        return [None] * len(bundle.operands)

    def _fitted(self, result: object, type: TensorType) -> Array:
        if result is None and self.is_gradient:
            return np.zeros(*type)
        array = np.asarray(result)
        fits = array.shape == type.shape or array.size == type.size == 1
        if not fits or not np.can_cast(g.wide(array.dtype), g.wide(type.dtype), "same_kind"):
            raise ValueError(
                f"the function returned {array.dtype}{list(array.shape)} where {type} is declared; "
                "a size of -1 is that of the first input with -1 on the same axis"
            )
        return array.astype(type.dtype, copy=False).reshape(type.shape)


@op("py_func", inputs="X*?", outputs=f"Out {EFFECT}", takes_halves=True)
def py_func(
    operands: list[Value] | None,
    *,
    function: Callable[..., Any],
    out_dtypes: Sequence[int],
    out_shapes: Sequence[Sequence[int]],
    backward_function: Callable[..., Any] | None = None,
    backward_skips: Sequence[int] = (),
) -> tuple[list[Value], Value]:
    """A size of `~i` is that of operand i on the same axis. Skips count operands, then results."""
    operands = operands or []
    types = tuple(
        TensorType(
            tuple(n if n >= 0 else operands[~n].shape[axis] for axis, n in enumerate(shape)),
            dtype_from_code(code),
        )
        for shape, code in zip(out_shapes, out_dtypes, strict=True)
    )
    *results, done = g.host_call(PythonFunction(function, types), *operands)
    if backward_function is None:
        return results, done

    def gradient(grads: list[Value], outs: list[Value], *xs: Value) -> list[Value]:
        given = [x for i, x in enumerate((*xs, *outs)) if i not in backward_skips]
        backward = PythonFunction(backward_function, tuple(x.type for x in xs), is_gradient=True)
        return g.host_call(backward, *given, *grads)[:-1]

    return g.custom_gradient(results, operands, gradient), done
