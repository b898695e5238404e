"""Polynomials with integer coefficients, in a normal form, so that equal ones look alike."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence

Monomial = tuple[int, ...]
"""The numbers of its variables in order, each as often as it is a factor."""
Polynomial = tuple[tuple[Monomial, int], ...]
"""Monomials with their coefficients, the one of the highest degree first."""


def _collected(terms: Iterable[tuple[Monomial, int]]) -> Polynomial:
    totals: dict[Monomial, int] = {}
    for monomial, coefficient in terms:
        totals[monomial] = totals.get(monomial, 0) + coefficient
    kept = [term for term in totals.items() if term[1]]
    return tuple(sorted(kept, key=lambda term: (-len(term[0]), term[0])))


def constant(number: int) -> Polynomial:
    return (((), number),) if number else ()


def variable(number: int) -> Polynomial:
    return (((number,), 1),)


def as_constant(p: Polynomial) -> int | None:
    return 0 if not p else None if p[0][0] else p[0][1]


def add(p: Polynomial, q: Polynomial) -> Polynomial:
    return _collected(p + q)


def subtract(p: Polynomial, q: Polynomial) -> Polynomial:
    return _collected([*p, *[(monomial, -n) for monomial, n in q]])


def multiply(p: Polynomial, q: Polynomial) -> Polynomial:
    return _collected((tuple(sorted(a + b)), m * n) for a, m in p for b, n in q)


def divide(p: Polynomial, q: Polynomial) -> tuple[Polynomial, Polynomial] | None:
    """Return what Python's `divmod` gives for all values, if those are polynomials too."""
    quotient: Polynomial = ()
    while p:
        (monomial, n), (divisor, d) = p[0], q[0]
        if not (monomial or divisor):
            return add(quotient, constant(n // d)), constant(n % d)
        if n % d or Counter(divisor) - Counter(monomial):
            return None
        term = ((tuple((Counter(monomial) - Counter(divisor)).elements()), n // d),)
        quotient, p = add(quotient, term), subtract(p, multiply(term, q))
    return quotient, ()


def evaluate(p: Polynomial, values: Sequence[int]) -> int:
    total = 0
    for monomial, term in p:
        for number in monomial:
            term *= values[number]
        total += term
    return total


def text(p: Polynomial, name_of: Callable[[int], str]) -> str:
    terms = ["*".join([str(n)] * (n != 1 or not m) + [name_of(x) for x in m]) for m, n in p]
    return " + ".join(terms).replace("+ -", "- ")
