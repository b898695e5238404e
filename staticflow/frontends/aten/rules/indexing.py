"""Reading and writing at positions that tensors hold."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

import staticflow.nn.functional as F
from staticflow import tensor as sf
from staticflow._engine.graph import TensorType, broadcast_shapes
from staticflow._engine.program import Variable
from staticflow._engine.program.variable import type_of
from staticflow.frontends.aten.aliasing import detached
from staticflow.frontends.aten.rules.shapes import expanded, permute, permute_back, reshaped, sliced
from staticflow.frontends.aten.table import rewrite, rule
from staticflow.tensor.arguments import Number
from staticflow.tensor.building import emit
from staticflow.tensor.creation import as_tensor, converted


@rule("embedding")
def embedding(
    table: Variable, ids: Variable, padding: int, scales_by_frequency: bool, is_sparse: bool
) -> Variable:
    """The padding row is read like any other, but gets no gradient."""
    if scales_by_frequency and not table.stop_gradient:
        raise NotImplementedError("scale_grad_by_freq is set")
    rows = F.embedding(ids, table)
    if padding < 0 or table.stop_gradient:
        return rows
    is_padding = sf.equal(sf.unsqueeze(ids, -1), sf.full([], padding, ids.dtype))
    return sf.where(is_padding, detached(rows), rows)


@rewrite("embedding_bag")
def embedding_bag(
    table: torch.Tensor, ids: torch.Tensor, offsets: torch.Tensor, *options: Any
) -> tuple[torch.Tensor, ...]:
    """The three results after the first serve only PyTorch's own backward."""
    scales_by_frequency, mode, _, weights, has_last_offset, *padding = options
    count = len(offsets) - has_last_offset
    starts = offsets.new_zeros(len(ids) + 1).index_add(0, offsets, torch.ones_like(offsets))
    bags = starts[:-1].cumsum(0) - 1
    if padding and padding[0] is not None:
        bags = torch.where(ids == padding[0] % len(table), count, bags)  # One more bag, to drop.
    rows = torch.embedding(table, ids, -1, scales_by_frequency)
    rows = rows if weights is None else rows * weights[:, None]
    rows = rows.to(torch.promote_types(rows.dtype, torch.float32))  # A bag's size may be large.
    pooled, how = rows.new_zeros(count + 1, rows.shape[1]), ("sum", "mean", "amax")[mode]
    if how == "amax":
        places = bags[:, None].expand_as(rows)
        pooled = pooled.scatter_reduce(0, places, rows, how, include_self=False)
    else:
        pooled = pooled.index_add(0, bags, rows)
    if how == "mean":
        sizes = bags.new_zeros(count + 1).index_add(0, bags, torch.ones_like(bags))
        pooled = pooled / sizes.clamp(min=1)[:, None]
    return pooled[:count].to(table.dtype), bags, bags, bags


def _vector(x: Variable) -> Variable:
    return x if x.ndim else reshaped(x, [1])


@rule("index_select")
def index_select(x: Variable, axis: int, index: Variable, *, out: TensorType) -> Variable:
    return reshaped(sf.index_select(_vector(x), _vector(index), axis), out.shape)


@rule("gather")
def gather(
    x: Variable, axis: int, index: Variable, *, sparse_grad: bool = False, out: TensorType
) -> Variable:
    inputs = {"Input": _vector(x), "Index": _vector(index)}
    return reshaped(emit("take_along_axis", inputs, {"Axis": axis}), out.shape)


_REDUCTIONS = {None: "assign", "sum": "add", "prod": "mul", "multiply": "mul"}


@rule("scatter scatter_reduce")
def scatter(
    x: Variable,
    axis: int,
    index: Variable,
    source: Number,
    reduce: str | None = None,
    *,
    include_self: bool = True,
) -> Variable:
    if reduce == "mean" and not type_of(x).is_float:
        raise NotImplementedError("it takes a mean of integers")
    index, values = _vector(index), as_tensor("the value", source, x.dtype)
    for each, size in enumerate(index.shape[: values.ndim]):
        values = sliced(values, each, 0, size)
    inputs = {"Input": _vector(x), "Index": index, "Value": values}
    attrs = {"Axis": axis, "Reduce": _REDUCTIONS.get(reduce, reduce), "Include_self": include_self}
    return reshaped(emit("put_along_axis", inputs, attrs), x.shape)


rule("scatter_add")(lambda x, axis, index, source: scatter(x, axis, index, source, "sum"))


@rewrite("index_reduce")
def index_reduce(
    x: torch.Tensor, axis: int, index: torch.Tensor, source: torch.Tensor, how: str, **options: bool
) -> torch.Tensor:
    index = index.view([-1 if each == axis % x.ndim else 1 for each in range(x.ndim)])
    return x.scatter_reduce(axis, index.long().expand_as(source), source, how, **options)


