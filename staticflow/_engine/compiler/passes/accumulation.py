"""Lets one update follow many micro-batches: sums gradients, and carries running statistics."""

from __future__ import annotations

import functools
import operator
from collections.abc import Container, Mapping
from typing import NamedTuple

import staticflow._engine.graph as g
from staticflow._engine.compiler.dataflow import Dataflow
from staticflow._engine.compiler.passes.rounding import key_for, stochastic_cast
from staticflow._engine.compiler.passes.sparsity.rows import (
    Sparsity,
    Touched,
    is_few,
    is_sparse_gradient,
)
from staticflow._engine.compiler.placement import PlacementError
from staticflow._engine.compiler.request import Request
from staticflow._engine.graph import DType, Phase, TensorType, Value
from staticflow._engine.ops.dtypes import dtype_from_code
from staticflow._engine.plan.slots import (
    COUNTER,
    EACH_REPLICA,
    GRADIENT_SUM,
    REPLICA,
    SHARED_KEY,
    Slot,
    SlotKind,
)
from staticflow._engine.strategy.settings import Settings

_FIRST_SUM = 1 << 31
"""The first number for the random roundings of sums, far from those of roundings within ops."""


def accumulate(flow: Dataflow, request: Request) -> Dataflow:
    ops, settings = request.ops, request.settings
    if settings.micro_batches * settings.replicas == 1:
        return flow
    dtypes = {
        op.attr("summed_gradient"): dtype_from_code(op.attr("sum_dtype"))
        for op in ops
        if op.has_attr("summed_gradient")
    }
    return _Accumulator(flow, settings, dtypes, request.block.vars).run()


class _Sum(NamedTuple):
    """A gradient as the update reads it, and what to divide it by for the mean."""

    total: Value
    terms: int


