"""`horovod.torch`. Each collective is done when it returns, so all ranks keep to one order."""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

import torch

from staticflow._companions import hosts, place_on_host, ranks_on_host
from staticflow._engine.graph import Array
from staticflow._engine.program import builder
from staticflow._engine.runtime.groups import Reduction
from staticflow._launcher import get_rank, get_world_size
from staticflow.distributed import barrier as barrier
from staticflow.distributed.groups import place_in, whole_job
from staticflow.frontends.aten.tensors import as_array, as_tensor
from staticflow.utils.namespaces import refused

Sent = TypeVar("Sent")
_Map = Callable[[torch.Tensor], torch.Tensor]


class ReduceOp(enum.Enum):
    Average, Sum, Adasum, Min, Max, Product = range(6)


Average, Sum, Adasum, Min, Max, Product = ReduceOp
_REDUCTIONS: dict[ReduceOp, Reduction]
_REDUCTIONS = {Average: "mean", Sum: "sum", Min: "min", Max: "max", Product: "prod"}

rank, size, local_rank, local_size = get_rank, get_world_size, place_on_host, ranks_on_host
DistributedOptimizer = refused(
    "DistributedOptimizer", "poptorch.trainingModel combines the ranks' gradients by itself"
)


@builder
def init(comm: None = None) -> None:
    """Meet the other ranks."""
    if comm is not None and size() > 1:
        raise NotImplementedError("Horovod spans the whole job here; leave comm out")
    hosts()


def shutdown() -> None:
    """Do nothing: a rank leaves the job when it exits."""


class _Collective(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: torch.Tensor, call: Callable[[Array], Any], back: _Map) -> Any:
        ctx.back = back
        return call(_array(tensor))

    @staticmethod
    def backward(ctx: Any, *grads: torch.Tensor) -> Any:
        return ctx.back(*grads), None, None


_collective: Callable[..., torch.Tensor] = _Collective.apply


def _array(tensor: object) -> Array:
    """It is a clone's, since PyTorch can never again move memory that NumPy has seen."""
    if not isinstance(tensor, torch.Tensor):
        raise TypeError(f"expected a torch.Tensor, not {type(tensor).__name__}")
    return as_array(tensor.detach().clone())


def _purpose(call: str, name: str | None) -> str:
    return f"in hvd.{call}" + (f" '{name}'" if name else "")


def _reduction(average: bool | None, op: ReduceOp | None) -> Reduction:
    if not isinstance(op, ReduceOp | None):
        raise TypeError(f"op must be one such as hvd.Average or hvd.Sum, not {op!r}")
    if op and average is not None:
        raise ValueError("op takes the place of average; give only one of them")
    if op is Adasum and size() > 1:
        raise NotImplementedError("Adasum is not supported; use hvd.Average")
    return _REDUCTIONS.get(op or (Average if average in (None, True) else Sum), "sum")


def _scaled(tensor: torch.Tensor, factor: float) -> torch.Tensor:
    return tensor if factor == 1 else (tensor * factor).to(tensor.dtype)


def _reduced(purpose: str, reduction: Reduction, tensor: torch.Tensor) -> torch.Tensor:
    return _collective(
        tensor,
        lambda own: as_tensor(whole_job().reduced(purpose, own, reduction)),
        functools.partial(_reduced, f"{purpose}, backwards", reduction),
    )


@builder
def allreduce(
    tensor: torch.Tensor,
    average: bool | None = None,
    name: str | None = None,
    *,
    op: ReduceOp | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
) -> torch.Tensor:
    """Return the ranks' tensors combined by `op`, by default their mean."""
    own = _scaled(tensor, prescale_factor)
    total = _reduced(_purpose("allreduce", name), _reduction(average, op), own)
    return _scaled(total, postscale_factor)


@builder
def allreduce_(tensor: torch.Tensor, *args: Any, **kwargs: Any) -> torch.Tensor:
    """Do `allreduce` in place."""
    with torch.no_grad():
        return tensor.copy_(allreduce(tensor, *args, **kwargs))


@builder
def grouped_allreduce(
    tensors: Iterable[torch.Tensor], *args: Any, **kwargs: Any
) -> list[torch.Tensor]:
    """Do `allreduce` for each."""
    return [allreduce(tensor, *args, **kwargs) for tensor in tensors]


@builder
def allgather(tensor: torch.Tensor, name: str | None = None) -> torch.Tensor:
    """Return the rows of all ranks, which may have different numbers of them."""
    rows, purpose, counts = torch.atleast_1d(tensor), _purpose("allgather", name), list[int]()

    def gather(own: Array) -> torch.Tensor:
        typed = f"{purpose} of {own.dtype} rows of shape {list(own.shape[1:])}"
        parts = whole_job().exchanged(typed, [own] * size())
        counts.extend(map(len, parts))
        return torch.cat(list(map(as_tensor, parts)))

    def back(grad: torch.Tensor) -> torch.Tensor:
        return _reduced(f"{purpose}, backwards", "mean", grad).split(counts)[rank()]

    return _collective(rows, gather, back)


@builder
def broadcast(tensor: torch.Tensor, root_rank: int, name: str | None = None) -> torch.Tensor:
    """Return the tensor of `root_rank`."""
    job, purpose = whole_job(), _purpose("broadcast", name)
    root = place_in(job, "root_rank", root_rank)
    return _collective(
        tensor,
        lambda own: as_tensor(job.broadcast(purpose, own, root)),
        lambda grad: _reduced(f"{purpose}, backwards", "mean", grad) * (job.place == root),
    )


@builder
def broadcast_(tensor: torch.Tensor, root_rank: int = 0, name: str | None = None) -> torch.Tensor:
    """Do `broadcast` in place."""
    with torch.no_grad():
        common = broadcast(tensor, root_rank, name)
        return tensor if rank() == root_rank else tensor.copy_(common)


@builder
def broadcast_parameters(
    params: Mapping[str, torch.Tensor] | Iterable[Any], root_rank: int
) -> None:
    """Do `broadcast_` for a `state_dict()`, `named_parameters()` or `parameters()`."""
    place_in(whole_job(), "root_rank", root_rank)
    entries = sorted(params.items(), key=lambda x: x[0]) if isinstance(params, Mapping) else params
    for entry in entries if size() > 1 else ():
        name, tensor = entry if isinstance(entry, tuple) else (None, entry)
        broadcast_(tensor, root_rank, name)


@builder
def broadcast_object(obj: Sent, root_rank: int = 0, name: str | None = None) -> Sent:
    """Return the object of `root_rank`. It travels as a pickle."""
    root = place_in(whole_job(), "root_rank", root_rank)
    if size() > 1:
        obj = whole_job().broadcast_object(_purpose("broadcast_object", name), obj, root)
    return obj


@builder
def broadcast_optimizer_state(optimizer: torch.optim.Optimizer, root_rank: int) -> None:
    """Load the state and the settings of `root_rank`'s optimizer on the others."""
    is_sender = size() > 1 and rank() == root_rank
    state: Any = broadcast_object(optimizer.state_dict() if is_sender else None, root_rank)
    if rank() != root_rank:
        optimizer.load_state_dict(state)


@builder
def allgather_object(obj: Sent, name: str | None = None) -> list[Sent]:
    """Return each rank's object."""
    purpose = _purpose("allgather_object", name)
    return whole_job().gathered_objects(purpose, obj) if size() > 1 else [obj]
