"""The machine code of each elementwise primitive."""

from __future__ import annotations

import operator
from collections.abc import Callable

import numpy as np

import staticflow._engine.graph as g
from staticflow._engine.graph.primitives.random import hashed, mixed
from staticflow._engine.llvm import half, transcendental
from staticflow._engine.llvm.builder import Reg
from staticflow._engine.llvm.target import Target

Fail = Callable[[Reg, Reg], None]
"""Ends the kernel if a lane of the first operand is set, and reports that lane of the second."""


def _extremum(wins: Callable[[Reg, Reg], Reg]) -> Callable[[Reg, Reg], Reg]:
    def emit(a: Reg, b: Reg) -> Reg:
        if a.dtype.kind == "f" and b.is_number:  # One instruction, which passes a NaN in `a` on.
            return wins(b, a).select(b, a)
        best = wins(a, b).select(a, b)
        return a.differs(a).select(a, best) if a.dtype.kind == "f" else best

    return emit


def _absolute(x: Reg) -> Reg:
    return x.intrinsic("fabs") if x.dtype.kind == "f" else (x < 0).select(-x, x)


_PURE: dict[type, Callable[..., Reg]] = {
    g.Identity: lambda x: x,
    g.Neg: operator.neg,
    g.Abs: _absolute,
    g.Floor: lambda x: x.intrinsic("floor"),
    g.Sqrt: lambda x: x.intrinsic("sqrt"),
    g.Exp: transcendental.exp,
    g.Log: transcendental.log,
    g.Tanh: transcendental.tanh,
    g.Erf: transcendental.erf,
    g.Log1p: transcendental.log1p,
    g.Expm1: transcendental.expm1,
    g.Sin: transcendental.sin,
    g.Cos: transcendental.cos,
    g.Pow: transcendental.power,
    g.Add: operator.add,
    g.Sub: operator.sub,
    g.Mul: operator.mul,
    g.Div: operator.truediv,
    g.Maximum: _extremum(operator.gt),
    g.Minimum: _extremum(operator.lt),
    g.Less: operator.lt,
    g.LessEqual: operator.le,
    g.Equal: Reg.equals,
    g.NotEqual: Reg.differs,
    g.And: operator.and_,
    g.Or: operator.or_,
    g.Xor: operator.xor,
    g.Select: Reg.select,
    g.PreferCopy: Reg.select,
    g.DeriveKey: lambda key, offset: mixed(key + offset),
    g.RandomBits: lambda at, key: hashed(at, key.cast(g.UINT32), (key >> 32).cast(g.UINT32)),
}


def pure(primitive: g.Elementwise) -> Callable[..., Reg]:
    return _PURE[type(primitive)]


def combine(reduce: g.Reduce, term: Reg, total: Reg) -> Reg:
    return pure(reduce.combine)(term, total)


def apply(primitive: g.Elementwise, operands: list[Reg], fail: Fail, target: Target) -> Reg:
    if not isinstance(primitive, g.Identity):
        operands = [half.widen(x, target) for x in operands]
    match primitive, operands:
        case g.Cast(dtype), [x] if g.is_half(dtype):
            return half.narrow(x.cast(g.FLOAT32), dtype, target)
        case g.StochasticCast(), [x, random]:
            return half.narrow_by_chance(primitive, x, random, target)
        case g.Reinterpret(dtype), [x]:
            return x.reinterpret(dtype)
        case g.Cast(dtype), [x]:
            return x.cast(dtype)
        case g.ShiftRight(bits), [x]:
            return x >> bits
        case g.CheckIndex(limit), [x]:
            wide = x.cast(g.INT64)
            fail(wide.reinterpret(np.dtype("uint64")) >= limit, wide)
            return x
        case g.Div(), [a, b] if a.dtype.kind != "f":
            fail(b.equals(0), b.cast(g.INT64))
            if a.dtype.kind == "u":
                return a / b
            negates = b.equals(-1)  # The most negative number divided by -1 would trap.
            return negates.select(-a, a / negates.select(1, b))
        case g.LibraryFunction(symbol=symbol), _ if type(primitive) not in _PURE:
            return transcendental.from_library(symbol, *operands)
        case g.Sin() | g.Cos() | g.Pow(), _ if not target.has_fma:
            return transcendental.from_library(type(primitive).__name__.lower(), *operands)
    return pure(primitive)(*operands)
