"""Lets a loop stay a subgraph although a turn could change a size, on the bet that none does.

The loop stops at the first turn that breaks an assumption. Whether one does is asked before the
program is compiled, and then the loop is unrolled after all.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

import staticflow._engine.graph as g
from staticflow._engine.compiler.tracing.tracer import NeedsUnrolling, Tracer, rule
from staticflow._engine.graph import Value
from staticflow._engine.ops import lookup
from staticflow._engine.ops.axes import flattened, moved, part
from staticflow._engine.ops.gathering import set_rows
from staticflow._engine.ops.slicing import fitted, region_for
from staticflow._engine.ops.stand_ins import read_stand_ins
from staticflow._engine.program import Operator
from staticflow._engine.program.operator import desc_of


def assume(tracer: Tracer, *facts: Value) -> None:
    if tracer.assumptions is None:
        raise NeedsUnrolling
    tracer.assumptions += facts


def as_position(x: Value) -> Value:
    return g.cast(g.reshape(x, ()), g.INT64)


@rule("slice")
@rule("strided_slice")
@rule("set_value")
def _slice(tracer: Tracer, op: Operator) -> None:
    """Trace a slice. If its bounds move from turn to turn, assume that its length stays."""
    definition = lookup(op.type)
    assert definition
    inputs = {slot: tracer.inputs(op, slot) for slot in desc_of(op).inputs}
    attrs = {"strides": [1] * len(desc_of(op).attrs["axes"]), **desc_of(op).attrs}
    try:
        attrs |= read_stand_ins(definition.stand_ins, inputs, attrs)
    except NeedsUnrolling:
        if op not in tracer.regions:
            raise
        bounds = [
            _entries(inputs.get(slots.whole), inputs.get(slots.entries))
            or [g.full((), number, g.INT64) for number in attrs[name]]
            for name, slots in definition.stand_ins.items()
        ]
        tracer.write_results(op, {"Out": [_moving_slice(tracer, op, bounds)]})
        return
    operands = {slot: values for slot, values in inputs.items() if slot in definition.inputs}
    tracer.write_results(op, tracer.results(op, operands, attrs))
    numbers = attrs["starts"], attrs["ends"], attrs.get("steps", attrs["strides"])
    if len(operands) < len(inputs):
        shape = inputs["Input"][0].shape
        tracer.regions[op], _ = region_for(shape, attrs["axes"], numbers, _dropped_axes(op))


def _dropped_axes(op: Operator) -> Sequence[int]:
    attrs = desc_of(op).attrs
    axes: Sequence[int] = attrs.get("decrease_axis", attrs.get("decrease_axes", ()))
    return axes


def _moving_slice(tracer: Tracer, op: Operator, bounds: Sequence[Sequence[Value]]) -> Value:
    """Read or write a slice whose bounds are known only in the run.

    `bounds` holds the starts, the ends and perhaps the steps.
    """
    (x,), region, dropped = tracer.inputs(op, "Input"), tracer.regions[op], _dropped_axes(op)
    if len(region) != x.ndim:
        raise NeedsUnrolling
    positions = {}
    for axis, start, end, *steps in zip(desc_of(op).attrs["axes"], *bounds, strict=True):
        (_, length, step), size = region[axis], x.shape[axis]
        if not 0 < length <= size or step < 0:
            raise NeedsUnrolling
        if axis in dropped:
            assume(tracer, start >= -size, start < size)
        else:
            extent = _clamped(end, size) - _clamped(start, size)
            assume(tracer, extent > (length - 1) * step, extent <= length * step)
            assume(tracer, *[g.equal(given, step) for given in steps])
        positions[axis % x.ndim] = _clamped(start, size) + g.iota((length,)) * step
    whole = [positions[i].shape[0] if i in positions else size for i, size in enumerate(x.shape)]
    shape = tuple(size for axis, size in enumerate(whole) if axis not in dropped)
    # The axis of which the least is taken goes first, so that no step touches the whole tensor.
    cuts = sorted(positions.items(), key=lambda cut: whole[cut[0]] / x.shape[cut[0]])
    if op.type != "set_value":
        return g.reshape(functools.reduce(_taken, cuts, x), shape)
    (value,) = tracer.inputs(op, "ValueTensor")
    return _written(x, cuts, g.reshape(fitted(value, shape), whole))


def _entries(whole: Sequence[Value] | None, entries: Sequence[Value] | None) -> list[Value]:
    if whole:
        entries = [part(flattened(whole[0]), 0, i, 1) for i in range(whole[0].type.size)]
    return list(map(as_position, entries or ()))


def _clamped(bound: Value, size: int) -> Value:
    return g.minimum(g.maximum(g.where(bound < 0, bound + size, bound), 0), size)


def _taken(x: Value, cut: tuple[int, Value]) -> Value:
    axis, positions = cut
    return moved(g.Take()(moved(x, axis, 0), positions), 0, axis)


def _written(x: Value, cuts: Sequence[tuple[int, Value]], value: Value) -> Value:
    if not cuts:
        return value
    axis, positions = cuts[0]
    rows = _written(_taken(x, cuts[0]), cuts[1:], value)
    return moved(set_rows(moved(x, axis, 0), positions, moved(rows, axis, 0)), 0, axis)
