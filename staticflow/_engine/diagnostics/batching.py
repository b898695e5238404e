"""Tells whether micro-batches add up to one big batch and, where they do not, why."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import staticflow._engine.graph as g
from staticflow._engine.backends.environment import current_backend
from staticflow._engine.backends.reference import REFERENCE
from staticflow._engine.backends.runner import Backend
from staticflow._engine.diagnostics.comparison import mismatch
from staticflow._engine.diagnostics.trials import (
    Outcome,
    Trials,
    changed,
    provenances_of,
    serial,
    usable_memory,
)
from staticflow._engine.graph import Array, Graph, Origin, Phase, Value, known
from staticflow._engine.graph.primitives.neural import Normalize
from staticflow._engine.plan.plan import Plan, Task
from staticflow._engine.plan.slots import Slot, SlotKind
from staticflow._engine.program import BACKWARD_OP, Role
from staticflow._engine.program.operator import desc_of, role_of
from staticflow._engine.program.scope import store_of
from staticflow._engine.runtime.ipu_program import IpuProgram, compilation_of

_REDUCTION = "accumulation_and_replication_reduction_type"

_Pieces = dict[str, list[Array]]


@dataclass(frozen=True)
class Cause:
    """An op that keeps micro-batches from adding up to one big batch."""

    kind: str
    """One of batch_norm, random, token_count, reduction and rows_mixed."""
    op: str
    source: str
    explanation: str

    def __str__(self) -> str:
        return f"{self.op} ({self.source}): {self.explanation}"


def _cause(kind: str, origin: Origin, explanation: str) -> Cause:
    return Cause(kind, origin.op, origin.source, explanation)


class Batching:
    """The micro-batches of a run's first update, or all those of a run of inference."""

    def __init__(
        self, trials: Trials, compiled: IpuProgram, feed: Mapping[str, Any], tolerance: float
    ) -> None:
        self._trials, self._compiled, self._tolerance = trials, compiled, tolerance
        settings, types = compilation_of(compiled).settings, compilation_of(compiled).types
        self.count = settings.micro_batches * settings.replicas
        self._feed = {
            name: array.reshape(compilation_of(compiled).count, *types[name].shape)[: self.count]
            for name, array in zip(types, compilation_of(compiled).inputs.arrays(feed), strict=True)
        }
        self._losses, self._gradients = self._training() if settings.training else ([], [])
        self._results = self._gradients or compiled.fetch_names
        self._strategy = changed(
            serial(compilation_of(compiled).strategy),
            is_training=False,
            num_ipus=1,
            batches_per_step=1,
            accumulation_factor=1,
            replicated_graph_count=1,
            enable_gradient_accumulation=False,
            enable_replicated_graphs=False,
            **{"automatic_loss_scaling_settings.enabled": False},
        )

    def _training(self) -> tuple[list[str], list[str]]:
        """Name the losses, and the gradients that an optimizer reads."""
        ops = self._trials.program.global_block().ops
        read = {name for op in ops if role_of(op) is Role.OPTIMIZE for name in op.input_arg_names}
        passes = [op for op in ops if op.type == BACKWARD_OP and read & {*op.output("Grads")}]
        losses = [name for op in passes for name in op.input("Targets")]
        return losses, [name for op in passes for name in op.output("Grads") if name in read]

    def study(self) -> tuple[float | None, list[Cause]]:
        """Return the relative gap to one big batch, if one can be run, and its causes."""
        plan = compilation_of(
            self._compile([*self._losses, *self._results], REFERENCE)
        ).executable.plan
        runs = self._both_ways(self._results, plan)
        if runs is None:
            return None, list(self._suspects(plan))
        whole, pieces = runs
        averages = compilation_of(self._compiled).settings.averages
        gap = self._gap(whole, pieces, averages)
        if gap <= self._tolerance:
            return gap, []
        if self._gradients and self._gap(whole, pieces, not averages) <= self._tolerance:
            return gap, [self._wrong_reduction(averages)]
        return gap, list(self._suspects(plan)) or list(self._first_to_mix_rows(plan))

    def _compile(
        self, names: Sequence[str], backend: Backend, feed: Mapping[str, Array] | None = None
    ) -> IpuProgram:
        shapes = {
            name: x.shape for name, x in (feed or compilation_of(self._compiled).types).items()
        }
        # Only an input that something needs may be given a shape.
        return self._trials.compile(self._strategy, [*names, *shapes], backend, shapes)

    def _micro_batches(self) -> Iterator[dict[str, Array]]:
        for i in range(self.count):
            yield {name: array[i, ...] for name, array in self._feed.items()}

    def _both_ways(self, names: Sequence[str], plan: Plan) -> tuple[Outcome, _Pieces] | None:
        """Run one big batch, and then its pieces. Gradients are summed, and the rest stacked."""
        trials, declared = self._trials, compilation_of(self._compiled).inputs.types
        nbytes = sum(x.type.nbytes for x in _nodes(plan) if x.type is not g.BUNDLE)
        is_fixed = not declared or any(known(*type.shape[:1]) for type in declared.values())
        if is_fixed or self.count * nbytes > usable_memory():
            return None
        feed = {name: np.concatenate(array) for name, array in self._feed.items()}
        try:
            big = self._compile(names, current_backend(), feed)
        except ValueError:  # The model spells out the size of its micro-batch somewhere.
            return None
        whole = trials.run(big, feed)
        small = self._compile(names, current_backend())
        parts: _Pieces = {name: [] for name in names}
        for micro_batch in self._micro_batches():
            fetched = trials.run(small, micro_batch).fetched
            for name in names:
                so_far = parts[name].pop() if name in self._gradients and parts[name] else 0
                parts[name].append(so_far + _bare(fetched[name]))
        return whole, parts

    def _gap(self, whole: Outcome, pieces: _Pieces, averages: bool) -> float:
        error = norm = 0.0
        for name in self._results:
            expected, parts = _bare(whole.fetched[name]), pieces[name]
            if self._gradients:
                readings = [parts[0] / (self.count if averages else 1)]
            else:
                readings = _readings(parts, expected)
            error += min((np.sum((x - expected) ** 2) for x in readings), default=0)
            norm += np.sum(expected**2)
        return math.sqrt(error / (norm or 1))

    def _wrong_reduction(self, averages: bool) -> Cause:
        ops = self._trials.program.global_block().ops
        op = next(op for op in reversed(ops) if self._losses[0] in op.output_arg_names)
        loss_is, strategy_does, remedy = (
            ("sum", "averages", "0 (Sum)") if averages else ("mean", "sums", "1 (Mean)")
        )
        explanation = (
            f"the loss is a {loss_is} over rows, but the strategy {strategy_does} gradients, so "
            f"they are off by a factor of {self.count}. Set {_REDUCTION} to {remedy}"
        )
        return Cause("reduction", op.type, desc_of(op).source, explanation)

    def _suspects(self, plan: Plan) -> Iterator[Cause]:
        """Find the ops that are known to work per micro-batch. It needs no big batch."""
        for task in plan.tasks:
            depends = {
                x: {slot.kind}
                for x, slot in zip(task.graph.inputs, task.sources, strict=True)
                if isinstance(slot, Slot)
            }
            causes: dict[Cause, None] = {}
            for node in task.graph.nodes:
                kinds = [depends.get(x, set()) for x in node.operands]
                depends[node] = set().union(*kinds)
                if node.site.phase is Phase.FORWARD and (x := self._suspect(node, kinds, task)):
                    causes[x] = None
            yield from causes

    def _suspect(self, node: Value, kinds: Sequence[set[SlotKind]], task: Task) -> Cause | None:
        """The `kinds` are those of the inputs that each operand depends on."""
        origin = node.origin
        if isinstance(node.primitive, Normalize) and g.Trait.BATCH_STATISTICS in node.traits:
            explanation = (
                "batch norm takes its statistics from each micro-batch. A norm of single rows, "
                "such as layer norm, would not"
            )
            return _cause("batch_norm", origin, explanation)
        if (
            any(x.type == g.KEY and not x.operands for x in node.operands)
            and {SlotKind.KEY} in kinds
        ):
            explanation = (
                "each micro-batch draws random numbers of its own, from the same distribution"
            )
            return _cause("random", origin, explanation)
        if (
            isinstance(node.primitive, g.Div)
            and SlotKind.FEED in kinds[1]
            and SlotKind.KEY not in kinds[1]
        ):
            divisor = node.operands[1]
            while isinstance(divisor.primitive, g.Rearrangement):
                divisor = divisor.operands[0]
            if divisor.type.size == 1 and len(counts := self._values_of(divisor, task)) > 1:
                explanation = (
                    f"each micro-batch divides by its own token count, from {min(counts):.6g} to "
                    f"{max(counts):.6g} here, which overweights the sparse ones. Sum the loss, "
                    "and divide by a number that they share"
                )
                return _cause("token_count", origin, explanation)
        return None

    def _values_of(self, count: Value, task: Task) -> set[float]:
        """Return the values in all micro-batches, or none unless feeds and tables decide them."""
        graph = Graph(task.graph.inputs, (count,))
        used = {count, *(x for node in graph.nodes for x in node.operands)}
        slots = {
            x: slot
            for x, slot in zip(graph.inputs, task.sources, strict=True)
            if x in used and isinstance(slot, Slot)
        }
        trained = {x.name for x in self._trials.program.all_parameters() if x.trainable}
        if any(slot.name in trained for slot in slots.values()) or any(g.host_calls_in(graph)):
            return set()
        graph, values = Graph(tuple(slots), (count,)), set()
        for feed in self._micro_batches():
            arrays = [
                feed.get(x.name, store_of(self._trials.scope).array(x.name)) for x in slots.values()
            ]
            values.add(float(g.evaluate(graph, [np.asarray(x) for x in arrays])[0].item()))
        return values

    def _first_to_mix_rows(self, plan: Plan) -> Iterator[Cause]:
        ops = self._trials.program.global_block().ops
        forward = {
            name for op in ops if role_of(op) is Role.FORWARD for name in op.output_arg_names
        }
        names = [name for name in self._trials.variables(self._compiled) if name in forward]
        if not (runs := self._both_ways(names, plan)):
            return
        whole, pieces = runs
        origins = {slot.name: x.origin for slot, x in provenances_of(whole.plan).items()}
        for name in names:
            expected = _bare(whole.fetched[name])
            readings = _readings(pieces[name], expected)
            if readings and all(mismatch(x, expected, self._tolerance) for x in readings):
                explanation = "its result depends on which rows share a micro-batch"
                yield _cause("rows_mixed", origins[name], explanation)
                return


def _nodes(plan: Plan) -> list[Value]:
    return [node for task in plan.tasks for node in task.graph.nodes]


def _bare(fetched: Array) -> Array:
    return fetched[0, 0, 0, ...].astype("float64")


def _readings(parts: Sequence[Array], whole: Array) -> list[Array]:
    """Return each way in which the micro-batches' results could make up the big batch's."""
    if parts[0].shape == whole.shape:
        return [np.asarray(x(parts, axis=0)) for x in (np.mean, np.sum, np.max, np.min)]
    grown = [axis for axis, size in enumerate(parts[0].shape) if size != whole.shape[axis]]
    joined = np.concatenate(parts, grown[0]) if len(grown) == 1 else None
    return [joined] if joined is not None and joined.shape == whole.shape else []
