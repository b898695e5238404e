"""Makes the ops of a loaded Program again: on dynamic tensors, or in another Program."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from staticflow import tensor
from staticflow._engine import ops
from staticflow._engine.program import Block, Operator, Program, Variable, default_main_program
from staticflow._engine.program.block import add_op, add_variable, own_variable, unused_name
from staticflow._engine.program.labels import LABELS, current_labels
from staticflow._engine.program.nesting import BRANCH_OP, LOOP_OP, SELECT_OP, sub_block
from staticflow._engine.program.operator import BLOCK_ATTRS, desc_of, sub_blocks_of
from staticflow._engine.program.transaction import user_line
from staticflow._engine.program.variable import is_tensor_array, set_tensor_array, type_of
from staticflow.tensor.building import emit_all

Values = dict[str, Any]
"""By the names in the loaded Program. An array is a list."""


def _attrs(op: Operator, is_training: bool) -> dict[str, Any]:
    attrs = {name: x for name, x in desc_of(op).attrs.items() if name not in LABELS}
    return attrs | {"is_test": False} if is_training and "is_test" in attrs else attrs


def record_again(
    program: Program, values: Values, fetches: Sequence[str], is_training: bool
) -> list[Any]:
    """Python takes the branches and turns the loops, as it did for the code that was saved."""
    _Recorder(values, is_training).run(program.global_block())
    return [values[name] for name in fetches]


class _Recorder:
    def __init__(self, values: Values, is_training: bool) -> None:
        self._values, self._is_training = values, is_training

    def run(self, block: Block) -> None:
        self._values.update({name: [] for name, x in block.vars.items() if is_tensor_array(x)})
        for op in block.ops:
            if op.type == BRANCH_OP:
                if self._first(op, "Cond"):
                    self.run(*sub_blocks_of(op))
            elif op.type == LOOP_OP:
                while self._first(op, "Condition"):
                    self.run(*sub_blocks_of(op))
            elif op.type in _OF_PYTHON and not self._writes_state(op):
                results = _OF_PYTHON[op.type](self, op)
                slots = [x for x in ("Out", "OutIndex") if x in desc_of(op).outputs]
                self._values.update(zip((op.output(x)[0] for x in slots), results, strict=False))
            else:
                self._emit(op)

    def _first(self, op: Operator, slot: str) -> Any:
        return self._values[op.input(slot)[0]]

    def _writes_state(self, op: Operator) -> bool:
        return op.block._var_recursive(op.output("Out")[0]).persistable

    def _emit(self, op: Operator) -> None:
        definition, desc, values = ops.lookup(op.type), desc_of(op), self._values
        if definition is None:
            raise NotImplementedError(f"a loaded Layer cannot run the op {op.type}")
        inputs = {slot: [values[x] for x in names] for slot, names in desc.inputs.items()}
        attrs = _attrs(op, self._is_training)
        for name, slots in definition.stand_ins.items():  # As numbers, they need no op's result.
            whole, entries = inputs.pop(slots.whole, None), inputs.pop(slots.entries, None)
            if whole or entries:
                attrs[name] = whole[0] if whole else entries
        into = {
            slot: values[names[0]]
            for slot, names in desc.outputs.items()
            if names and op.block._var_recursive(names[0]).persistable
        }
        results = iter(emit_all(op.type, inputs, attrs, into=into))
        for slot in definition.outputs:
            values.update(zip(desc.outputs.get(slot) or [""], results, strict=False))

    def _assign(self, op: Operator) -> list[Any]:
        """A branch may pass on a variable that the way taken has left unset."""
        x = self._values.get(op.input("X")[0])
        if isinstance(x, Variable) and x.persistable:
            return [tensor.assign(x)]
        return [list(x) if isinstance(x, list) else x]

    def _select(self, op: Operator) -> list[Any]:
        return [self._values.get(op.input("X")[int(self._first(op, "Mask"))])]

    def _write(self, op: Operator) -> list[Any]:
        items, position = self._values[op.output("Out")[0]], operator.index(self._first(op, "I"))
        items += [None] * (position + 1 - len(items))
        items[position] = self._first(op, "X")
        return [items]

    def _read(self, op: Operator) -> list[Any]:
        return [self._first(op, "X")[self._first(op, "I")]]

    def _length(self, op: Operator) -> list[Any]:
        return [tensor.to_tensor([len(self._first(op, "X"))], "int64")]

    def _join(self, op: Operator) -> Sequence[Any]:
        attrs = desc_of(op).attrs
        settings = attrs.get("axis", 0), attrs.get("use_stack", False)
        return tensor.tensor_array_to_tensor(self._first(op, "X"), *settings)


_OF_PYTHON: Mapping[str, Callable[[_Recorder, Operator], Sequence[Any]]] = {
    "assign": _Recorder._assign,
    SELECT_OP: _Recorder._select,
    "write_to_array": _Recorder._write,
    "read_from_array": _Recorder._read,
    "lod_array_length": _Recorder._length,
    "tensor_array_to_tensor": _Recorder._join,
}


def append_copy(
    program: Program, values: Values, fetches: Sequence[str], is_training: bool
) -> list[Any]:
    """Append the ops under new names, with `values` for the inputs and the state."""
    outer, source = default_main_program().current_block(), user_line()
    own = {name: own_variable(outer, x) for name, x in values.items()}
    written = {name for op in program.global_block().ops for name in op.output_arg_names}
    own |= {
        name: tensor.assign(x) for name, x in own.items() if name in written and not x.persistable
    }

    def copy(theirs: Block, ours: Block) -> int:
        for name, x in theirs.vars.items():
            if name not in own:
                type = type_of(x)
                twin = Variable(
                    ours, unused_name(ours, name), type, stop_gradient=not type.is_float
                )
                set_tensor_array(twin, is_tensor_array(x))
                own[name] = add_variable(ours, twin)
        for op in theirs.ops:
            attrs = _attrs(op, is_training) | current_labels()
            for attribute in attrs.keys() & BLOCK_ATTRS:
                with sub_block(ours.program) as inner:
                    attrs[attribute] = copy(program.block(op.attr(attribute)), inner)
            read, wrote = (
                {slot: [own[x].name for x in names] for slot, names in side.items()}
                for side in (desc_of(op).inputs, desc_of(op).outputs)
            )
            add_op(ours, Operator(ours, op.type, read, wrote, attrs, source))
        return ours.idx

    copy(program.global_block(), outer)
    return [own[name] for name in fetches]
