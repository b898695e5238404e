"""Paddle's collectives on dynamic tensors. Each is done when it returns, whatever `sync_op` is."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from staticflow._engine.eager.tensor import Tensor, tensor_of
from staticflow._engine.graph import Array
from staticflow._engine.program import builder
from staticflow._engine.runtime.groups import Reduction, pickled, unpickled
from staticflow.distributed.groups import Group, members_of, place_in
from staticflow.distributed.operands import Task, as_dynamic, as_list, read, read_each, write

Tensors = Sequence[Tensor] | Tensor


class ReduceOp:
    """How the ranks' elements are combined: `SUM`, `MAX`, `MIN`, `PROD` or `AVG`."""

    SUM, MAX, MIN, PROD, AVG = range(5)


_REDUCTIONS: tuple[Reduction, ...] = "sum", "max", "min", "prod", "mean"


def _reduction(op: int) -> Reduction:
    if not isinstance(op, int) or op not in range(len(_REDUCTIONS)):
        raise ValueError(f"op must be one such as ReduceOp.SUM, not {op!r}")
    return _REDUCTIONS[op]


def _refill(tensors: list[Any], arrays: Sequence[Array]) -> None:
    tensors[:] = map(tensor_of, arrays)


@builder
def all_reduce(
    tensor: Tensor, op: int = ReduceOp.SUM, group: Group | None = None, sync_op: bool = True
) -> Task:
    """Combine the ranks' tensors, and leave the result in each."""
    if members := members_of(group):
        write(tensor, members.reduced("in all_reduce", read("tensor", tensor), _reduction(op)))
    return Task()


@builder
def reduce(
    tensor: Tensor,
    dst: int,
    op: int = ReduceOp.SUM,
    group: Group | None = None,
    sync_op: bool = True,
) -> Task:
    """Combine the ranks' tensors, and leave the result in that of rank `dst`."""
    if members := members_of(group):
        root = place_in(members, "dst", dst)
        total = members.reduced(f"in reduce to rank {dst}", read("tensor", tensor), _reduction(op))
        if members.place == root:
            write(tensor, total)
    return Task()


@builder
def reduce_scatter(
    tensor: Tensor,
    tensor_list: Tensors,
    op: int = ReduceOp.SUM,
    group: Group | None = None,
    sync_op: bool = True,
) -> Task:
    """Combine the ranks' lists, and give each rank its entry of the result."""
    if members := members_of(group):
        as_dynamic("tensor", tensor)
        parts = np.stack(read_each("tensor_list", tensor_list, members.size))
        total = members.reduced("in reduce_scatter", parts, _reduction(op))
        write(tensor, total[members.place, ...])
    return Task()


@builder
def broadcast(tensor: Tensor, src: int, group: Group | None = None, sync_op: bool = True) -> Task:
    """Give every rank's tensor the value that it has on rank `src`."""
    if members := members_of(group):
        root = place_in(members, "src", src)
        common = members.broadcast("in broadcast", read("tensor", tensor), root)
        if members.place != root:
            write(tensor, common)
    return Task()


@builder
def all_gather(
    tensor_list: list[Tensor], tensor: Tensor, group: Group | None = None, sync_op: bool = True
) -> Task:
    """Make the list hold every rank's tensor. They must have one shape and dtype."""
    if members := members_of(group):
        results = as_list("tensor_list", tensor_list)
        _refill(results, members.gathered("in all_gather", read("tensor", tensor)))
    return Task()


@builder
def gather(
    tensor: Tensor,
    gather_list: list[Tensor] | None = None,
    dst: int = 0,
    group: Group | None = None,
    sync_op: bool = True,
) -> Task:
    """Make the list of rank `dst` hold every rank's tensor."""
    if members := members_of(group):
        root, own = place_in(members, "dst", dst), read("tensor", tensor)
        results = as_list("gather_list", gather_list) if members.place == root else []
        outgoing = [own if place == root else None for place in range(members.size)]
        _refill(results, members.exchanged(f"in gather to rank {dst}", outgoing))
    return Task()


