"""What follows from an op's type, attributes and operand types. It is worked out once."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

import staticflow._engine.graph as g
from staticflow._engine import ops
from staticflow._engine.graph import Array, Graph, TensorType, Trait, Value
from staticflow._engine.ops.registry import OpDef
from staticflow._engine.ops.size_attributes import LARGEST_SIZE, sizes_in
from staticflow._engine.program.variable import check_limits

Slots = tuple[tuple[str, int], ...]
"""Each slot, with the number of its tensors."""

MAX_SIGNATURES = 1 << 14
_PRODUCTS_FOR_AN_ELEMENT = 16


class Number(NamedTuple):
    """A place among the attributes whose value a run can be fed."""

    attribute: str
    entry: int | None
    is_size: bool


@dataclass(eq=False)
class Signature:
    op_type: str
    form: str
    """Equal for the ops that one compiled op can serve, whatever their sizes and `numbers`."""
    inputs: Slots
    outputs: Slots
    attrs: Mapping[str, Any]
    types: Sequence[TensorType]
    places: Sequence[Number] = ()
    numbers: tuple[float, ...] = ()
    graph: Graph | None = None
    """Its meaning, from the operands and then any key. None if only a Program can express it."""
    outcomes: Sequence[Value] = ()
    """The results before `graph` was pruned, which only these can be differentiated from."""
    pull_backs: dict[Hashable, Graph] = field(default_factory=dict)
    cost: int = 0
    """The elements that NumPy would touch for `graph`."""
    is_random: bool = False
    asks: bool = False
    """Whether it needs the values of its operands, as for the sizes of its results."""
    has_effect: bool = False
    is_weighted: bool = False
    """Whether it is a convolution, or a product with one matrix. Those of attention are not."""
    unchanged: Mapping[int, int] = field(default_factory=dict)
    """For each result that is only an operand again, that operand."""

    @property
    def is_update(self) -> bool:
        return "is_update" in self.attrs and bool(self.attrs["is_update"])

    def pull_back(self, seeded: tuple[int, ...], flows: int) -> Graph:
        """From the operands and the `seeded` results' gradients, to those that `flows` has."""
        assert self.graph is not None
        if (seeded, flows) not in self.pull_backs:
            operands, targets = self.graph.inputs, [self.outcomes[i] for i in seeded]
            seeds = [g.placeholder(x.type) for x in targets]
            sources = [x for i, x in enumerate(operands) if flows >> i & 1]
            pairs = zip(sources, g.gradients(targets, seeds, sources), strict=True)
            grads = tuple(grad or g.full_like(x, 0) for x, grad in pairs)
            self.pull_backs[seeded, flows] = g.prune(Graph((*operands, *seeds), grads))
        return self.pull_backs[seeded, flows]


_known: dict[Hashable, Signature] = {}


def signature_of(
    op_type: str, inputs: Slots, attrs: Mapping[str, Any], types: Sequence[TensorType]
) -> Signature:
    key = op_type, inputs, repr(attrs), *types
    if signature := _known.get(key):
        return signature
    signature = inferred(op_type, inputs, attrs, types)
    if len(_known) == MAX_SIGNATURES:
        _known.clear()
    if not any(isinstance(x, np.ndarray) for x in attrs.values()):  # Its repr leaves parts out.
        _known[key] = signature
    return signature


