"""Replaces the ops of a Program one by one, and collects those that cannot be replaced."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import staticflow._engine.graph as g
from staticflow._engine import ops
from staticflow._engine.graph import TensorType
from staticflow._engine.program import Block, Operator, Program, Variable
from staticflow._engine.program.block import add_variable, is_name_taken, replace_ops
from staticflow._engine.program.labels import LABELS
from staticflow._engine.program.operator import desc_of, sub_blocks_of
from staticflow._engine.program.variable import type_of

Names = str | Sequence[str]
Rule = Callable[["Rewriter", Operator], None]


class Rules(dict[str, Rule]):
    def of(self, *op_types: str) -> Callable[[Rule], Rule]:
        def register(rule: Rule) -> Rule:
            self.update(dict.fromkeys(op_types, rule))
            return rule

        return register


def unchanged(out: Rewriter, op: Operator) -> None:
    out.keep(op)


def new_variable(block: Block, stem: str, type: TensorType) -> Variable:
    """The name depends on the Program alone, and not on the counters of the process."""
    name, repeats = stem, 0
    while is_name_taken(block, name):
        repeats += 1
        name = f"{stem}_{repeats}"
    return add_variable(block, Variable(block, name, type, stop_gradient=not type.is_float))


def result_types(op: Operator) -> dict[str, list[TensorType]]:
    definition = ops.lookup(op.type)
    assert definition
    operands = {
        slot: [g.placeholder(type_of(op.block._var_recursive(name))) for name in names]
        for slot, names in desc_of(op).inputs.items()
    }
    results = definition.apply(operands, desc_of(op).attrs, g.placeholder(g.KEY))
    return {slot: [x.type for x in values] for slot, values in results.items()}


class Rewriter:
    """Stands at one op, and emits the ops that take its place."""

    def __init__(self, op: Operator, accept: Callable[[Operator], object]) -> None:
        self.block, self._op, self.keep = op.block, op, accept

    def type_of(self, name: str) -> TensorType:
        return type_of(self.block._var_recursive(name))

    def variable(self, role: str, type: TensorType) -> str:
        stem = next(iter(self._op.output_arg_names), self._op.type)
        return new_variable(self.block, f"{stem}.{role}", type).name

    def emit(
        self, op_type: str, inputs: Mapping[str, Names], into: Names = (), **attrs: Any
    ) -> str:
        """Append an op of staticflow's. Its first slot writes `into`, or else a new variable."""
        return self.emit_all(op_type, inputs, into, **attrs)[0]

    def emit_all(
        self, op_type: str, inputs: Mapping[str, Names], into: Names = (), **attrs: Any
    ) -> list[str]:
        labels = {
            name: desc_of(self._op).attrs[name]
            for name in LABELS
            if name in desc_of(self._op).attrs
        }
        slots = {slot: _listed(names) for slot, names in inputs.items() if names}
        op = Operator(self.block, op_type, slots, {}, attrs | labels, desc_of(self._op).source)
        for slot, types in result_types(op).items():
            given = [] if desc_of(op).outputs else _listed(into)
            desc_of(op).outputs[slot] = given or [self.variable(op_type, type) for type in types]
        results = [name for names in desc_of(op).outputs.values() for name in names]
        self.keep(op)
        return results

    def finish(self, op: Operator, op_type: str, inputs: Mapping[str, Names], **attrs: Any) -> None:
        """Keep `op`, with its outputs and what is left of its attributes, as another op."""
        op.type, desc_of(op).attrs = op_type, desc_of(op).attrs | attrs
        desc_of(op).inputs = {slot: _listed(names) for slot, names in inputs.items()}
        self.keep(op)

    def intercept(self, op: Operator, slot: str) -> tuple[str, str]:
        """Keep `op`, writing a new variable. Return that and the one that it used to write."""
        (result,), (type,) = op.output(slot), result_types(op)[slot]
        desc_of(op).outputs[slot] = [self.variable("inner", type)]
        self.keep(op)
        return desc_of(op).outputs[slot][0], result

    def full(self, shape: Sequence[int], value: float, dtype: g.DType) -> str:
        code = ops.dtype_code(dtype)
        return self.emit("fill_constant", {}, shape=list(shape), dtype=code, str_value=str(value))

    def constant(self, values: g.Array, into: Names = ()) -> str:
        code = ops.dtype_code(values.dtype)
        return self.emit("assign_value", {}, into, shape=[*values.shape], dtype=code, values=values)

    def cast(self, x: str, dtype: g.DType, into: Names = ()) -> str:
        if self.type_of(x).dtype == dtype and not into:
            return x
        return self.emit("cast", {"X": x}, into, out_dtype=ops.dtype_code(dtype))

    def broadcast(self, *names: str) -> list[str]:
        """Expand the variables to their common shape. Sizes of -1 are taken to be equal."""
        shapes = [self.type_of(name).shape for name in names]
        common = g.broadcast_shapes(*shapes)
        if len(set(shapes)) == 1:
            return list(names)
        inputs = {}
        if not g.known(*common):
            zeros = [
                self.emit("fill_any_like", {"X": x}, dtype=ops.dtype_code(g.INT32)) for x in names
            ]
            total = functools.reduce(functools.partial(self.binary, "elementwise_add"), zeros)
            inputs["Shape"] = self.emit("shape", {"Input": total})
        return [
            x
            if shape == common and g.known(*shape)
            else self.emit(
                "expand_v2",
                {"X": x, **inputs},
                self.variable("expanded", self.type_of(x).with_shape(common)),
                shape=list(map(int, common)),
            )
            for x, shape in zip(names, shapes, strict=True)
        ]

    def binary(self, op_type: str, x: str, y: str, into: Names = ()) -> str:
        return self.emit(op_type, {"X": x, "Y": y}, into)


def _listed(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def rewrite(program: Program, rule: Callable[[Operator], None], complaint: str) -> None:
    """Empty each block, and give each op to `rule`, which appends what replaces it.

    An op's own blocks are rewritten before it is.

    Whatever `rule` finds unsupported is listed after `complaint` in one NotImplementedError.
    """
    unsupported: dict[str, str] = {}
    visited = set()

    def visit(block: Block) -> None:
        if block in visited:
            raise ValueError("two ops own the same block")
        visited.add(block)
        old = block.ops
        replace_ops(block, [])
        for op in old:
            op_type = op.type
            for inner in sub_blocks_of(op):
                visit(inner)
            try:
                with distrusting(op):
                    rule(op)
            except NotImplementedError as error:
                unsupported.setdefault(f"{op_type} {error}".strip(), desc_of(op).source)

    visit(program.global_block())
    if unsupported:
        listed = [f"{what} ({source})" if source else what for what, source in unsupported.items()]
        raise NotImplementedError(f"{complaint}: {', '.join(sorted(listed))}")


@contextmanager
def distrusting(op: Operator) -> Iterator[None]:
    """An op from a file has not been through the API's checks, so it may fail in any way."""
    try:
        yield
    except NotImplementedError:
        raise
    except Exception as error:
        reason = error if isinstance(error, ValueError | TypeError) else repr(error)
        raise ValueError(f"{op.type} ({desc_of(op).source}) is not valid: {reason}") from error
