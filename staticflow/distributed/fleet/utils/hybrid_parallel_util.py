"""The path under which Paddle lets a script average gradients itself."""

from __future__ import annotations

from collections.abc import Iterable

from staticflow._engine.eager.tensor import Tensor
from staticflow._engine.program import builder
from staticflow.distributed.parallel import average_gradients

__all__ = ["fused_allreduce_gradients"]


@builder
def fused_allreduce_gradients(parameter_list: Iterable[Tensor], hcg: None) -> None:
    """Average the gradients of these parameters over all ranks, as after calls under `no_sync`."""
    if hcg is not None:
        raise NotImplementedError("each rank holds the whole model, so hcg must be None")
    average_gradients(parameter_list, None)
