"""Records an op on dynamic tensors, and decides when enough has been recorded for a run."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from staticflow._engine.eager.folding import evaluated, owned
from staticflow._engine.eager.running import Pending, array_of, pending, settle
from staticflow._engine.eager.signatures import Signature, inferred, signature_of
from staticflow._engine.eager.tensor import Tensor, new_tensor, replace_value, tensor_of
from staticflow._engine.eager.values import LEDGER, Lazy, Node
from staticflow._engine.graph import KEY, Array, types_agree
from staticflow._engine.program import Variable
from staticflow._engine.program.mode import MODE
from staticflow._engine.program.random_stream import DYNAMIC_STREAM

MAX_PENDING_OPS = 1 << 12
MAX_PENDING_BYTES = 1 << 28
_OPS_WORTH_A_RUN = 1 << 9
_COST_WORTH_A_RUN = 1 << 20
_FEW_INTEGERS = 16
"""So many are computed at once. They often become sizes, and would then cut a step in two."""

_WITHOUT_GRADIENT = frozenset(
    ["share_data", "fill_constant", "fill_any_like", "range", "linspace", "bernoulli"]
)
_CUTS = frozenset(["slice", "strided_slice"])
"""Of data, they are taken at once, so that a batch's place is no part of the step."""
_OF_TYPES = frozenset(["shape", "size"])


class _Context(threading.local):
    is_grad_enabled = True
    adapt: Callable[[str, Mapping[str, Any]], Mapping[str, Any]] | None = None
    """Replaces an op's inputs, as `auto_cast` does."""
    convert: Callable[[Any], Any] | None = None
    """Replaces a Layer's `forward`, while `to_static` appends ops."""


CONTEXT = _Context()


def record(
    op_type: str,
    inputs: Mapping[str, Any],
    attrs: Mapping[str, Any],
    into: Mapping[str, Variable] | None = None,
) -> list[Tensor] | None:
    """Return the op's results, or None if an operand is a static Variable."""
    if op_type == "assign_value" and not into:
        return [tensor_of(attrs["values"])]
    slots, tensors = [], list[Any]()
    for slot, given in inputs.items():
        if isinstance(given, list | tuple):
            slots.append((slot, len(given)))
            tensors += given
        elif given is not None:
            slots.append((slot, 1))
            tensors.append(given)
    for x in [*tensors, *into.values()] if into else tensors:
        if not isinstance(x, Tensor):
            if isinstance(x, Variable):
                return None
            raise TypeError(f"expected a Tensor, not {type(x).__name__}")
    signature = signature_of(op_type, tuple(slots), attrs, [x._type for x in tensors])
    return apply(signature, tensors, _targets(signature, into) if into else None)


def _targets(signature: Signature, into: Mapping[str, Any]) -> list[Tensor | None]:
    return [into.get(slot) for slot, count in signature.outputs for _ in range(count)]


def apply(
    signature: Signature,
    tensors: Sequence[Tensor],
    targets: Sequence[Tensor | None] | None = None,
) -> list[Tensor]:
    """Record a node. A result with a target becomes that tensor's value."""
    with LEDGER:
        batch = pending()
        flows = _flows(tensors) if signature.op_type not in _WITHOUT_GRADIENT else 0
        if _is_run_due(batch, signature, tensors, flows):
            settle()
        if signature.asks or signature.has_effect:
            for x in tensors:
                array_of(x)
        operands = [x._value for x in tensors]
        if signature.is_random:
            operands.append(Lazy(KEY, array=DYNAMIC_STREAM.take(1).reshape(())))
        if signature.asks:
            types, arrays = [x._type for x in tensors], [x.contents() for x in operands]
            signature = inferred(
                signature.op_type, signature.inputs, signature.attrs, types, arrays
            )
        node = Node(signature, operands, flows if any(x.is_float for x in signature.types) else 0)
        if node.flows:
            put_on_tape(node, tensors)
        results = results_of(node, _at_once(node), batch)
    return results if targets is None else _written(signature, tensors, results, targets)


def _flows(tensors: Sequence[Tensor]) -> int:
    flows = 0
    if CONTEXT.is_grad_enabled:
        for i, x in enumerate(tensors):
            if not x.stop_gradient and x._type.is_float:
                flows |= 1 << i
    return flows


