"""Data parallelism in dynamic mode."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from staticflow._engine.eager.autograd import BACKWARD_LISTENERS
from staticflow._engine.eager.recording import CONTEXT
from staticflow._engine.eager.running import array_of
from staticflow._engine.eager.tensor import Tensor, tensor_of, with_gradients
from staticflow._engine.graph import Array
from staticflow._engine.program import Variable, builder
from staticflow._engine.program.variable import type_of
from staticflow._engine.runtime.groups import RankGroup
from staticflow.distributed.groups import Group, members_of
from staticflow.distributed.operands import as_dynamic, read, write
from staticflow.distributed.statistics import shared_moments
from staticflow.nn import Layer, SyncBatchNorm
from staticflow.nn.layer import require_layer
from staticflow.nn.layers.normalization import SHARED_MOMENTS

_BUCKET_BYTES = 1 << 25
"""Gradients travel together up to this size, which bounds the memory for their copies."""


class DataParallel(Layer):
    """Trains a copy of `layers` on each rank, from the first rank's state, on the mean gradient.

    In one process it only calls `layers`. The buffer sizes are hints, and parameters that some
    ranks leave unused are always found.
    """

    @builder
    def __init__(
        self,
        layers: Layer,
        strategy: object = None,
        comm_buffer_size: int = 25,
        last_comm_buffer_size: int = 1,
        find_unused_parameters: bool = False,
        group: Group | None = None,
    ) -> None:
        super().__init__(f"{require_layer('layers', layers).full_name()}_data_parallel")
        self._layers, self.group, self.training = layers, group, layers.training
        self.find_unused_parameters, self.grad_need_sync = find_unused_parameters, True
        self._averager = _Averager(layers, group)
        if (members := members_of(group)) and members.size > 1:
            _start_alike(members, layers)
        self._averager.listen()

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        self._averager.listen()  # A deep copy has not been through `__init__`.
        if CONTEXT.is_grad_enabled:
            self._averager.is_on = self.grad_need_sync
        return self._layers(*inputs, **kwargs)

    @contextmanager
    def no_sync(self) -> Iterator[None]:
        """Keep the gradients of the calls inside on this rank, until a later pass averages all."""
        outer, self.grad_need_sync = self.grad_need_sync, False
        try:
            yield
        finally:
            self.grad_need_sync = outer

    def scale_loss(self, loss: Tensor) -> Tensor:
        """Return the loss as it is, since `backward` averages."""
        return loss

    def apply_collective_grads(self) -> None:
        """Do nothing, since `backward` has averaged."""

    def state_dict(self, *args: Any, **kwargs: Any) -> dict[str, Variable]:
        """Return that of the wrapped layer, under its own keys."""
        return self._layers.state_dict(*args, **kwargs)

    def set_state_dict(self, *args: Any, **kwargs: Any) -> tuple[list[str], list[str]]:
        """Load into the wrapped layer."""
        return self._layers.set_state_dict(*args, **kwargs)

    set_dict = load_dict = set_state_dict


class _Averager:
    """Listens to backward passes for as long as its DataParallel lives."""

    def __init__(self, layers: Layer, group: Group | None) -> None:
        self._layers, self._group, self.is_on = layers, group, True

    def listen(self) -> None:
        members = None if id(self) in BACKWARD_LISTENERS else members_of(self._group)
        if members and members.size > 1:
            BACKWARD_LISTENERS[id(self)] = self
            for layer in self._layers.sublayers(include_self=True):
                if isinstance(layer, SyncBatchNorm):
                    SHARED_MOMENTS[layer] = functools.partial(shared_moments, members)

    def __call__(self, reached: list[Tensor]) -> None:
        parameters = self._layers.parameters() if self.is_on else []
        if not set(map(id, reached)).isdisjoint(map(id, parameters)):
            average_gradients(parameters, self._group)


def has_averaged_model() -> bool:
    return any(isinstance(x, _Averager) for x in BACKWARD_LISTENERS.values())


def _start_alike(members: RankGroup, layers: Layer) -> None:
    state = layers.state_dict()
    members.meet(f"wrapping a model of {len(state)} tensors in DataParallel")
    for name, tensor in state.items():
        common = members.broadcast(
            f"in DataParallel's broadcast of '{name}'", read(name, tensor), 0
        )
        if members.place:
            write(as_dynamic(name, tensor), common)


def average_gradients(parameters: Iterable[object], group: Group | None) -> None:
    """A gradient that some ranks lack counts as zeros there. One that all lack stays None."""
    if not (members := members_of(group)) or members.size == 1:
        return
    trained = [x for x in (as_dynamic("a parameter", x) for x in parameters) if not x.stop_gradient]
    own, failure = dict[int, Array](), None
    try:
        own = {id(x): array_of(grad) for x, grad in with_gradients(trained) if grad is not None}
    except Exception as error:  # The pass is computed only now.
        failure = error
    flags = np.array([failure is not None, *(id(x) in own for x in trained)])
    has_failed, *is_used = members.reduced("ending a backward pass of DataParallel", flags, "max")
    if has_failed:
        members.raise_together(failure)
    for bucket in _buckets(list(itertools.compress(trained, is_used))):
        grads = [own.pop(id(x)) if id(x) in own else np.zeros(*type_of(x)) for x in bucket]
        mean = members.reduced("averaging gradients", np.concatenate(grads, axis=None), "mean")
        ends = np.cumsum([grad.size for grad in grads])
        for x, part in zip(bucket, np.split(mean, ends[:-1]), strict=True):
            x.grad = tensor_of(part.reshape(type_of(x).shape))


def _buckets(tensors: Sequence[Tensor]) -> Iterator[list[Tensor]]:
    for dtype in dict.fromkeys(x.dtype for x in tensors):
        bucket, nbytes = list[Tensor](), 0
        for x in (x for x in tensors if x.dtype == dtype):
            if bucket and nbytes + type_of(x).nbytes > _BUCKET_BYTES:
                yield bucket
                bucket, nbytes = [], 0
            bucket.append(x)
            nbytes += type_of(x).nbytes
        yield bucket