class _Accumulator:
    def __init__(
        self,
        flow: Dataflow,
        settings: Settings,
        dtypes: Mapping[str, DType],
        variables: Container[str],
    ) -> None:
        self._flow, self._settings, self._dtypes = flow, settings, dtypes
        self._reads, self._writes = dict(flow.reads), dict[Slot, Value]()
        self._counter = self._read(Slot(SlotKind.COUNTER, "micro-batch", COUNTER))
        self._per_micro_batch: dict[Value, Value] = {}
        self._per_update: dict[Value, Value] = {}
        self._sums: dict[Value, _Sum] = {}
        self._sparsity = Sparsity() if any(map(is_sparse_gradient, flow.graph.nodes)) else None
        self._means: dict[tuple[Value, int], Value] = {}
        self._key = next((x for x, slot in flow.reads.items() if slot.name == SHARED_KEY), None)
        self._carries = {
            slot: Slot(SlotKind.CARRY, slot.name, slot.type)
            for slot, value in flow.writes.items()
            if slot.kind is SlotKind.STATE and value.site.phase is not Phase.UPDATE
        }
        self._rows = {
            slot: self._read(Slot(SlotKind.STATE, name, slot.type.with_shape(shape)))
            for slot in self._carries
            for name, shape in [(slot.name + EACH_REPLICA, (settings.replicas, *slot.type.shape))]
            if name in variables
        }

    def _read(self, slot: Slot) -> Value:
        value = g.placeholder(slot.type, slot.name)
        self._reads[value] = slot
        return value

    def run(self) -> Dataflow:
        flow = self._flow
        summed = set(flow.used_gradients)
        for slot, carry in self._carries.items():  # The update sees the last micro-batch's state.
            with g.originating(flow.writes[slot].provenance.at(Phase.UPDATE)):
                self._per_update[flow.writes[slot]] = g.identity(self._read(carry))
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
                self._writes[slot] = self._per_update[value]
                if slot in self._rows:
                    self._keep_own_row(self._reads[self._rows[slot]], self._per_micro_batch[value])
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
                first = value
                if slot in self._rows:
                    first = g.cast(g.reduce_sum(self._own_row(self._rows[slot]), [0]), value.dtype)
                self._per_micro_batch[value] = g.where(g.equal(self._counter, 0), first, carried)
        return self._per_micro_batch[value]

    def _own_row(self, rows: Value) -> Value:
        """Return zeros but for this replica's row, in a dtype that can be summed."""
        numbers = g.iota(rows.shape[:1] + (1,) * (rows.ndim - 1), COUNTER.dtype)
        numeric = g.cast(rows, g.INT32) if rows.dtype == g.BOOL else rows
        return g.where(g.equal(numbers, self._replica), numeric, 0)

    def _keep_own_row(self, rows: Slot, value: Value) -> None:
        """Write `value` to this replica's row. The sum over the replicas fills in the others."""
        with g.originating(value.provenance):
            own = self._own_row(g.broadcast_to(value, rows.type.shape))
        summed = Slot(SlotKind.CARRY, rows.name + GRADIENT_SUM, own.type)
        self._writes[summed] = own
        with g.originating(value.provenance.at(Phase.UPDATE)):
            self._writes[rows] = g.identity(g.cast(self._read(summed), rows.type.dtype))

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

    def _sum(self, grad: Value, name: str) -> _Sum:
        stored = TensorType(grad.shape, self._dtypes.get(name, grad.dtype))
        with g.originating(grad.provenance):
            if touched := self._few_rows_of(grad):
                return self._collected(grad, touched, name, stored.dtype)
            return self._accumulated(grad, Slot(SlotKind.CARRY, name + GRADIENT_SUM, stored))

    def _accumulated(self, grad: Value, slot: Slot) -> _Sum:
        settings, stored, so_far = self._settings, slot.type, self._read(slot)
        if settings.accumulation > 1:
            grad = g.cast(grad, max(g.wide(grad.dtype), g.wide(stored.dtype)))
            before, k = g.cast(so_far, grad.dtype), g.cast(self._counter, grad.dtype)
            if settings.keeps_running_mean and stored.is_float:
                total = before * (k / (k + 1)) + grad / (k + 1)
            else:
                total = before + grad
            grad = g.where(g.equal(self._counter, 0), grad, total)
        self._writes[slot] = self._rounded(grad, stored.dtype)
        terms = 1 if settings.keeps_running_mean else settings.accumulation
        return _Sum(so_far, settings.replicas * terms)

    def _few_rows_of(self, grad: Value) -> Touched | None:
        """Return the rows outside which `grad` is zero, if a whole update touches few."""
        settings, sparsity = self._settings, self._sparsity
        if not sparsity:
            return None
        lookups, terms = sparsity.lookups(grad), settings.accumulation * settings.replicas
        if lookups and sparsity.number(grad) == 0 and is_few(lookups.count * terms, grad):
            return sparsity.touched(lookups)
        return None

    def _collected(self, grad: Value, touched: Touched, name: str, dtype: DType) -> _Sum:
        """Keep the rows of each micro-batch, and add them up in the update, in the usual order."""
        settings = self._settings
        rows = self._stacked(self._rounded(touched.rows_of(grad), dtype), f"rows of {name}")
        index = self._stacked(touched.index, f"indices of {name}")
        with g.originating(grad.provenance.at(Phase.UPDATE)):
            rows = g.cast(rows, max(g.wide(grad.dtype), g.wide(dtype)))
            by_replica = [
                g.ScatterAdd(grad.shape[0])(
                    *[g.slice_axes(x, {1: g.Span(i, 1)}) for x in (rows, index)]
                )
                for i in range(settings.replicas)
            ]
            total = functools.reduce(operator.add, by_replica)
        return _Sum(total, settings.accumulation * settings.replicas)

    def _stacked(self, x: Value, name: str) -> Value:
        """Return `x` of every micro-batch and replica, along two new axes, as the update reads it.

        Each replica leaves zeros in the places of the others, which the sum over them fills in.
        """
        count, replicas = self._settings.accumulation, self._settings.replicas
        shape = (count, replicas, *x.shape)
        slot = Slot(SlotKind.CARRY, name + GRADIENT_SUM, TensorType(shape, x.dtype))
        stack = self._read(slot)
        if replicas > 1:
            numbers = g.iota((replicas,) + (1,) * x.ndim, COUNTER.dtype)
            x = g.where(g.equal(numbers, self._replica), x, 0)
        turn = g.cast(self._counter, g.INT64)
        self._writes[slot] = g.SetRows()(stack, turn, g.reshape(x, shape[1:]))
        return stack

    @functools.cached_property
    def _replica(self) -> Value:
        return self._read(Slot(SlotKind.COUNTER, REPLICA, COUNTER))

    def _rounded(self, x: Value, dtype: DType) -> Value:
        if self._key is None or not g.is_half(dtype) or x.dtype == dtype:
            return g.cast(x, dtype)
        key = key_for(self._key, x.site, _FIRST_SUM + len(self._sums))
        return stochastic_cast(g.cast(x, g.FLOAT32), dtype, key)

    def _mean(self, grad: Value, reader: Value, dtype: DType) -> Value:
        """Return the combined gradient as `reader` sees it: the sum, or under Mean the mean.

        Each op divides for itself, so that no second copy of the gradients is kept.
        """
        settings, site = self._settings, (grad, reader.site.position)
        total, terms = self._sums[grad]
        with g.originating(grad.provenance.at(Phase.UPDATE)):
            if site not in self._means:
                mean = g.cast(total, g.wide(grad.dtype))
                is_mean = settings.averages and grad.type.is_float
                self._means[site] = mean / terms if is_mean else g.identity(mean)
            return g.cast(self._means[site], dtype)
