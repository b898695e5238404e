"""The attributes by which one op overrules the strategy."""

from __future__ import annotations

from collections.abc import Iterable

from staticflow._engine.graph import Trait
from staticflow._engine.ops.registry import traits_of
from staticflow._engine.program.operator import Operator, desc_of, with_nested

PARTIALS_TYPE, RECOMPUTE = "partials_type", "recompute"
SHARED_STATISTICS = "sync_batch_norm"
"""The name scope of a batch norm whose statistics must span all replicas."""

_MARKS: dict[str, dict[object, Trait]] = {
    PARTIALS_TYPE: {"half": Trait.HALF_PARTIALS, "float": Trait.FLOAT_PARTIALS},
    RECOMPUTE: {True: Trait.RECOMPUTED, False: Trait.KEPT},
}


def refuse_shared_statistics(ops: Iterable[Operator]) -> None:
    """Call it for ops that several replicas are to run."""
    for desc in (desc_of(x) for op in ops for x in with_nested(op) if x.type == "batch_norm"):
        is_marked = f"/{SHARED_STATISTICS}" in desc.attrs.get("op_namescope", "")
        if is_marked and not (desc.attrs.get("is_test") or desc.attrs.get("use_global_stats")):
            raise NotImplementedError(
                f"SyncBatchNorm ({desc.source}): replicas cannot share their statistics; "
                "use a plain batch norm, for which each has its own"
            )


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