def put_on_tape(node: Node, tensors: Sequence[Tensor]) -> None:
    leases = []
    for x in tensors:
        value = x._value
        if value.holder is None and not value.is_derived:
            value.holder = weakref.ref(x)
        if x._stored is not None:
            leases.append(value.leased())
    node.leases = leases


def _is_run_due(
    batch: Pending, signature: Signature, tensors: Sequence[Tensor], flows: int
) -> bool:
    """A loop that reads nothing is cut where it goes round, so that its runs are all alike."""
    if batch.has_update:
        return not signature.is_update
    if batch.ops >= MAX_PENDING_OPS or batch.fed_bytes >= MAX_PENDING_BYTES:
        MODE.show_dynamic()
        batch.fed_bytes = 0
        return True
    anchors = batch.anchors
    if len(anchors) == 2 and signature.form not in (anchors[0][0], anchors[1][0]):
        return False
    anchor = signature.form, [x._stored for x in tensors if x._stored is not None]
    if anchor not in anchors:
        if not anchors or (len(anchors) == 1 and anchor[1]):
            anchors.append(anchor)
        return False
    if anchor[1] and (batch.has_backward or (not flows and batch.cost >= _COST_WORTH_A_RUN)):
        return True
    return batch.ops >= _OPS_WORTH_A_RUN and bool(anchor[1] or len(anchors) == 1)


def _at_once(node: Node) -> Sequence[Array] | None:
    """Return the results of a node that is not worth deferring, or cannot be deferred."""
    signature = node.signature
    if signature.op_type in _OF_TYPES:
        arrays = [np.broadcast_to(np.zeros((), x.type.dtype), x.type.shape) for x in node.operands]
    elif signature.asks or signature.has_effect or _is_trivial(node):
        arrays = [x.contents() for x in node.operands]
    else:
        return None
    return [owned(x) for x in evaluated(signature, arrays, node.source)]


def _is_trivial(node: Node) -> bool:
    signature = node.signature
    if node.flows or signature.graph is None:
        return False
    if signature.op_type not in _CUTS:
        if signature.cost > _FEW_INTEGERS**2 or signature.types[0].is_float:
            return False
        if any(x.is_float or x.size > _FEW_INTEGERS for x in signature.types):
            return False
    return all(x.is_ready for x in node.operands)


def results_of(node: Node, arrays: Sequence[Array] | None, batch: Pending) -> list[Tensor]:
    results = []
    for index, type in enumerate(node.signature.types):
        value = Lazy(type, node, index)
        value.is_derived = bool(node.flows) and type.is_float
        results.append(new_tensor(value, not value.is_derived))
    if arrays is None:
        batch.tensors += map(weakref.ref, results)
        batch.ops += 1
        batch.cost += node.signature.cost
        return results
    node.is_done = True
    for result, array in zip(results, arrays, strict=True):
        result._value.array = array
        if result.stop_gradient:
            result._value.node = None
    return results


def _written(
    signature: Signature,
    tensors: Sequence[Tensor],
    results: list[Tensor],
    targets: Sequence[Tensor | None],
) -> list[Tensor]:
    for i, (result, target) in enumerate(zip(results, targets, strict=True)):
        if target is None:
            continue
        if not types_agree(result._type, target._type) and (MODE.journal or target._stored):
            raise ValueError(f"cannot write {result._type} to a tensor that is {target._type}")
        results[i] = target
        if i in signature.unchanged and tensors[signature.unchanged[i]] is target:
            continue
        if target._stored:
            result._value.is_derived = False
        elif result._value.is_derived:
            target.stop_gradient = False
        replace_value(target, result._value)
    return results


def record_with_gradient(
    results: Sequence[Tensor], operands: Sequence[Tensor], pull_back: Callable[..., Any]
) -> list[Tensor]:
    """Return `results` again, with gradients that `pull_back` turns into those of `operands`."""
    slots, tensors = (("Results", len(results)), ("Operands", len(operands))), [*results, *operands]
    signature = signature_of("py_layer", slots, {}, [x._type for x in tensors])
    with LEDGER:
        node = Node(signature, [x._value for x in tensors], _flows(operands) << len(results))
        if node.flows:
            put_on_tape(node, tensors)
            node.pull_back = pull_back
        return results_of(node, None, pending())
