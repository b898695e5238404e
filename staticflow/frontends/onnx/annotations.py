"""PopART's node attributes that are no part of the op, and the marks that they become."""

from __future__ import annotations

from collections.abc import Sequence

import onnx

from staticflow._engine.graph import Trait
from staticflow._engine.ops.registry import traits_of
from staticflow._engine.program import Operator, marks
from staticflow._engine.program.operator import desc_of

ANNOTATION = "__"
"""Starts the name of each."""
IPU, STAGE = "__ipu_number", "__pipeline_stage"
PARTIALS_TYPE = "__partials_type"
RECOMPUTE = "__recompute_output_in_backward_pass"
SERIALIZE = "__serialize_matmul"
"""The mode, the factor and whether to keep the precision, with spaces between them."""

_IS_RECOMPUTED = {1: False, 2: True, 3: True}
"""By PopART's RecomputeType. Undefined leaves it to the strategy."""


def mark_ops(node: onnx.NodeProto, ops: Sequence[Operator]) -> None:
    """Mark the ops that a node became. Those of a node inside it keep their own marks."""
    given = {x.name: x for x in node.attribute if x.name in (PARTIALS_TYPE, RECOMPUTE, SERIALIZE)}
    for op in ops if given else ():
        traits, found = traits_of(op.type), dict[str, object]()
        if RECOMPUTE in given and given[RECOMPUTE].i in _IS_RECOMPUTED:
            found[marks.RECOMPUTE] = _IS_RECOMPUTED[given[RECOMPUTE].i]
        if PARTIALS_TYPE in given and traits & (Trait.MATMUL | Trait.CONVOLUTION):
            found[marks.PARTIALS_TYPE] = given[PARTIALS_TYPE].s.decode().lower()
        if SERIALIZE in given and Trait.MATMUL in traits:
            mode, factor, keeps_precision = given[SERIALIZE].s.decode().split()
            found["serialize_mode"], found["serialize_factor"] = mode, int(factor)
            found["serialize_keep_precision"] = keeps_precision == "True"
        desc_of(op).attrs = found | desc_of(op).attrs
