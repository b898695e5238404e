"""Finds the outputs that list each image's detections.

Their number depends on data, so an Executor runs the network twice: for the count, and for the
rows. Where the rows only leave the model, a Predictor fetches them padded, and cuts them itself.
"""

from __future__ import annotations

from staticflow._engine.formats.dialect.pruning import only_copies
from staticflow._engine.ops.suppression import COUNT_SLOTS
from staticflow._engine.program import Program
from staticflow._engine.program.operator import desc_of


def counts_by_output(program: Program) -> dict[str, str]:
    """Map each list of detections to the variable that counts them, and pad those that can be."""
    ops, found = program.global_block().ops, dict[str, str]()
    for position, op in enumerate(ops):
        if op.type not in COUNT_SLOTS:
            continue
        slots, is_read = desc_of(op).outputs, False
        lists = {*slots["Out"], *slots.get("Index", ())}
        for later in ops[position + 1 :]:
            if not lists.isdisjoint(later.input_arg_names):
                is_read |= not only_copies(later)
                lists.update(later.output_arg_names if only_copies(later) else ())
        found |= dict.fromkeys(lists, slots[COUNT_SLOTS[op.type]][0])
        desc_of(op).attrs["padded"] = not is_read
    return found
