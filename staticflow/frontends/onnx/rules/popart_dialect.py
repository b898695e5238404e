"""Standard ops to which PopART gives another meaning, in the nodes that its builder makes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from staticflow import tensor
from staticflow._engine.graph import FLOAT16, FLOAT32, INT32, normalize_axis
from staticflow._engine.program import Variable
from staticflow._engine.program.variable import type_of
from staticflow.frontends.onnx.registry import DIALECT, RULES, Item, Node, Subgraph, rule
from staticflow.frontends.onnx.rules import control, indexing, reductions, resampling, windows
from staticflow.frontends.onnx.sizes import moved, sizes, sliced
from staticflow.tensor.creation import converted, widened

departing = functools.partial(rule, domain=DIALECT)


def _standard(op_type: str, node: Node, *inputs: Item | None, **attrs: Any) -> Any:
    return RULES["", op_type].apply(node, inputs, attrs)


def _reduction(op_type: str) -> Callable[..., Any]:
    def apply(*inputs: Variable, node: Node, **attrs: Any) -> Any:
        """An empty list of axes means none, and not all."""
        extra = {"noop_with_empty_axes": 1} if attrs.get("axes") == [] else {}
        return _standard(op_type, node, *inputs, **attrs, **extra)

    return apply


for _name in [name for domain, name in RULES if not domain and name.startswith("Reduce")]:
    departing(_name)(_reduction(_name))

departing("ArgMax")(lambda x, **attrs: converted(reductions.arg_max(x, **attrs), INT32))
departing("ArgMin")(lambda x, **attrs: converted(reductions.arg_min(x, **attrs), INT32))


@departing("TopK")
def top_k(*inputs: Variable, **attrs: Any) -> tuple[Variable, Variable]:
    values, indices = indexing.top_k(*inputs, **attrs)
    return values, converted(indices, INT32)


@departing("Mul")
def multiply(x: Variable, y: Variable, *, node: Node, **attrs: Any) -> Any:
    """One float32 number scales a float16 tensor."""
    single = x if x.dtype == FLOAT32 else y
    if {x.dtype, y.dtype} == {FLOAT16, FLOAT32} and type_of(single).size == 1:
        return converted(_standard("Mul", node, widened(x), widened(y), **attrs), FLOAT16)
    return _standard("Mul", node, x, y, **attrs)


@departing("Clip")
def clip(x: Variable, *bounds: Variable | None, node: Node, **attrs: Any) -> Any:
    """The bounds of float16 may be float32."""
    if x.dtype == FLOAT16:
        bounds = tuple(None if y is None else converted(y, FLOAT16) for y in bounds)
    return _standard("Clip", node, x, *bounds, **attrs)


@departing("Scatter", "ScatterElements")
def scatter(x: Variable, indices: Variable, updates: Variable, **attrs: Any) -> Variable:
    """Of updates that are larger than the indices, the leading corner counts."""
    if updates.shape != indices.shape and updates.ndim == indices.ndim:
        updates = sliced(updates, {axis: (0, n) for axis, n in enumerate(sizes(indices))})
    return indexing.scatter_elements(x, indices, updates, **attrs)


@departing("ConvTranspose")
def conv_transpose(*inputs: Variable, auto_pad: str = "NOTSET", **attrs: Any) -> Variable:
    """To reach an `output_shape`, the odd element is cropped from the other end."""
    if attrs.get("output_shape"):
        auto_pad = "SAME_LOWER" if auto_pad == "SAME_UPPER" else "SAME_UPPER"
    return windows.conv_transpose(*inputs, auto_pad=auto_pad, **attrs)


@departing("Resize")
def resize(
    x: Variable, *settings: Variable | None, nearest_mode: str = "", node: Node, **attrs: Any
) -> Variable:
    """Opset 10 takes a `nearest_mode` too, and one more of them is "pytorch", its default."""
    if node.version == 10 and attrs.get("mode", "nearest") == "nearest":
        nearest_mode = nearest_mode or "pytorch"
    if nearest_mode and node.version == 10:
        settings, node = (None, *settings), node._replace(version=11)
    if nearest_mode == "pytorch" and attrs.get("mode", "nearest") == "nearest":
        attrs["coordinate_transformation_mode"] = "asymmetric"
    if nearest_mode:
        attrs["nearest_mode"] = "floor" if nearest_mode == "pytorch" else nearest_mode
    return resampling.resize(x, *settings, node=node, **attrs)


@departing("Scan")
def scan(
    *inputs: Variable,
    body: Subgraph,
    num_scan_inputs: int,
    scan_output_axes: Sequence[int] = (),
    node: Node,
    **attrs: Any,
) -> tuple[Variable, ...]:
    """The body's slices keep the scanned axis, and its results are concatenated, not stacked."""
    states = len(inputs) - num_scan_inputs
    axes = attrs.get("scan_input_axes") or [0] * num_scan_inputs

    def on_slices(items: Sequence[Any]) -> list[Any]:
        return body.call([*items[:states], *map(tensor.unsqueeze, items[states:], axes)])

    sliced_body = body._replace(call=on_slices)
    results = control.scan(
        *inputs, body=sliced_body, num_scan_inputs=num_scan_inputs, node=node, **attrs
    )
    stacks = results[states:]
    return *results[:states], *map(_concatenated, stacks, scan_output_axes or [0] * len(stacks))


def _concatenated(stack: Variable, axis: int) -> Variable:
    if stack.ndim == 1:
        return stack
    axis = normalize_axis(axis, stack.ndim - 1)
    return tensor.flatten(moved(stack, 0, axis), axis, axis + 1)
