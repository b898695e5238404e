"""Traces a Program's ops, for known feed sizes, to one graph of primitives."""

from __future__ import annotations

from collections.abc import Sequence

import staticflow._engine.compiler.tracing.control_flow  # noqa: F401  (Registers its rules.)
import staticflow._engine.graph as g
from staticflow._engine.compiler.dataflow import TRACKED, Dataflow
from staticflow._engine.compiler.request import Request
from staticflow._engine.compiler.tracing.folding import NeedsProbe
from staticflow._engine.compiler.tracing.tracer import Tracer
from staticflow._engine.compiler.tracing.updates import half_state
from staticflow._engine.graph import Phase, Site, Value
from staticflow._engine.plan.slots import PROBE, Slot, SlotKind
from staticflow._engine.program import BACKWARD_OP, Block, Operator, Role
from staticflow._engine.program.operator import role_of, with_nested
from staticflow._engine.sizes import pinned

_PHASES = {Role.FORWARD: Phase.FORWARD, Role.BACKWARD: Phase.BACKWARD, Role.OPTIMIZE: Phase.UPDATE}


def trace(request: Request) -> Dataflow:
    """Trace the request's ops to a Dataflow.

    If a size depends on data and `request.answers` lacks it, the result is only a probe for it.
    """
    block, ops, feeds, fetches = request.block, request.ops, request.feeds, request.fetches
    settings, answers, placement = request.settings, request.answers, request.placement
    every_op = [x for op in ops for x in with_nested(op)]
    narrow = half_state(every_op, settings.numerics)
    tracer = Tracer(block, feeds, settings, answers, _trained(every_op), narrow, fetches)
    for position, op in enumerate(ops):
        phase = _PHASES[role_of(op)]
        stage = len(placement.ipus) - 1 if phase is Phase.BACKWARD else placement.stages.get(op, 0)
        try:
            with g.answering(tracer.value_of):
                tracer.run(op, Site(position, stage, phase))
        except NeedsProbe as question:
            slot = Slot(SlotKind.FETCH, PROBE, question.value.type)
            return Dataflow(tracer.reads, {slot: question.value}, {}).pruned()
        except (ValueError, TypeError) as error:
            fed = ", ".join(f"'{name}' {list(type.shape)}" for name, type in feeds.items())
            raise type(error)(f"{tracer.origin}: {error}. The inputs have shapes {fed}") from error
    writes = _fetches(tracer, fetches) | _new_state(tracer, block) | _tracked(tracer)
    return Dataflow(tracer.reads, writes, tracer.gradients).with_effects(tracer.effects).pruned()


def _trained(ops: Sequence[Operator]) -> list[Operator]:
    """Return the backward ops whose gradients reach an optimizer, and not by way of another."""
    read: set[str] = set()
    found = []
    for op in reversed(ops):
        if role_of(op) is Role.OPTIMIZE or not read.isdisjoint(op.output_arg_names):
            if op.type == BACKWARD_OP:
                found.append(op)
            else:
                read.update(op.input_arg_names)
    return found[::-1]


def _tracked(tracer: Tracer) -> dict[Slot, Value]:
    automatic = tracer.settings.numerics.automatic
    for name in automatic.tracked if automatic else ():
        grad = tracer.tracked.get(name)
        if grad is None or grad.dtype != g.FLOAT16:
            flaw = "no tensor that the loss has a gradient for" if grad is None else grad.dtype
            raise ValueError(
                f"automatic_loss_scaling_settings.to_track_tensors names '{name}', which is "
                f"{flaw}; name float16 variables of the forward pass"
            )
    return {Slot(SlotKind.CARRY, TRACKED, x.type): x for x in tracer.tracked.values()}


def _fetches(tracer: Tracer, names: Sequence[str]) -> dict[Slot, Value]:
    values = {name: tracer.read(name) for name in names}
    for name, value in values.items():
        if value.type is g.BUNDLE:
            raise TypeError(f"cannot fetch the array '{name}'; fetch what array_read returns")
    return {Slot(SlotKind.FETCH, name, value.type): value for name, value in values.items()}


def _new_state(tracer: Tracer, block: Block) -> dict[Slot, Value]:
    state = {slot.name: slot for slot in tracer.reads.values() if slot.kind is SlotKind.STATE}
    writes = {}
    for name, (*_, value) in tracer.versions.items():
        source = value
        while source.primitive == g.identity:  # A frozen batch norm hands its statistics back.
            (source,) = source.operands
        is_unchanged = source in tracer.reads and tracer.reads[source].name == name
        if not is_unchanged and block.vars[name].persistable:
            slot = state.get(name) or Slot(SlotKind.STATE, name, pinned(value.type))
            if slot.declared:
                with g.originating(value.provenance):
                    value = g.cast(value, slot.type.dtype)
            if slot.type != value.type:
                raise ValueError(f"{value.origin} writes {value.type} to '{name}', a {slot.type}")
            writes[slot] = value
    return writes
