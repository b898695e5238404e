"""Tensors in place of integer attributes. An op sees plain integers, UNKNOWN while it is built."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import staticflow._engine.graph as g
from staticflow._engine.graph import Value
from staticflow._engine.sizes import pinned

Attrs = Mapping[str, Any]
Slots = dict[str, list[Value]]

TAKEN_FROM_TENSOR = -1
"""What a list attribute holds where a tensor gives the entry."""

AXIS_ATTRIBUTES = ("axis", "axes", "dim")
_ANY_AXIS = range(10)


class StandIn(NamedTuple):
    """The slots that override an attribute."""

    whole: str
    entries: str = ""
    """Holds a tensor for each entry of a list. The attribute is one integer if there is none."""


def _one_size(x: Value) -> int:
    if not g.sizes_agree(x.type.size, 1):
        raise ValueError(f"a tensor in place of an integer must have one element, but is {x.type}")
    return g.sizes_of(g.reshape(x, ()))[0]


def read_stand_ins(stand_ins: Mapping[str, StandIn], inputs: Slots, attrs: Attrs) -> Attrs:
    found: dict[str, int | list[int]] = {}
    for name, slots in stand_ins.items():
        if whole := inputs.get(slots.whole):
            found[name] = g.sizes_of(whole[0]) if slots.entries else _one_size(whole[0])
        elif entries := inputs.get(slots.entries):
            literals = attrs.get(name) or [TAKEN_FROM_TENSOR] * len(entries)
            found[name] = [
                size if g.known(size) or literal == TAKEN_FROM_TENSOR else literal
                for size, literal in zip(map(_one_size, entries), literals, strict=True)
            ]
    for name in found.keys() & AXIS_ATTRIBUTES:
        axes = found[name]
        found[name] = list(map(pinned, axes)) if isinstance(axes, list) else pinned(axes)
    return found


def for_any_axes(apply: Callable[[Attrs], Slots], attrs: Attrs) -> Slots:
    """Apply an op. If its axes are UNKNOWN, try them all and keep the sizes that do not vary."""
    name = next((name for name in AXIS_ATTRIBUTES if name in attrs), "")
    given = attrs.get(name, [])
    axes = [given] if isinstance(given, int) else given
    if g.known(*axes):
        return apply(attrs)
    outcomes, errors = [], []
    for guess in itertools.combinations(_ANY_AXIS, sum(not g.known(axis) for axis in axes)):
        guesses = iter(guess)
        tried = [axis if g.known(axis) else next(guesses) for axis in axes]
        try:
            outcomes.append(apply({**attrs, name: tried[0] if isinstance(given, int) else tried}))
        except ValueError as error:
            errors.append(error)
    if not outcomes:
        raise errors[0]
    return {
        slot: [_common(values) for values in zip(*[x[slot] for x in outcomes], strict=True)]
        for slot in outcomes[0]
    }


def _common(values: tuple[Value, ...]) -> Value:
    rank = min(x.ndim for x in values)  # Of the axes given to `squeeze`, only some drop out.
    columns = zip(*[x.shape for x in values if x.ndim == rank], strict=True)
    shape = [sizes[0] if len(set(sizes)) == 1 else g.UNKNOWN for sizes in columns]
    return g.placeholder(values[0].type.with_shape(shape))
