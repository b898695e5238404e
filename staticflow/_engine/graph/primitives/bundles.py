"""Lists of tensors and custom gradients, and the pruning of results that nobody reads."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from staticflow._engine.graph.bundle import Bundle, Gradients, Restriction, Result, results_of
from staticflow._engine.graph.core import Array, Graph, Value
from staticflow._engine.graph.primitives.elementwise import identity
from staticflow._engine.graph.primitives.sources import full_like
from staticflow._engine.graph.types import BUNDLE, TensorType, types_agree


def require_types(given: Sequence[TensorType], wanted: Sequence[TensorType], what: str) -> None:
    if len(given) != len(wanted) or not all(map(types_agree, given, wanted)):
        expected, found = (", ".join(map(str, types)) for types in (wanted, given))
        raise ValueError(f"{what} must be ({expected}), not ({found})")


class Pack(Bundle):
    """A list of tensors, for as long as a graph is being built. Readers take its operands."""

    def result_types(self, *operands: TensorType) -> Sequence[TensorType]:
        return operands


pack = Pack()


@dataclass(frozen=True)
class CustomGradient(Bundle):
    """Passes on its first `count` operands, as if `rule` derived them from the others."""

    count: int
    rule: Callable[..., Gradients] = field(repr=False)

    def result_types(self, *operands: TensorType) -> Sequence[TensorType]:
        return operands[: self.count]

    def reference(self, *operands: Array) -> Sequence[Array]:
        return operands[: self.count]

    def pull_back(self, grads: Mapping[int, Value], bundle: Value) -> Gradients:
        results, operands = results_of(bundle), bundle.operands[self.count :]
        seeds = [grads.get(i) or full_like(result, 0) for i, result in enumerate(results)]
        derived = self.rule(seeds, results, *operands)
        given = [(grad or x).type for grad, x in zip(derived, operands, strict=True)]
        require_types(given, [x.type for x in operands], "the gradients")
        return [*[None] * self.count, *derived]


def custom_gradient(
    results: Sequence[Value], operands: Sequence[Value], rule: Callable[..., Gradients]
) -> list[Value]:
    """Return `results` again, with gradients that go to `operands` alone, by `rule`.

    `rule(result gradients, results, *operands)` returns a gradient, or None, for each operand. It
    must use no other values than its arguments.
    """
    return results_of(CustomGradient(len(results), rule)(*results, *operands))


def prune(graph: Graph) -> Graph:
    """Restrict each bundle to the results that are read. No gradient can be taken afterwards."""
    new = pruned_values(graph)
    return Graph(graph.inputs, tuple(new[x] for x in graph.outputs)) if new else graph


def pruned_values(graph: Graph) -> dict[Value, Value]:
    """Return what `prune` puts in each live value's place, or nothing if it changes none."""
    if not any(node.type is BUNDLE for node in graph.nodes):
        return {}
    live = set(graph.outputs)
    wanted: dict[Value, set[int]] = {}
    restrictions: dict[Value, Restriction] = {}
    for node in reversed(graph.nodes):
        if node not in live:
            continue
        primitive, operands = node.primitive, node.operands
        if passed := _passed_on(node):
            operands = (passed,)
        elif isinstance(primitive, Result):
            wanted.setdefault(operands[0], set()).add(primitive.index)
        elif isinstance(primitive, Bundle) and (restriction := primitive.restricted(wanted[node])):
            restrictions[node] = restriction
            operands = tuple(operands[i] for i in restriction.operands)
        live.update(operands)

    new = {value: value for value in graph.inputs}
    for node in filter(live.__contains__, graph.nodes):
        primitive, operands = node.primitive, node.operands
        if passed := _passed_on(node):
            primitive, operands = identity, (passed,)
        elif isinstance(primitive, Result) and operands[0] in restrictions:
            primitive = Result(restrictions[operands[0]].results.index(primitive.index), node.type)
        elif node in restrictions:
            primitive, kept, _ = restrictions[node]
            operands = tuple(operands[i] for i in kept)
        new[node] = Value(node.type, primitive, tuple(new[x] for x in operands), node.provenance)
    return new


def _passed_on(node: Value) -> Value | None:
    """Return the value behind a result of a custom gradient."""
    if isinstance(node.primitive, Result):
        (bundle,) = node.operands
        if isinstance(bundle.primitive, CustomGradient):
            return bundle.operands[node.primitive.index]
    return None
