"""The attributes by which one op overrules the strategy."""

from __future__ import annotations

from staticflow._engine.graph import Trait
from staticflow._engine.ops.registry import traits_of
from staticflow._engine.program.operator import Operator, desc_of

PARTIALS_TYPE, RECOMPUTE = "partials_type", "recompute"

_MARKS: dict[str, dict[object, Trait]] = {
    PARTIALS_TYPE: {"half": Trait.HALF_PARTIALS, "float": Trait.FLOAT_PARTIALS},
    RECOMPUTE: {True: Trait.RECOMPUTED, False: Trait.KEPT},
}


def marked_traits(op: Operator) -> Trait:
    """Return the traits of the op's type, with those that its marks add."""
    traits, desc = traits_of(op.type), desc_of(op)
    for name, choices in _MARKS.items():
        if name in desc.attrs:
            if (value := desc.attrs[name]) not in list(choices):
                raise ValueError(
                    f"{op.type} ({desc.source}): {name} must be one of {list(choices)}, "
                    f"not {value!r}"
                )
            traits |= choices[value]
    return traits
