"""Lists a compiled Program's ops in the layout of PopART's JSON dump."""

from __future__ import annotations

import json

from staticflow._engine.program import Operator, Program
from staticflow._engine.program.operator import desc_of
from staticflow.poptorch._errors import Error

_UPDATES = {
    "sgd": ["SGD0VarUpdate"],
    "momentum": ["SGD2VarUpdate"],
    **{op_type: ["AdamUpdater", "AdamVarUpdate"] for op_type in ("adam", "adamw", "lamb")},
    "rmsprop": ["RMSPropUpdater", "ScaledVarUpdate"],
}
"""PopART's ops for the work of each update op. Any other op goes by its own name."""


def popart_ir(program: Program) -> str:
    ops = program.global_block().ops
    if not ops:
        raise Error("a loaded executable holds compiled graphs, and no list of ops")
    entries = [
        {
            "type": popart_type,
            "op": op.type,
            "inputs": [{"name": name} for name in op.input_arg_names],
            "outputs": [{"name": name} for name in op.output_arg_names],
            "attributes": {
                theirs: str(op.attr(ours))
                for theirs, ours in [
                    ("__ipu_number", "ipu_index"),
                    ("__pipeline_stage", "ipu_stage"),
                ]
                if op.has_attr(ours)
            },
            "source": desc_of(op).source,
        }
        for op in ops
        for popart_type in _popart_types(op)
    ]
    return json.dumps({"maingraph": entries})


def _popart_types(op: Operator) -> list[str]:
    is_combined = op.type == "momentum" and "Step" in op.input_names
    return ["SGD1VarUpdate"] if is_combined else _UPDATES.get(op.type, [op.type])
