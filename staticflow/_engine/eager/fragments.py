"""Static Programs that a dynamic recording holds as single nodes."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from staticflow._engine.eager.signatures import Signature
from staticflow._engine.ops import lookup
from staticflow._engine.program import Operator, Program, Role, Variable
from staticflow._engine.program.operator import desc_of, role_of
from staticflow._engine.program.variable import type_of

FRAGMENT_OP = "fragment"

_serials = itertools.count()


def fragment(
    program: Program, inputs: Sequence[Variable], outputs: Sequence[Variable]
) -> Signature:
    """Return the signature of a Program with fixed sizes, which must not change afterwards.

    `inputs` lists every variable that it reads before writing it, state included. State that it
    writes is an output like any other.
    """
    attrs = {
        "program": program,
        "inputs": [x.name for x in inputs],
        "outputs": [x.name for x in outputs],
        "is_update": all(role_of(op) is Role.OPTIMIZE for op in program.global_block().ops),
    }
    slots = (("X", len(inputs)),), (("Out", len(outputs)),)
    form = f"{FRAGMENT_OP} {next(_serials)}"
    types = [type_of(x) for x in outputs]
    is_random = any(_draws(op) for block in program.blocks for op in block.ops)
    return Signature(FRAGMENT_OP, form, *slots, attrs, types, is_random=is_random)


def _draws(op: Operator) -> bool:
    definition = lookup(op.type)
    return definition is not None and definition.is_random(desc_of(op).attrs)
