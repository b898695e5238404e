"""Gives dynamic tensors new contents from outside the recording."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

import staticflow._engine.graph as g
from staticflow._engine.backends.initializers import evaluate_into
from staticflow._engine.eager.running import array_of, pending, settle
from staticflow._engine.eager.signatures import Signature, inferred
from staticflow._engine.eager.tensor import Tensor, keep_in_cell, replace_value, tensor_of
from staticflow._engine.eager.values import LEDGER, Lazy, Node
from staticflow._engine.eager.views import overwrite, part_from_views, refresh_views
from staticflow._engine.graph import Array
from staticflow._engine.program.mode import MODE
from staticflow._engine.program.random_stream import DYNAMIC_STREAM
from staticflow._engine.program.store import Absent, aligned_empty


def first_value(op_type: str, attrs: Mapping[str, Any]) -> Absent:
    """An initializer's result is made on first use, and so never if a file's replaces it."""
    signature = inferred(op_type, (), attrs, ())
    graph = signature.graph
    assert graph is not None
    keys = [DYNAMIC_STREAM.take(1).reshape(())] if signature.is_random else []

    def make() -> Array:
        array = aligned_empty(signature.types[0])
        evaluate_into(array, g.Graph(graph.inputs, graph.outputs[:1]), keys)
        return array

    return Absent(signature.types[0], make)


def initialise(tensor: Tensor, op_type: str, attrs: Mapping[str, Any]) -> None:
    value = first_value(op_type, attrs)
    if value.type != tensor._type:
        raise ValueError(f"cannot write {value.type} to '{tensor.name}', which is {tensor._type}")
    if tensor._stored:
        keep_in_cell(tensor, value)
    else:
        replace_value(tensor, tensor_of(value.make())._value)


def update(signature: Signature, state: Sequence[Tensor], others: Sequence[Tensor]) -> None:
    """Record a fragment whose results replace `state`. It runs before any op that comes after."""
    with LEDGER:
        MODE.show_dynamic()
        batch = pending()
        if batch.has_update and not state[0]._value.is_ready:
            settle()
        node = Node(signature, [x._value for x in (*state, *others)])
        for index, x in enumerate(state):
            x._value = Lazy(x._type, node, index)
        batch.tensors += map(weakref.ref, state)
        batch.has_update = True
        for x in state:
            if x._views:
                refresh_views(x)


def write_part(tensor: Tensor, index: Any, part: Array) -> None:
    """Assign to a part of the tensor's own array, which is copied first if others may read it."""
    with LEDGER:
        MODE.show_dynamic()
        settle(also=tensor)
        array = array_of(tensor)
        cell, is_leased = tensor._value.cell, tensor._value.is_leased
        is_own = array.flags.owndata and array.flags.writeable
        del array
        if is_leased or not (cell or (is_own and _references(tensor) == _SOLE_REFERENCES)):
            set_contents(tensor, array_of(tensor))
        array_of(tensor)[index] = part
        LEDGER.changes += 1
        if cell and cell.ledger is not LEDGER:
            cell.ledger.changes += 1
        refresh_views(tensor)


def _references(tensor: Tensor) -> tuple[int, int]:
    return sys.getrefcount(tensor._value), sys.getrefcount(tensor._value.array)


_SOLE_REFERENCES = _references(tensor_of(np.empty(0)))


def set_contents(tensor: Tensor, array: Array) -> None:
    """Have the tensor hold a copy of `array` from now on."""
    with LEDGER:
        if array.dtype != tensor.dtype or array.shape != tensor.shape:
            part_from_views(tensor)
        overwrite(tensor, tensor_of(array.copy()))
        if tensor._stored:
            settle()
