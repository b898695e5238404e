"""Computes every tensor that is still pending and that the script still holds, in one run."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from staticflow._engine.eager.compiled import run_compiled
from staticflow._engine.eager.folding import fold, is_small, is_unrolled
from staticflow._engine.eager.programs import MARKED_SOURCE
from staticflow._engine.eager.values import LEDGER, Lazy, Node, live_array
from staticflow._engine.eager.work import Work, kept_for_backward, nodes_for
from staticflow._engine.graph import Array
from staticflow._engine.program.mode import MODE

if TYPE_CHECKING:
    from staticflow._engine.eager.tensor import Tensor


class Pending:
    """What one thread has recorded since its last run."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self.tensors: list[weakref.ref[Tensor]] = []
        self.ops = self.cost = self.fed_bytes = 0
        self.anchors: list[tuple[str, list[Lazy]]] = []
        """Its first op, and its first on weights. Where one comes again, a loop has gone round."""
        self.has_backward = self.has_update = False


_by_thread: dict[int, Pending] = {}


def pending() -> Pending:
    thread = threading.get_ident()
    return _by_thread.get(thread) or _by_thread.setdefault(thread, Pending())


def array_of(tensor: Tensor) -> Array:
    """Return the tensor's own array, which the caller must neither change nor keep."""
    value, MODE.has_given_values = tensor._value, True
    if value.array is None and value.cell is None:
        with LEDGER:
            if value.node is None or value.node.error is None:
                settle(also=tensor)
            if not (value := tensor._value).is_ready:
                assert value.node is not None and value.node.error is not None
                raise value.node.error
    return value.contents()


def settle(also: Tensor | None = None) -> None:
    """If an op fails, all that follows from it keeps the error, and state keeps its old value."""
    with LEDGER:
        own = pending()
        if not own.tensors and also is None:
            return
        batches = [own]
        tensors = _unsettled(batches, also)
        if len(_by_thread) > 1 and any(x._stored for x in tensors):
            batches = list(_by_thread.values())  # They may have yet to read that state.
            tensors = _unsettled(batches, also)
        if MODE.journal is not None and not is_small(_nodes_of(tensors)):
            del tensors
            MODE.show_dynamic()  # Its journal holds every tensor that was made.
            tensors = _unsettled(batches, also)
        try:
            _run(tensors)
        except Exception:
            _keep_survivors(tensors, batches, own)
            raise
        for batch in batches:
            batch.clear()


def _unsettled(batches: Sequence[Pending], also: Tensor | None) -> list[Tensor]:
    found = {id(x): x for batch in batches for ref in batch.tensors if (x := ref()) is not None}
    if also is not None:
        found[id(also)] = also
    return [
        x
        for x in found.values()
        if x._is_dynamic
        and x._value.cell is None
        and (x._value.array is None or x._stored is not None)
    ]


def _nodes_of(tensors: Iterable[Tensor]) -> list[Node]:
    return nodes_for(x._value for x in tensors if x._value.array is None)


def _run(tensors: Sequence[Tensor]) -> None:
    values = [x._value for x in tensors if x._value.array is None]
    nodes = nodes_for(values)
    for node in nodes:
        if node.error:
            raise node.error
    state = [x for x in tensors if x._stored]
    kept = kept_for_backward(values)
    updates = [x for x in nodes if x.signature.is_update]
    others = [x for x in nodes if not x.signature.is_update]
    if is_small(nodes) or is_unrolled(others):
        read = [x for node in updates for x in node.operands if not x.is_ready]
        wanted = [x for x in dict.fromkeys(values + kept + read) if x.node not in updates]
        _store(wanted, fold(others, wanted))
        others = []
    if others or updates:
        wanted = [x for x in values + kept if x.array is None]
        _run_compiled(
            nodes if others else updates, wanted, [x for x in state if x._value.array is None]
        )
    for tensor in state:
        _commit(tensor)
    for node in nodes:
        node.is_done = True
        for x in node.operands:
            if x.node and x.array is not None and not x.is_on_tape:
                x.node = None
    for x in values:
        if not x.is_on_tape:
            x.node = None


def _store(values: Sequence[Lazy], arrays: Sequence[Array]) -> None:
    for value, array in zip(values, arrays, strict=True):
        value.array = array


def _run_compiled(nodes: Sequence[Node], wanted: Sequence[Lazy], state: Sequence[Tensor]) -> None:
    writes = [(x._stored, x._value) for x in state if x._stored]
    written = {new for _, new in writes}
    fetches = [x for x in dict.fromkeys(wanted) if x not in written]
    saved = [old for old, _ in writes if old.lease and old.is_leased]
    copies = [old.contents().copy() for old in saved]
    try:
        arrays = run_compiled(Work(nodes, fetches, writes))
    except Exception as error:
        _blame(error, nodes)
        raise
    _store([*fetches, *saved], [*arrays, *copies])


def _commit(tensor: Tensor) -> None:
    """Make the value that the cell holds. If it has an array, no run has written it there."""
    old, new = tensor._stored, tensor._value
    assert old is not None and old.cell is not None
    cell = old.cell
    if new.array is not None:
        if old.is_leased:
            old.array = live_array(cell)
        cell.set(new.array)
    tensor._stored, old.cell = new, None
    new.cell, new.array, new.node, new.is_derived = cell, None, None, False


def _blame(error: Exception, nodes: Sequence[Node]) -> None:
    """Give the error to the node that it names, with the line that made this use of the op."""
    message = error.args[0] if error.args and isinstance(error.args[0], str) else ""
    if not (mark := MARKED_SOURCE.search(message)):
        for node in nodes:
            node.error = None if node.is_done else error
        return
    node = nodes[int(mark[1])]
    source = mark[0][1:].rpartition(" #")[0] if "program" in node.signature.attrs else node.source
    error.args = (message.replace(mark[0], f"({source})"), *error.args[1:])
    node.error = error


def _keep_survivors(tensors: Sequence[Tensor], batches: Sequence[Pending], own: Pending) -> None:
    for batch in batches:
        batch.clear()
    for node in _nodes_of(tensors):
        makers = [x.node for x in node.operands if x.node and not x.is_ready]
        node.error = next((x.error for x in (node, *makers, *node.needs) if x.error), None)
    for tensor in tensors:
        value = tensor._value
        if value.is_ready or not (value.node and value.node.error):
            own.tensors.append(weakref.ref(tensor))
        elif tensor._stored:
            tensor._value = tensor._stored
