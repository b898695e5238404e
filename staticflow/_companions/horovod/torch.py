"""`horovod.torch` for a job of one process, in which a collective returns what it is given."""

from __future__ import annotations

import enum
from collections.abc import Iterable
from typing import Any, TypeVar

import torch

from staticflow._companions import require_one_process

Sent = TypeVar("Sent")


class ReduceOp(enum.Enum):
    Average, Sum, Adasum, Min, Max, Product = range(6)


Average, Sum, Adasum, Min, Max, Product = ReduceOp


def init(comm: object = None) -> None:
    require_one_process("horovod")


def size() -> int:
    init()
    return 1


def rank() -> int:
    return size() - 1


local_rank, local_size, barrier, shutdown = rank, size, init, init


def _require_root(root_rank: int) -> None:
    if root_rank != rank():
        raise ValueError(f"root_rank is {root_rank}, but the only rank is 0")


def broadcast_(tensor: Sent, root_rank: int = 0, name: str | None = None) -> Sent:
    _require_root(root_rank)
    return tensor


def broadcast(tensor: torch.Tensor, root_rank: int, name: str | None = None) -> torch.Tensor:
    return broadcast_(tensor, root_rank).clone()


def broadcast_object(obj: Sent, root_rank: int = 0, name: str | None = None) -> Sent:
    return broadcast_(obj, root_rank)


def broadcast_parameters(params: object, root_rank: int) -> None:
    _require_root(root_rank)


def broadcast_optimizer_state(optimizer: object, root_rank: int) -> None:
    _require_root(root_rank)


def allreduce(
    tensor: torch.Tensor,
    average: bool | None = None,
    name: str | None = None,
    *,
    op: ReduceOp | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
) -> torch.Tensor:
    init()
    if not isinstance(op, ReduceOp | None):
        raise TypeError(f"op must be one such as hvd.Average or hvd.Sum, not {op!r}")
    factor = prescale_factor * postscale_factor
    return tensor.clone() if factor == 1 else (tensor * factor).to(tensor.dtype)


def grouped_allreduce(
    tensors: Iterable[torch.Tensor],
    average: bool | None = None,
    name: str | None = None,
    *,
    op: ReduceOp | None = None,
    **factors: Any,
) -> list[torch.Tensor]:
    return [allreduce(tensor, op=op, **factors) for tensor in tensors]


def allgather(tensor: torch.Tensor, name: str | None = None) -> torch.Tensor:
    return torch.cat([torch.atleast_1d(tensor)] * size())


def allgather_object(obj: Sent, name: str | None = None) -> list[Sent]:
    return [obj] * size()
