"""Lets one update follow many micro-batches: sums gradients, and carries running statistics."""

from __future__ import annotations

from collections.abc import Mapping

import staticflow._engine.graph as g
from staticflow._engine.compiler.dataflow import Dataflow
from staticflow._engine.compiler.passes.rounding import key_for, stochastic_cast
from staticflow._engine.compiler.placement import PlacementError
from staticflow._engine.compiler.request import Request
from staticflow._engine.graph import DType, Phase, TensorType, Value
from staticflow._engine.ops.dtypes import dtype_from_code
from staticflow._engine.plan.slots import COUNTER, GRADIENT_SUM, SHARED_KEY, Slot, SlotKind
from staticflow._engine.strategy.settings import Settings

_FIRST_SUM = 1 << 31
"""Numbers the roundings of sums apart from those within ops."""


def accumulate(flow: Dataflow, request: Request) -> Dataflow:
    ops, settings = request.ops, request.settings
    if settings.micro_batches * settings.replicas == 1:
        return flow
    dtypes = {
        op.attr("summed_gradient"): dtype_from_code(op.attr("sum_dtype"))
        for op in ops
        if op.has_attr("summed_gradient")
    }
    return _Accumulator(flow, settings, dtypes).run()


class _Accumulator:
    def __init__(self, flow: Dataflow, settings: Settings, dtypes: Mapping[str, DType]) -> None:
        self._flow, self._settings, self._dtypes = flow, settings, dtypes
        self._reads, self._writes = dict(flow.reads), dict[Slot, Value]()
        self._counter = self._read(Slot(SlotKind.COUNTER, "micro-batch", COUNTER))
        self._per_micro_batch: dict[Value, Value] = {}
        self._per_update: dict[Value, Value] = {}
        self._sums: dict[Value, Value] = {}
        self._means: dict[tuple[Value, int], Value] = {}
        self._key = next((x for x, slot in flow.reads.items() if slot.name == SHARED_KEY), None)
        self._carries = {
            slot: Slot(SlotKind.CARRY, slot.name, slot.type)
            for slot, value in flow.writes.items()
            if slot.kind is SlotKind.STATE and value.site.phase is not Phase.UPDATE
        }

    def _read(self, slot: Slot) -> Value:
        value = g.placeholder(slot.type, slot.name)
        self._reads[value] = slot
        return value

    def run(self) -> Dataflow:
        flow = self._flow
        updating = [node for node in flow.graph.nodes if node.site.phase is Phase.UPDATE]
        summed = {x for node in updating for x in node.operands if x in flow.gradients}
        for node in flow.graph.nodes:
            if node.site.phase is Phase.UPDATE:
                if g.is_widening(node) and node.operands[0] in summed:
                    self._per_update[node] = self._mean(node.operands[0], node, node.dtype)
                else:
                    self._per_update[node] = node.rebuilt(
                        self._late(x, node) for x in node.operands
                    )
                continue
            new = self._per_micro_batch[node] = node.rebuilt(
                self._early(x, node) for x in node.operands
            )
            if node in summed:  # At once, so that it fuses with the gradient's last kernel.
                self._sums[node] = self._sum(new, flow.gradients[node])
        for slot, value in flow.writes.items():
            if slot in self._carries:
                self._writes[self._carries[slot]] = self._per_micro_batch[value]
                with g.originating(value.provenance.at(Phase.UPDATE)):
                    self._writes[slot] = g.identity(self._read(self._carries[slot]))
            elif slot.kind is SlotKind.FETCH or value.site.phase is not Phase.UPDATE:
                self._writes[slot] = self._per_micro_batch.get(value, value)
            else:
                self._writes[slot] = self._per_update[value]
        return Dataflow(self._reads, self._writes, {})

    def _early(self, value: Value, reader: Value) -> Value:
        """Return `value` as a micro-batch sees it."""
        slot = self._flow.reads.get(value)
        if slot not in self._carries:
            return self._per_micro_batch.get(value, value)
        writer = self._flow.writes[slot]
        if writer.site.stage != reader.site.stage:
            raise PlacementError(
                f"{writer.origin} on stage {writer.site.stage} writes '{slot.name}' in every "
                f"micro-batch, so {reader.origin} cannot read it on stage {reader.site.stage}; "
                "use one stage"
            )
        if value not in self._per_micro_batch:
            with g.originating(writer.provenance):
                carried = self._read(self._carries[slot])
                self._per_micro_batch[value] = g.where(g.equal(self._counter, 0), value, carried)
        return self._per_micro_batch[value]

    def _late(self, value: Value, reader: Value) -> Value:
        """Return `value` as the update sees it, computing it anew if no micro-batch changes it."""
        if value in self._sums:
            return self._mean(value, reader, value.dtype)
        for node in g.ancestors([value], stop=self._per_update):
            slot = self._flow.reads.get(node)
            if slot and (slot.kind is SlotKind.FEED or slot in self._carries):
                raise ValueError(
                    f"{reader.origin} is part of the update, but depends on '{slot.name}', which "
                    "differs between micro-batches. Only gradients are combined for an update; "
                    "remove that dependence, or run one micro-batch on one replica"
                )
            operands = [self._per_update[x] for x in node.operands]
            self._per_update[node] = node if slot else node.rebuilt(operands, reader.provenance)
        return self._per_update[value]

    def _sum(self, grad: Value, name: str) -> Value:
        """Add `grad` to an accumulator, and return that as the update reads it."""
        stored = TensorType(grad.shape, self._dtypes.get(name, grad.dtype))
        settings, slot = self._settings, Slot(SlotKind.CARRY, name + GRADIENT_SUM, stored)
        with g.originating(grad.provenance):
            if settings.accumulation > 1:
                grad = g.cast(grad, max(g.wide(grad.dtype), g.wide(stored.dtype)))
                so_far, k = g.cast(self._read(slot), grad.dtype), g.cast(self._counter, grad.dtype)
                if settings.keeps_running_mean and stored.is_float:
                    total = so_far * (k / (k + 1)) + grad / (k + 1)
                else:
                    total = so_far + grad
                grad = g.where(g.equal(self._counter, 0), grad, total)
            self._writes[slot] = self._rounded(grad, stored.dtype)
            return self._read(slot)

    def _rounded(self, x: Value, dtype: DType) -> Value:
        if self._key is None or not g.is_half(dtype) or x.dtype == dtype:
            return g.cast(x, dtype)
        key = key_for(self._key, x.site, _FIRST_SUM + len(self._sums))
        return stochastic_cast(g.cast(x, g.FLOAT32), dtype, key)

    def _mean(self, grad: Value, reader: Value, dtype: DType) -> Value:
        """Each op divides for itself, so that no second copy of the gradients is kept."""
        settings, total, site = self._settings, self._sums[grad], (grad, reader.site.position)
        terms = settings.replicas * (1 if settings.keeps_running_mean else settings.accumulation)
        with g.originating(grad.provenance.at(Phase.UPDATE)):
            if site not in self._means:
                mean = g.cast(total, g.wide(grad.dtype))
                is_mean = settings.averages and grad.type.is_float
                self._means[site] = mean / terms if is_mean else g.identity(mean)
            return g.cast(self._means[site], dtype)
