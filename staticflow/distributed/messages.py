"""Dynamic tensors that go from one rank to another. They arrive in the order of their sending."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from staticflow._engine.eager.tensor import Tensor
from staticflow._engine.program import builder
from staticflow._engine.program.variable import type_of
from staticflow.distributed.groups import Group, members_of, place_in
from staticflow.distributed.operands import Task, as_dynamic, read, write

_awaited: dict[Task, Tensor] = {}
"""The receipts that have not reached their tensors."""


@builder
def send(tensor: Tensor, dst: int = 0, group: Group | None = None, sync_op: bool = True) -> Task:
    """Send the tensor to rank `dst`. With `sync_op`, this may wait until that rank receives it."""
    if not (members := members_of(group)):
        return Task()
    message = members.start_sending(read("tensor", tensor), place_in(members, "dst", dst))
    task = Task(message.is_done, message.finish)
    if sync_op:
        task.wait()
    return task


@builder
def recv(tensor: Tensor, src: int = 0, group: Group | None = None, sync_op: bool = True) -> Task:
    """Give the tensor the next value from rank `src`, which must have its shape and dtype."""
    if not (members := members_of(group)):
        return Task()
    type = type_of(as_dynamic("tensor", tensor))
    message = members.start_receiving(type, place_in(members, "src", src))

    def finish() -> None:
        _awaited.pop(task, None)
        write(tensor, message.finish())

    task = Task(message.is_done, finish)
    _awaited[task] = tensor
    if sync_op:
        task.wait()
    return task


@builder
def isend(tensor: Tensor, dst: int, group: Group | None = None) -> Task:
    """Start to `send` the tensor's present value."""
    return send(tensor, dst, group, sync_op=False)


@builder
def irecv(tensor: Tensor, src: int | None = None, group: Group | None = None) -> Task:
    """Start to `recv`. The tensor changes in the task's `wait`."""
    if src is None:
        raise NotImplementedError("a message cannot come from any rank; give src")
    return recv(tensor, src, group, sync_op=False)


@builder
def wait(tensor: Tensor, group: Group | None = None, use_calc_stream: bool = True) -> None:
    """Return once the tensor has received all that it is to."""
    for task in [task for task, target in _awaited.items() if target is tensor]:
        task.wait()


@dataclass(eq=False)
class P2POp:
    """A call of `isend` or `irecv`, for `batch_isend_irecv`."""

    op: Callable[..., Task]
    tensor: Tensor
    peer: int
    group: Group | None = None


@builder
def batch_isend_irecv(p2p_op_list: Iterable[P2POp]) -> list[Task]:
    """Start several messages, and return their tasks."""
    calls = list(p2p_op_list)
    if not all(isinstance(x, P2POp) and x.op in (isend, irecv) for x in calls):
        raise TypeError("expected a list of P2POp, each with isend or irecv")
    return [x.op(x.tensor, x.peer, x.group) for x in calls]
