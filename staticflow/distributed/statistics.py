"""SyncBatchNorm in dynamic mode: the statistics of a batch whose rows lie on several ranks."""

from __future__ import annotations

import math
from collections.abc import Sequence

from staticflow import tensor as T
from staticflow._engine.eager.recording import record_with_gradient
from staticflow._engine.eager.tensor import Tensor, tensor_of
from staticflow._engine.program import Variable
from staticflow._engine.runtime.groups import RankGroup
from staticflow.distributed.operands import as_dynamic, read


def shared_moments(members: RankGroup, x: Variable, axes: Sequence[int]) -> list[Variable]:
    """Return the mean and the biased variance. In float64, their difference loses nothing."""
    mean = T.mean(x, axes, keepdim=True)
    variance = T.mean(T.square(x - mean), axes, keepdim=True)
    mean, variance = T.cast(mean, "float64"), T.cast(variance, "float64")
    own = T.stack([mean, variance + T.square(mean), T.ones_like(mean)])
    total = _summed(members, as_dynamic("x", own * float(math.prod(x.shape[i] for i in axes))))
    mean = total[0] / total[2]
    return [T.cast(y, x.dtype) for y in (mean, total[1] / total[2] - T.square(mean))]


def _summed(members: RankGroup, own: Tensor, purpose: str = "in SyncBatchNorm") -> Tensor:
    """Every rank's loss follows from the sum, so the gradients are summed too."""

    def pull_back(grads: Sequence[Tensor]) -> list[Tensor]:
        return [_summed(members, grads[0], f"{purpose}, backwards")]

    total = tensor_of(members.reduced(purpose, read("x", own), "sum"))
    return record_with_gradient([total], [own], pull_back)[0]
