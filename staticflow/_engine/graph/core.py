"""The IR: immutable values, each made by one primitive, and graphs over them."""

from __future__ import annotations

import itertools
import textwrap
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from operator import attrgetter
from typing import Any, ClassVar, Union

import numpy as np

from staticflow._engine.graph.provenance import (
    Origin,
    Provenance,
    Site,
    Trait,
    current_provenance,
    originating,
)
from staticflow._engine.graph.types import BUNDLE, DType, Shape, TensorType

Array = np.ndarray[Any, Any]
Operand = Union["Value", float]


BASICS: dict[str, Callable[..., Value]] = {}
"""The functions behind Value's operators and broadcasting. The primitives' files register them."""

_serials = itertools.count()


@dataclass(frozen=True)
class Primitive:
    """An operation with its type rule, NumPy meaning and gradient rule. Attributes are fields."""

    infer: ClassVar[Callable[..., TensorType]]
    """(*operand types) -> result type. Raises ValueError or TypeError if they do not fit."""

    reference: ClassVar[Callable[..., Any]]
    """(*operand arrays) -> result array."""

    vjp: ClassVar[Callable[..., Sequence[Value | None]]]
    """(result gradient, result, *operands) -> a gradient, or None, for each operand."""

    def __call__(self, *operands: Value) -> Value:
        return Value(self.infer(*[x.type for x in operands]), self, operands, current_provenance())

    @property
    def subgraphs(self) -> tuple[Graph, ...]:
        """The graphs that the primitive runs. They read nothing but their inputs."""
        return ()

    def check(self, *operands: Value) -> None:
        """Raise ValueError at a flaw of the operands that their types do not show."""
        for x in operands:
            if x.type is BUNDLE:
                raise ValueError(f"{self} reads a bundle as if it were a tensor")

    def may_fail(self, *operands: TensorType) -> bool:
        """Whether bad data can make this raise `failure`."""
        return False

    def failure(self, culprit: int) -> Exception:
        raise NotImplementedError

    def __str__(self) -> str:
        shown = [f"{f.name}={getattr(self, f.name)}" for f in fields(self) if f.repr]
        return type(self).__name__ + (f"[{', '.join(shown)}]" if shown else "")


class Composite(Primitive):
    """A primitive that stays whole through autodiff, for its gradient rule, and then expands."""

    expand: ClassVar[Callable[..., Value]]
    """(*operands) -> the same result, from simpler primitives."""

    def infer(self, *operands: TensorType) -> TensorType:
        return self.expand(*map(placeholder, operands)).type


class Rearrangement(Primitive):
    """Reads its one operand in another order, and computes nothing."""


@dataclass(frozen=True)
class Placeholder(Primitive):
    """Stands for a tensor that comes from outside."""

    name: str


def _shortcut(path: str) -> Any:
    """Return a property that runs no Python. The passes read these for every node."""
    return property(attrgetter(path))


class Value:
    """A tensor in SSA form. It is its own node: it knows what makes it, and from what."""

    __slots__ = ("operands", "primitive", "provenance", "serial", "type")
    __array_ufunc__ = None  # Makes `numpy_scalar * value` use the reflected operators below.

    def __init__(
        self,
        type: TensorType,
        primitive: Primitive,
        operands: tuple[Value, ...],
        provenance: Provenance,
    ) -> None:
        self.type = type
        self.primitive = primitive
        self.operands = operands
        self.provenance = provenance
        self.serial = next(_serials)

    origin: Origin = _shortcut("provenance.origin")
    site: Site = _shortcut("provenance.site")
    traits: Trait = _shortcut("provenance.traits")
    shape: Shape = _shortcut("type.shape")
    dtype: DType = _shortcut("type.dtype")

    @property
    def ndim(self) -> int:
        return len(self.type.shape)

    @property
    def may_fail(self) -> bool:
        return self.primitive.may_fail(*[x.type for x in self.operands])

    def rebuilt(self, operands: Iterable[Value], provenance: Provenance | None = None) -> Value:
        """Return the same computation on other operands of the same types."""
        return Value(self.type, self.primitive, tuple(operands), provenance or self.provenance)

    def __repr__(self) -> str:
        return f"<{self.primitive}: {self.type}>"

    def __neg__(self) -> Value:
        return BASICS["Neg"](self)

    def __add__(self, other: Operand) -> Value:
        return BASICS["Add"](self, other)

    def __radd__(self, other: float) -> Value:
        return BASICS["Add"](other, self)

    def __sub__(self, other: Operand) -> Value:
        return BASICS["Sub"](self, other)

    def __rsub__(self, other: float) -> Value:
        return BASICS["Sub"](other, self)

    def __mul__(self, other: Operand) -> Value:
        return BASICS["Mul"](self, other)

    def __rmul__(self, other: float) -> Value:
        return BASICS["Mul"](other, self)

    def __truediv__(self, other: Operand) -> Value:
        return BASICS["Div"](self, other)

    def __rtruediv__(self, other: float) -> Value:
        return BASICS["Div"](other, self)

    def __lt__(self, other: Operand) -> Value:
        return BASICS["Less"](self, other)

    def __le__(self, other: Operand) -> Value:
        return BASICS["LessEqual"](self, other)

    def __gt__(self, other: Operand) -> Value:
        return BASICS["Less"](other, self)

    def __ge__(self, other: Operand) -> Value:
        return BASICS["LessEqual"](other, self)

    def __and__(self, other: Operand) -> Value:
        return BASICS["And"](self, other)

    def __or__(self, other: Operand) -> Value:
        return BASICS["Or"](self, other)

    def __xor__(self, other: Operand) -> Value:
        return BASICS["Xor"](self, other)

    def __rshift__(self, bits: int) -> Value:
        return BASICS["ShiftRight"](self, bits)


