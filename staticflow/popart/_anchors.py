"""The anchors of a TrainingSession that the host works out from what a run has fetched."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from staticflow._engine.graph import FLOAT16, FLOAT32, Array, DType, TensorType, wide
from staticflow._engine.plan.slots import LOSS_SCALE
from staticflow._engine.program.scaling_state import HISTOGRAM
from staticflow.frontends.popart_updates import LOSS_SCALING
from staticflow.popart._optimizers import SGD, OptimizerValue
from staticflow.popart._tensors import (
    ACCUM,
    DECAY_FACTOR,
    GRADIENT,
    SCALE_FACTOR,
    SCALED_RATE,
    UPDATED,
)
from staticflow.popart._training import Training

SCALAR = TensorType((), FLOAT32)
SUMMED_HISTOGRAM = ACCUM + "autoLossScaleStats"


class Derived(NamedTuple):
    type: TensorType
    compute: Callable[..., ArrayLike]
    """Its arguments have the axes batches, accumulation, replicas and elements."""
    sources: Sequence[str] = ()
    """The variables that it takes."""


def of_the_optimizer(training: Training, loss: DType, terms: int) -> dict[str, Derived]:
    """`terms` is the number of gradients that an update averages."""

    def scale() -> float:
        return training.optimizer.getLossScalingVal()

    def step() -> float:
        values = training.optimizer._default
        return values["learningRate"].val() * (1 - values["dampening"].val())

    def kept() -> float:
        return 1 - step() * training.optimizer._default["weightDecay"].val()

    # The engine knows only the automatic factor of the scale.
    anchors = {LOSS_SCALE: Derived(SCALAR, lambda factor: factor * scale(), [LOSS_SCALE])}
    anchors[LOSS_SCALING] = Derived(SCALAR, scale)
    if loss == FLOAT16:
        anchors[LOSS_SCALING + "16"] = Derived(TensorType((), loss), scale)
    optimizer = training.optimizer
    if isinstance(optimizer, SGD) and optimizer.momentums().getDefault() == OptimizerValue(0):
        anchors[SCALED_RATE + "FLOAT"] = Derived(SCALAR, lambda: step() / scale() / terms)
        anchors[DECAY_FACTOR + "FLOAT"] = Derived(SCALAR, kept)
    return anchors


def of_the_accumulators(training: Training, are_means: bool) -> dict[str, Derived]:
    def running(dtype: DType, gradients: Array) -> Array:
        sums = gradients.cumsum(1, wide(dtype))
        return sums / np.arange(1, sums.shape[1] + 1)[:, None, None] if are_means else sums

    return {
        ACCUM + id: Derived(
            type, functools.partial(running, type.dtype), [training.gradients[GRADIENT + id]]
        )
        for id, type in training.accumulators.items()
    }


def of_automatic_scaling(last_factor: Callable[[], Array]) -> dict[str, Derived]:
    def following(factors: Array) -> Array:
        return np.concatenate([factors[1:], np.full_like(factors[:1], last_factor())])

    counts = TensorType((2,), np.dtype("uint32"))
    return {
        SCALE_FACTOR: Derived(SCALAR, np.asarray, [LOSS_SCALE]),
        UPDATED + SCALE_FACTOR: Derived(SCALAR, following, [LOSS_SCALE]),
        HISTOGRAM: Derived(counts, np.asarray, [HISTOGRAM]),
        SUMMED_HISTOGRAM: Derived(counts, lambda each: each.cumsum(1), [HISTOGRAM]),
    }
