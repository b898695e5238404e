"""Lets one update follow many micro-batches: sums gradients, and carries running statistics."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import staticflow.graph as g
from staticflow.compiler.dataflow import Dataflow, Kind, Slot
from staticflow.compiler.placement import PlacementError
from staticflow.compiler.settings import Settings
from staticflow.graph import DType, Origin, Phase, TensorType, Value
from staticflow.ops.dtypes import dtype_from_code
from staticflow.program import Operator

GRADIENT_SUM = "@SUM"
COUNTER = TensorType((), g.INT32)


def is_gradient_sum(slot: Slot) -> bool:
    return slot.kind is Kind.CARRY and slot.name.endswith(GRADIENT_SUM)


def accumulate(flow: Dataflow, ops: Sequence[Operator], settings: Settings) -> Dataflow:
    if settings.micro_batches * settings.replicas == 1:
        return flow
    dtypes = {
        op.attr("summed_gradient"): dtype_from_code(op.attr("sum_dtype"))
        for op in ops
        if op.has_attr("summed_gradient")
    }
    return _Accumulator(flow, settings, dtypes).run()


def _in_update(origin: Origin) -> Origin:
    return origin._replace(phase=Phase.UPDATE)


class _Accumulator:
    def __init__(self, flow: Dataflow, settings: Settings, dtypes: Mapping[str, DType]) -> None:
        self._flow, self._settings, self._dtypes = flow, settings, dtypes
        self._reads, self._writes = dict(flow.reads), dict[Slot, Value]()
        self._counter = self._read(Slot(Kind.COUNTER, "micro-batch", COUNTER))
        self._per_micro_batch: dict[Value, Value] = {}
        self._per_update: dict[Value, Value] = {}
        self._carries = {
            slot: Slot(Kind.CARRY, slot.name, slot.type)
            for slot, value in flow.writes.items()
            if slot.kind is Kind.STATE and value.origin.phase is not Phase.UPDATE
        }

    def _read(self, slot: Slot) -> Value:
        value = g.placeholder(slot.type, slot.name)
        self._reads[value] = slot
        return value

    def run(self) -> Dataflow:
        flow = self._flow
        updating = [node for node in flow.graph.nodes if node.origin.phase is Phase.UPDATE]
        summed = {x for node in updating for x in node.operands if x in flow.gradients}
        for node in flow.graph.nodes:
            if node.origin.phase is Phase.UPDATE:
                self._per_update[node] = node.rebuilt(self._late(x, node) for x in node.operands)
                continue
            new = self._per_micro_batch[node] = node.rebuilt(
                self._early(x, node) for x in node.operands
            )
            if node in summed:  # At once, so that it fuses with the gradient's last kernel.
                self._per_update[node] = self._sum(new, flow.gradients[node])
        for slot, value in flow.writes.items():
            if slot in self._carries:
                self._writes[self._carries[slot]] = self._per_micro_batch[value]
                with g.originating(_in_update(value.origin)):
                    self._writes[slot] = g.identity(self._read(self._carries[slot]))
            elif slot.kind is Kind.FETCH or value.origin.phase is not Phase.UPDATE:
                self._writes[slot] = self._per_micro_batch.get(value, value)
            else:
                self._writes[slot] = self._per_update[value]
        return Dataflow(self._reads, self._writes, {})

    def _early(self, value: Value, reader: Value) -> Value:
        """Return `value` as a micro-batch sees it."""
        slot = self._flow.reads.get(value)
        if slot not in self._carries:
            return self._per_micro_batch.get(value, value)
        writer = self._flow.writes[slot].origin
        if writer.stage != reader.origin.stage:
            raise PlacementError(
                f"{writer} on stage {writer.stage} writes '{slot.name}' in every micro-batch, so "
                f"{reader.origin} cannot read it on stage {reader.origin.stage}; use one stage"
            )
        if value not in self._per_micro_batch:
            with g.originating(writer):
                carried = self._read(self._carries[slot])
                self._per_micro_batch[value] = g.where(g.equal(self._counter, 0), value, carried)
        return self._per_micro_batch[value]

    def _late(self, value: Value, reader: Value) -> Value:
        """Return `value` as the update sees it, computing it anew if no micro-batch changes it."""
        for node in g.ancestors([value], stop=self._per_update):
            slot = self._flow.reads.get(node)
            if slot and (slot.kind is Kind.FEED or slot in self._carries):
                raise ValueError(
                    f"{reader.origin} is part of the update, but depends on '{slot.name}', which "
                    "differs between micro-batches. Only gradients are combined for an update; "
                    "remove that dependence, or run one micro-batch on one replica"
                )
            operands = [self._per_update[x] for x in node.operands]
            self._per_update[node] = node if slot else node.rebuilt(operands, reader.origin)
        return self._per_update[value]

    def _sum(self, grad: Value, name: str) -> Value:
        """Add `grad` to an accumulator, and return the gradient that the update gets."""
        stored, dtype = TensorType(grad.shape, self._dtypes.get(name, grad.dtype)), grad.dtype
        settings, slot = self._settings, Slot(Kind.CARRY, name + GRADIENT_SUM, stored)
        terms = settings.replicas * (1 if settings.keeps_running_mean else settings.accumulation)
        with g.originating(grad.origin):
            grad = g.cast(grad, max(dtype, stored.dtype))
            if settings.accumulation > 1:
                so_far, k = g.cast(self._read(slot), grad.dtype), g.cast(self._counter, grad.dtype)
                if settings.keeps_running_mean:
                    total = so_far * (k / (k + 1)) + grad / (k + 1)
                else:
                    total = so_far + grad
                grad = g.where(g.equal(self._counter, 0), grad, total)
            self._writes[slot] = g.cast(grad, stored.dtype)
        with g.originating(_in_update(grad.origin)):
            return g.cast(self._read(slot), dtype) / (terms if settings.averages else 1)