rewrite("take")(lambda x, index: x.flatten()[index.flatten()].view(index.shape))


@rewrite("put")
def put(x: torch.Tensor, index: torch.Tensor, source: torch.Tensor, adds: bool) -> torch.Tensor:
    return x.flatten().index_put([index.flatten()], source.flatten(), adds).view(x.shape)


Indices = Sequence[Any]
"""For each leading axis, a tensor of positions or None."""


def _is_mask(index: torch.Tensor | None) -> bool:
    return index is not None and index.dtype in (torch.bool, torch.uint8)


def _as_positions(indices: Indices) -> list[Any]:
    """This works for a constant mask. One that depends on data has no fixed count."""
    groups = [index.nonzero().unbind(1) if _is_mask(index) else [index] for index in indices]
    return [index for group in groups for index in group]


@rewrite("index.Tensor _unsafe_index")
def index_by_masks(x: torch.Tensor, indices: Indices) -> Any:
    if not any(map(_is_mask, indices)):
        return NotImplemented
    return torch.ops.aten.index(x, _as_positions(indices))


@rewrite("index_put _unsafe_index_put")
def put_by_masks(x: torch.Tensor, indices: Indices, value: torch.Tensor, adds: bool) -> Any:
    if not any(map(_is_mask, indices)):
        return NotImplemented
    *skipped, mask = indices
    after = x.ndim - len(skipped) - mask.ndim if _is_mask(mask) else -1
    is_uniform = after >= 0 and value.shape[: max(value.ndim - after, 0)].numel() == 1
    if is_uniform and all(index is None for index in skipped):
        value = value.reshape(value.shape[max(value.ndim - after, 0) :]).to(x.dtype)
        return torch.where(
            mask.bool().view(mask.shape + (1,) * after), x + value if adds else value, x
        )
    return torch.ops.aten.index_put(x, _as_positions(indices), value, adds)


class _Lookup:
    """The indexed axes go first, where the engine looks up. The result's then move back."""

    def __init__(self, x: Variable, indices: Indices) -> None:
        axes = [axis for axis, index in enumerate(indices) if index is not None]
        shape = broadcast_shapes(*[indices[axis].shape for axis in axes])
        self.positions = [expanded(converted(indices[axis], "int64"), shape) for axis in axes]
        others = [axis for axis in range(x.ndim) if axis not in axes]
        self.input_order = axes + others
        self.shape = (*shape, *(x.shape[axis] for axis in others))
        before = axes[0] if axes[-1] - axes[0] < len(axes) else 0
        rest = range(len(shape), len(self.shape))
        self.result_order = [*rest[:before], *range(len(shape)), *rest[before:]]


@rule("index.Tensor _unsafe_index")
def index(x: Variable, indices: Indices) -> Variable:
    lookup = _Lookup(x, indices)
    inputs = {"X": permute(x, lookup.input_order), "Index": sf.stack(lookup.positions, -1)}
    return permute(emit("gather_nd", inputs, {"from_the_end": True}), lookup.result_order)


@rule("index_put _unsafe_index_put")
def index_put(x: Variable, indices: Indices, value: Variable, adds: bool) -> Variable:
    lookup = _Lookup(x, indices)
    shape = [lookup.shape[axis] for axis in lookup.result_order]
    value = reshaped(converted(value, x.dtype), value.shape[max(value.ndim - len(shape), 0) :])
    value = permute_back(expanded(value, shape), x, lookup.result_order)
    changed = sf.index_put(permute(x, lookup.input_order), tuple(lookup.positions), value, adds)
    return permute_back(changed, x, lookup.input_order)


@rule("one_hot")
def one_hot(x: Variable, classes: int) -> Variable:
    return F.one_hot(x, classes)


@rewrite("one_hot")
def check_classes(x: torch.Tensor, classes: int) -> Any:
    return torch.nn.functional.one_hot(x, int(x.max()) + 1) if classes < 0 else NotImplemented


@rewrite("masked_select")
def masked_select(x: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    x, mask = torch.broadcast_tensors(x, mask)
    return x.flatten()[mask.flatten()]


@rewrite("masked_scatter")
def masked_scatter(x: torch.Tensor, mask: torch.Tensor, source: torch.Tensor) -> torch.Tensor:
    x, mask = torch.broadcast_tensors(x, mask)
    turns = (mask.flatten().cumsum(0) - 1).clamp(min=0)
    return torch.where(mask, source.flatten()[turns].view(x.shape), x)