@builder
def scatter(
    tensor: Tensor,
    tensor_list: Tensors | None = None,
    src: int = 0,
    group: Group | None = None,
    sync_op: bool = True,
) -> Task:
    """Give each rank's tensor its entry of the list of rank `src`."""
    if members := members_of(group):
        as_dynamic("tensor", tensor)
        outgoing: Sequence[Array | None] = [None] * members.size
        if members.place == place_in(members, "src", src):
            outgoing = read_each("tensor_list", tensor_list, members.size)
        write(tensor, *members.exchanged(f"in scatter from rank {src}", outgoing))
    return Task()


@builder
def alltoall(
    in_tensor_list: Tensors,
    out_tensor_list: list[Tensor],
    group: Group | None = None,
    sync_op: bool = True,
) -> Task:
    """Send each rank its entry of the first list, and make the second hold those that come."""
    if members := members_of(group):
        results = as_list("out_tensor_list", out_tensor_list)
        outgoing = read_each("in_tensor_list", in_tensor_list, members.size)
        _refill(results, members.exchanged("in alltoall", outgoing))
    return Task()


@builder
def alltoall_single(
    in_tensor: Tensor,
    out_tensor: Tensor,
    in_split_sizes: Sequence[int] | None = None,
    out_split_sizes: Sequence[int] | None = None,
    group: Group | None = None,
    sync_op: bool = True,
) -> Task:
    """Do `alltoall` with runs of a tensor's rows, which by default are equal."""
    if members := members_of(group):
        as_dynamic("out_tensor", out_tensor)
        whole, parts = read("in_tensor", in_tensor), None
        if in_split_sizes:
            sizes = list(in_split_sizes)
            if len(sizes) != members.size or min(sizes) < 0 or (sum(sizes),) != whole.shape[:1]:
                raise ValueError(
                    f"in_split_sizes is {sizes}, but must share the rows of shape "
                    f"{list(whole.shape)} among {members.size} rank(s)"
                )
            parts = np.split(whole, list(itertools.accumulate(sizes))[:-1])
        outgoing = parts or read_each("in_tensor", in_tensor, members.size)
        incoming = members.exchanged("in alltoall_single", outgoing)
        if out_split_sizes and (found := list(map(len, incoming))) != list(out_split_sizes):
            raise ValueError(f"out_split_sizes is {list(out_split_sizes)}, but {found} rows came")
        write(out_tensor, np.concatenate(incoming))
    return Task()


@builder
def all_gather_object(object_list: list[Any], obj: object, group: Group | None = None) -> None:
    """Make the list hold every rank's object. Objects travel as pickles."""
    if members := members_of(group):
        results = as_list("object_list", object_list)
        results[:] = members.gathered_objects("in all_gather_object", obj)


@builder
def broadcast_object_list(object_list: list[Any], src: int, group: Group | None = None) -> None:
    """Make every rank's list hold the objects of rank `src`."""
    if members := members_of(group):
        objects, root = as_list("object_list", object_list), place_in(members, "src", src)
        objects[:] = members.broadcast_object("in broadcast_object_list", objects, root)


@builder
def scatter_object_list(
    out_object_list: list[Any],
    in_object_list: list[Any] | None = None,
    src: int = 0,
    group: Group | None = None,
) -> None:
    """Make each rank's first list hold its entry of the second list of rank `src`."""
    if members := members_of(group):
        results = as_list("out_object_list", out_object_list)
        outgoing: Sequence[Array | None] = [None] * members.size
        if members.place == place_in(members, "src", src):
            outgoing = list(map(pickled, as_list("in_object_list", in_object_list)))
        if len(outgoing) != members.size:
            raise ValueError(f"there are {len(outgoing)} object(s) for {members.size} rank(s)")
        incoming = members.exchanged(f"in scatter_object_list from rank {src}", outgoing)
        results[:] = map(unpickled, incoming)
