"""Tensor arrays: lists of tensors that a loop can fill."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, cast

from numpy.typing import DTypeLike

from staticflow._engine.graph import INT32, INT64, UNKNOWN, TensorType, normalize_axis
from staticflow._engine.ops import as_dtype
from staticflow._engine.program import Variable, builder, default_main_program, on_failure
from staticflow._engine.program.block import new_temporary, own_variable, record_op
from staticflow._engine.program.mode import MODE
from staticflow._engine.program.variable import is_tensor_array, set_tensor_array, set_type, type_of
from staticflow.tensor.arguments import as_int, as_variable
from staticflow.tensor.building import emit
from staticflow.tensor.creation import full, to_tensor

__all__ = ["array_length", "array_read", "array_write", "create_array", "tensor_array_to_tensor"]


@builder
def create_array(dtype: DTypeLike, initialized_list: Sequence[Variable] | None = None) -> Variable:
    """Return an array, which starts each run empty or with these tensors.

    In dynamic mode an array is a list, and its length an int.
    """
    if not isinstance(initialized_list, list | tuple | None):
        raise TypeError(f"initialized_list must be a list or a tuple, not {initialized_list!r}")
    if MODE.is_surely_dynamic:
        return cast(Variable, list(map(as_variable, initialized_list or ())))
    block = default_main_program().current_block()
    array = new_temporary(block, "array", TensorType((), as_dtype(dtype)), is_constant=False)
    set_tensor_array(array, True)
    for position, x in enumerate(initialized_list or ()):
        array_write(x, full([1], position, INT64), array)
    return array


@builder
def array_write(x: Variable, i: Variable, array: Variable | None = None) -> Variable:
    """Put `x` at position `i` of `array`, or of a new array, and return that."""
    if isinstance(array, list) or (array is None and MODE.is_surely_dynamic):
        items: Any = [] if array is None else array
        if (position := operator.index(i)) > len(items):
            raise IndexError(f"position {position} is past the end of {len(items)} tensors")
        items[position : position + 1] = [as_variable(x)]
        return cast(Variable, items)
    block = default_main_program().current_block()
    x = own_variable(block, x)
    own = _array(create_array(x.dtype) if array is None else array)
    old = type_of(own)
    set_type(own, type_of(x))
    on_failure(lambda: set_type(own, old))
    record_op(
        block, "write_to_array", {"X": [x], "I": [_position(i)], "Array": [own]}, {"Out": [own]}, {}
    )
    return own


@builder
def array_read(array: Variable, i: Variable) -> Variable:
    """Return the tensor at position `i`."""
    if isinstance(array, list):
        return as_variable(array[i])
    block, array = default_main_program().current_block(), _array(array)
    item = new_temporary(block, "array_read", type_of(array), array.stop_gradient)
    record_op(block, "read_from_array", {"X": [array], "I": [_position(i)]}, {"Out": [item]}, {})
    return item


@builder
def array_length(array: Variable) -> Variable:
    """Return the number of tensors, as int64 of shape [1]."""
    if isinstance(array, list):
        return cast(Variable, len(array))
    block = default_main_program().current_block()
    length = new_temporary(block, "array_length", TensorType((1,), INT64), is_constant=True)
    record_op(block, "lod_array_length", {"X": [_array(array)]}, {"Out": [length]}, {})
    return length


@builder
def tensor_array_to_tensor(
    input: Variable, axis: int = 1, use_stack: bool = False, name: str | None = None
) -> tuple[Variable, Variable]:
    """Return the tensors concatenated or stacked along `axis`, and the size that each takes."""
    if isinstance(input, list):
        taken = [1 if use_stack else x.shape[axis] for x in input]
        return emit("stack" if use_stack else "concat", {"X": input}, {"axis": axis}), to_tensor(
            taken, INT32
        )
    block, array = default_main_program().current_block(), _array(input)
    shape = list(type_of(array).shape)
    axis = normalize_axis(as_int("axis", axis), len(shape) + bool(use_stack))
    shape[axis : axis + (not use_stack)] = [UNKNOWN]
    joined = new_temporary(
        block, name or "joined", type_of(array).with_shape(shape), array.stop_gradient
    )
    sizes = new_temporary(block, name or "joined", TensorType((UNKNOWN,), INT32), is_constant=True)
    outputs, attrs = (
        {"Out": [joined], "OutIndex": [sizes]},
        {"axis": axis, "use_stack": bool(use_stack)},
    )
    record_op(block, "tensor_array_to_tensor", {"X": [array]}, outputs, attrs)
    return joined, sizes


def _array(given: object) -> Variable:
    array = own_variable(default_main_program().current_block(), given, may_be_array=True)
    if not is_tensor_array(array):
        raise TypeError(f"'{array.name}' is a tensor, not an array; make one with create_array")
    return array


def _position(given: object) -> Variable:
    i = own_variable(default_main_program().current_block(), given)
    if i.dtype.kind != "i" or type_of(i).size != 1:
        raise TypeError(f"a position must be a single integer, not {type_of(i)}")
    return i
