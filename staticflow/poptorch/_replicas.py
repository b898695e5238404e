"""What becomes of the buffers that the replicas of a model write."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from staticflow._engine.graph import Array
from staticflow._engine.plan.slots import EACH_REPLICA
from staticflow._engine.program import Program, Variable
from staticflow._engine.program.block import declare_variable
from staticflow._engine.program.scope import Scope, store_of
from staticflow._engine.program.variable import type_of
from staticflow.poptorch._errors import Error
from staticflow.poptorch._options import Options

_STATISTICS = "running_mean", "running_var", "num_batches_tracked"


def declare_own_buffers(program: Program, options: Options, training: bool) -> dict[str, Array]:
    """Give each replica a row for the state that the forward pass writes, if it is to keep one."""
    block, count = program.global_block(), options._replicas(training)
    names = dict.fromkeys(name for op in block.ops for name in op.output_arg_names)
    written = [x for x in map(block.var, names) if x.persistable and count > 1]
    if not options.broadcast_buffers:
        types = {x.name + EACH_REPLICA: type_of(x).with_shape((count, *x.shape)) for x in written}
        for name, type in types.items():
            declare_variable(block, Variable(block, name, type, persistable=True))
        return {name: np.zeros(*type) for name, type in types.items()}
    if training and (others := [x.name for x in written if not x.name.endswith(_STATISTICS)]):
        raise Error(
            f"each replica writes '{others[0]}' in its own way; call "
            "Options.broadcastBuffers(False) to let their buffers differ"
        )
    return {}


def restart_replicas(scope: Scope, names: Iterable[str]) -> None:
    """Give every replica the values of these buffers that have just been uploaded."""
    store = store_of(scope)
    for name in names:
        if store.has(rows := name + EACH_REPLICA):
            shape = np.shape(store.array(rows))  # type: ignore[arg-type]
            store.set_all({rows: np.broadcast_to(np.asarray(store.array(name)), shape)})