def placeholder(type: TensorType, name: str = "") -> Value:
    return Value(type, Placeholder(name), (), current_provenance())


@dataclass(frozen=True)
class Earlier:
    """Contains the values that were made before the one with this serial, by default until now."""

    serial: int = field(default_factory=lambda: next(_serials))

    def __contains__(self, value: object) -> bool:
        return isinstance(value, Value) and value.serial < self.serial


def ancestors(roots: Iterable[Value], stop: Container[Value] = ()) -> list[Value]:
    """Return `roots` and all they depend on, short of `stop`, in the order of creation."""
    found: set[Value] = set()
    pending = list(roots)
    while pending:
        value = pending.pop()
        if value not in found and value not in stop:
            found.add(value)
            pending += value.operands
    return sorted(found, key=attrgetter("serial"))


@dataclass(frozen=True, eq=False)
class Graph:
    """The computation between `inputs` and `outputs`. Dead values are never part of it.

    An input may be any value, so the pieces of a cut graph share their boundary values.
    """

    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]

    @cached_property
    def nodes(self) -> tuple[Value, ...]:
        return tuple(ancestors(self.outputs, stop=set(self.inputs)))

    def __str__(self) -> str:
        names = {value: f"%{i}" for i, value in enumerate((*self.inputs, *self.nodes))}
        lines = [f"input {names[value]}: {value.type}" for value in self.inputs]
        for node in self.nodes:
            call = f"{node.primitive}({', '.join(names[x] for x in node.operands)})"
            note = f"  # {node.origin}" if node.origin.op else ""
            lines.append(f"{names[node]}: {node.type} = {call}{note}")
            lines += [textwrap.indent(str(x), "    ") for x in node.primitive.subgraphs]
        return "\n".join([*lines, "return " + ", ".join(names[x] for x in self.outputs)])


def verify(graph: Graph) -> Graph:
    """Return `graph` after checking that it is closed and well typed."""
    inferred: dict[tuple[Any, ...], TensorType] = {}
    for node in graph.nodes:
        key = primitive, *types = node.primitive, *[x.type for x in node.operands]
        if not (type := inferred.get(key)):
            if isinstance(primitive, Placeholder):
                raise ValueError(f"{node} is read, but is no input of the graph")
            type = inferred[key] = primitive.infer(*types)
            for subgraph in primitive.subgraphs:
                verify(subgraph)
        if type != node.type:
            raise ValueError(f"{node} of {node.origin} should have type {type}")
        primitive.check(*node.operands)
    if any(x.type is BUNDLE for x in graph.outputs):
        raise ValueError("a bundle cannot be an output")
    return graph


def rewrite(graph: Graph, rule: Callable[[Value], Value]) -> Graph:
    """Put `rule` of each node in its place, once its operands are replaced."""
    new = rewritten_values(graph, rule)
    return Graph(graph.inputs, tuple(new[x] for x in graph.outputs)) if new else graph


def rewritten_values(graph: Graph, rule: Callable[[Value], Value]) -> dict[Value, Value]:
    """Return what `rewrite` puts in each value's place, or nothing if it changes none.

    After the first change every node is made anew, since nodes run in the order of their making.
    """
    new, has_changed = {value: value for value in graph.inputs}, False
    for provenance, nodes in itertools.groupby(graph.nodes, attrgetter("provenance")):
        with originating(provenance):
            for node in nodes:
                copy = node.rebuilt([new[x] for x in node.operands]) if has_changed else node
                new[node] = result = rule(copy)
                has_changed = has_changed or result is not node
    return new if has_changed else {}
