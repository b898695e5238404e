"""Einstein summation, as a series of products of two tensors."""

from __future__ import annotations

import itertools
import math
import re
import string
from collections.abc import Collection, Sequence
from typing import NamedTuple

import staticflow._engine.graph as g
from staticflow._engine.graph import Value
from staticflow._engine.ops.registry import op
from staticflow._engine.ops.slicing import diagonal

_TERM = re.compile(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*")
_DOTS = "012345678"
"""Labels for the axes that an ellipsis stands for."""


class _Term(NamedTuple):
    value: Value
    labels: str

    def without(self, unwanted: Collection[str]) -> _Term:
        """Sum over some labels."""
        axes = [axis for axis, label in enumerate(self.labels) if label in unwanted]
        kept = "".join(label for label in self.labels if label not in unwanted)
        return _Term(g.reduce_sum(self.value, axes), kept)

    def arranged(self, labels: str) -> Value:
        """Order the axes as in `labels`, with a size of 1 for each label that it lacks."""
        sizes = dict(zip(self.labels, self.value.shape, strict=True))
        ordered = g.transpose(self.value, [self.labels.index(x) for x in labels if x in sizes])
        return g.reshape(ordered, [sizes.get(label, 1) for label in labels])


def parse_equation(equation: str, operands: Sequence[Value]) -> tuple[list[str], str]:
    """Return the labels of each operand's axes and of the result's."""
    left, arrow, result = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    if len(terms) != len(operands) or not all(map(_TERM.fullmatch, [*terms, result])):
        raise ValueError(f"{equation!r} is no equation for {len(operands)} operands")
    spare = [x.ndim - len(term.replace("...", "")) for x, term in zip(operands, terms, strict=True)]
    for count, term in zip(spare, terms, strict=True):
        if count < 0 or (count and "..." not in term):
            raise ValueError(f"{term!r} does not label every axis of its operand once")
    dots = _DOTS[: max(spare)]
    if not arrow:
        result = "..." + "".join(sorted(x for x in left if x.isalpha() and left.count(x) == 1))
    result = result.replace("...", dots)
    if len(set(result)) < len(result) or not set(result) <= set(left + dots):
        raise ValueError(f"each label of the result must be an operand's, once, in {equation!r}")
    pairs = zip(terms, spare, strict=True)
    return [term.replace("...", dots[len(dots) - count :]) for term, count in pairs], result


def _with_distinct_labels(value: Value, labels: str) -> _Term:
    for label in labels:
        while labels.count(label) > 1:
            first = labels.index(label)
            second = labels.index(label, first + 1)
            if not g.sizes_agree(value.shape[first], value.shape[second]):
                raise ValueError(f"the axes labelled {label!r} must have one size")
            value = diagonal(value, axis1=first, axis2=second)
            labels = labels.replace(label, "", 2) + label
    return _Term(value, labels)


def _multiplied(a: _Term, b: _Term, needed: set[str]) -> _Term:
    a = a.without(set(a.labels) - set(b.labels) - needed)
    b = b.without(set(b.labels) - set(a.labels) - needed)
    labels = "".join(dict.fromkeys(a.labels + b.labels))
    kept = "".join(label for label in labels if label in needed)
    if kept == labels:
        return _Term(a.arranged(labels) * b.arranged(labels), labels)
    letters = str.maketrans(labels, string.ascii_letters[: len(labels)])
    formula = f"{a.labels},{b.labels}->{kept}".translate(letters)
    return _Term(g.contract(formula, a.value, b.value), kept)


@op("einsum", "Operands*")
def einsum(operands: list[Value], *, equation: str) -> Value:
    labels, result = parse_equation(equation, operands)
    terms = list(map(_with_distinct_labels, operands, labels))
    sizes: dict[str, int] = {}
    for value, names in terms:
        for label, size in zip(names, value.shape, strict=True):
            try:
                (sizes[label],) = g.broadcast_shapes((sizes.get(label, 1),), (size,))
            except ValueError:
                raise ValueError(f"{label!r} labels sizes {sizes[label]} and {size}") from None
    for i, term in enumerate(terms):  # An axis that broadcasts is as good as absent.
        pairs = zip(term.labels, term.value.shape, strict=True)
        kept = "".join(label for label, size in pairs if size != 1 or sizes[label] == 1)
        terms[i] = _Term(g.reshape(term.value, [sizes[label] for label in kept]), kept)

    def needed_after(pair: tuple[int, int]) -> set[str]:
        return set(result).union(*[x.labels for i, x in enumerate(terms) if i not in pair])

    def product_size(pair: tuple[int, int]) -> int:
        own = set(terms[pair[0]].labels + terms[pair[1]].labels)
        return math.prod(sizes[label] for label in own & needed_after(pair))

    while len(terms) > 1:
        i, j = min(itertools.combinations(range(len(terms)), 2), key=product_size)
        terms[i] = _multiplied(terms[i], terms[j], needed_after((i, j)))
        del terms[j]
    return terms[0].without(set(sizes) - set(result)).arranged(result)
