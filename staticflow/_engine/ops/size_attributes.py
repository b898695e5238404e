"""Finds the integers among an op's attributes that the compiler can take as open sizes."""

from __future__ import annotations

from collections.abc import Iterator

from staticflow._engine.ops.registry import lookup
from staticflow._engine.ops.stand_ins import AXIS_ATTRIBUTES, Attrs

LARGEST_SIZE = 1 << 40
"""A larger number stands for the end of an axis."""
_WITHOUT_STAND_INS = {"range": ["length"], "tril_triu": ["diagonal"], "randperm": ["n"]}


def sizes_in(op_type: str, attrs: Attrs) -> Iterator[tuple[str, int | None, int]]:
    """Yield an attribute's name, the position if it is a list, and the number."""
    definition = lookup(op_type)
    for name in [
        *(definition.stand_ins if definition else ()),
        *_WITHOUT_STAND_INS.get(op_type, ()),
    ]:
        given = None if name in AXIS_ATTRIBUTES else attrs.get(name)
        for entry, size in enumerate(given) if isinstance(given, list) else [(None, given)]:
            if type(size) is int and abs(size) < LARGEST_SIZE and size != -1:
                yield name, entry, size
