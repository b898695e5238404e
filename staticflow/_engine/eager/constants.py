"""The value of a static Variable that follows from constants alone, for Python to branch on."""

from __future__ import annotations

import numpy as np

from staticflow._engine import ops
from staticflow._engine.backends.reference import REFERENCE
from staticflow._engine.compiler.request import Request
from staticflow._engine.compiler.tracing.selection import needed_by
from staticflow._engine.graph import Array
from staticflow._engine.program import Operator, Scope, Variable
from staticflow._engine.program.operator import desc_of, with_nested
from staticflow._engine.program.random_stream import RandomStream
from staticflow._engine.runtime.executables import Executables


def constant_value(variable: Variable) -> Array | None:
    """Return None if it depends on a feed, on state, on chance, or on the turn of a loop."""
    block = variable.block
    if block is not block.program.current_block():
        return None
    needed, written = needed_by(block.ops, [variable.name]), set[str]()
    for op in needed:
        if not written.issuperset(op.input_arg_names) or any(map(_varies, with_nested(op))):
            return None
        written.update(op.output_arg_names)
    if not needed or not all(x in block.vars and not block.vars[x].persistable for x in written):
        return None
    request = Request(block, needed, {}, [variable.name])
    scope, stream = Scope(), RandomStream(0)
    executable = Executables(REFERENCE, "Python reads a constant").find(
        lambda: request, [], scope, stream
    )
    (array,) = executable.run([], scope, stream)
    return np.reshape(array, executable.fetches[0].type.shape)


def _varies(op: Operator) -> bool:
    definition = ops.lookup(op.type)
    return definition is not None and (
        definition.is_random(desc_of(op).attrs) or ops.EFFECT in definition.outputs
    )
