"""Works out when an update leaves the untouched rows of a table as they are.

That may depend on scalars of the run, such as a weight decay that the user is free to change.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable

import staticflow._engine.graph as g
from staticflow._engine.compiler.passes.sparsity.rows import Sparsity, repeats_a_row
from staticflow._engine.graph import Value

Condition = Value | bool
"""A bool scalar of the run, or the answer itself if that is known already."""


def all_of(conditions: Iterable[Condition]) -> Condition:
    conditions = dict.fromkeys(conditions)
    scalars = [x for x in conditions if isinstance(x, Value)]
    return False not in conditions and (not scalars or functools.reduce(operator.and_, scalars))


def any_of(conditions: Iterable[Condition]) -> Condition:
    conditions = dict.fromkeys(conditions)
    scalars = [x for x in conditions if isinstance(x, Value)]
    return True in conditions or (bool(scalars) and functools.reduce(operator.or_, scalars))


class Stillness:
    def __init__(self, sparsity: Sparsity) -> None:
        self._sparsity = sparsity
        self.equals = functools.cache(self._equals)

    def _equals(self, node: Value, target: Value | int) -> Condition:
        """Return a condition under which the untouched rows of `node` are those of `target`."""
        equals, number = self.equals, self._sparsity.number(node)
        if node is target or number is not None:
            return node is target or number == target
        if branch := self._sparsity.chosen_branch(node):
            return equals(branch, target)
        if (scalar := _scalar_behind(node)) and not isinstance(target, Value):
            return g.equal(scalar, target)
        match node.primitive, node.operands:
            case g.Identity(), [x]:
                return equals(x, target)
            case g.Cast(dtype) | g.StochasticCast(dtype), [x, *_] if _holds(dtype, target):
                return equals(x, target)
            case g.PreferCopy(), [_, a, b] if isinstance(target, Value):
                return any_of([equals(a, target), equals(b, target)])
            case g.Select(), [choice, a, b]:
                first, second = equals(a, target), equals(b, target)
                return any_of([all_of([first, second]), *self._by_choice(choice, first, second)])
            case g.Mul(), [a, b] if target == 0:
                return any_of([equals(a, 0), equals(b, 0)])
            case (g.Div(), [x, _]) | (g.Neg() | g.Abs() | g.Sqrt(), [x]) if target == 0:
                return equals(x, 0)
            case g.Add() | g.Mul(), [a, b]:
                return any_of(self._passes(node, *pair, target) for pair in [(a, b), (b, a)])
            case g.Sub() | g.Div(), [a, b]:
                return self._passes(node, a, b, target)
        return False

    def _passes(self, node: Value, x: Value, other: Value, target: Value | int) -> Condition:
        """Return the condition that `x` equals the target, and `other` is neutral in `node`."""
        neutral = int(isinstance(node.primitive, g.Mul | g.Div))
        return all_of([self.equals(x, target), self.equals(other, neutral)])

    def _by_choice(self, choice: Value, first: Condition, second: Condition) -> list[Condition]:
        scalar = _scalar_behind(choice)
        return [all_of([scalar, first]), all_of([g.logical_not(scalar), second])] if scalar else []


def _scalar_behind(node: Value) -> Value | None:
    is_spread = repeats_a_row(node) and node.operands[0].type.size == 1
    return g.reshape(node.operands[0], ()) if is_spread else None


def _holds(dtype: g.DType, target: Value | int) -> bool:
    return not isinstance(target, Value) or dtype in (target.dtype, g.wide(target.dtype))