def inferred(
    op_type: str,
    inputs: Slots,
    attrs: Mapping[str, Any],
    types: Sequence[TensorType],
    arrays: Sequence[Array] | None = None,
) -> Signature:
    """With the operands' `arrays`, and then any key, an op that asks for values gets them."""
    definition = ops.lookup(op_type)
    assert definition is not None, f"{op_type} has no definition"
    is_random, questions = definition.is_random(attrs), []
    operands = tuple(map(g.placeholder, [*types, *[g.KEY] * is_random]))

    def answer(x: Value) -> Any:
        questions.append(x)
        return None if arrays is None else g.evaluate(Graph(operands, (x,)), arrays)[0]

    with g.originating(g.Provenance(g.Origin(op_type))), g.answering(answer):
        results = _applied(definition, op_type, inputs, attrs, operands)
    effects = results.pop(ops.EFFECT, [])
    values = [x for given in results.values() for x in given]
    for value in values:
        check_limits(value.type)
    graph = g.prune(Graph(operands, (*values, *effects)))
    places = list(_places(op_type, definition, attrs))
    return Signature(
        op_type,
        f"{op_type}{inputs}{_without(attrs, places)}{is_random}",
        inputs,
        tuple((slot, len(given)) for slot, given in results.items()),
        attrs,
        [x.type for x in values],
        places,
        tuple(_number_at(attrs, place) for place in places),
        graph,
        values,
        {},
        sum(map(_cost, graph.nodes)),
        is_random,
        asks=bool(questions),
        has_effect=bool(effects),
        is_weighted=Trait.CONVOLUTION in definition.traits
        or (Trait.MATMUL in definition.traits and any(len(x.shape) <= 2 for x in types)),
        unchanged={
            i: operands.index(y) for i, x in enumerate(values) if (y := _bare(x)) in operands
        },
    )


def _applied(
    definition: OpDef,
    op_type: str,
    inputs: Slots,
    attrs: Mapping[str, Any],
    operands: Sequence[Value],
) -> dict[str, list[Value]]:
    remaining = iter(operands)
    given = {slot: [next(remaining) for _ in range(count)] for slot, count in inputs}
    key = next(remaining, None)
    try:
        return definition.apply(given if key is None else given | {ops.KEY_SLOT: [key]}, attrs, key)
    except (ValueError, TypeError) as error:
        shown = [f"{slot}={x.type}" for slot, values in given.items() for x in values]
        error.args = (f"{error}, in {op_type}({', '.join(shown)})",)
        raise


def _bare(x: Value) -> Value:
    while x.primitive == g.identity:
        (x,) = x.operands
    return x


def _cost(node: Value) -> int:
    if node.primitive.subgraphs:
        return LARGEST_SIZE  # NumPy would run a loop of Python for each turn.
    sizes = [max(x.type.size, 0) for x in (node, *node.operands)]
    if isinstance(node.primitive, g.Rearrangement):
        return sizes[0]
    is_product = len(sizes) == 3 and not isinstance(node.primitive, g.Elementwise)
    products = math.isqrt(math.prod(sizes)) if is_product else 0
    return max(sizes) + products // _PRODUCTS_FOR_AN_ELEMENT


def _places(op_type: str, definition: OpDef, attrs: Mapping[str, Any]) -> Iterator[Number]:
    yield from (Number(name, None, False) for name in definition.numbers if name in attrs)
    yield from (Number(name, entry, True) for name, entry, _ in sizes_in(op_type, attrs))


def _number_at(attrs: Mapping[str, Any], place: Number) -> Any:
    if place.attribute == "value" and (exact := attrs.get("str_value", "")).lstrip("-").isdigit():
        return int(exact)
    given = attrs[place.attribute]
    if place.entry is not None:
        return given[place.entry]
    return given if given or math.copysign(1, given) > 0 else "-0.0"  # Or it would equal 0.0.


def _without(attrs: Mapping[str, Any], places: Sequence[Number]) -> dict[str, Any]:
    """Blank the numbers. A size keeps its sign, since a feed can only give its magnitude."""
    rest = {name: _spelled(x) for name, x in attrs.items() if name != "str_value"}
    for place in places:
        blank = "-" if place.is_size and _number_at(attrs, place) < 0 else "+"
        if place.entry is None:
            rest[place.attribute] = blank
        else:
            rest[place.attribute][place.entry] = blank
    return rest


def _spelled(attribute: Any) -> Any:
    if isinstance(attribute, np.ndarray):
        return attribute.tolist()
    return list(attribute) if isinstance(attribute, list) else attribute
