"""Gradient clipping, which an optimizer takes as `grad_clip`."""

from __future__ import annotations

from collections.abc import Sequence

from staticflow import tensor
from staticflow._engine.program import Variable, builder
from staticflow.tensor.arguments import as_float
from staticflow.tensor.building import emit
from staticflow.tensor.creation import converted, widened

ParamsGrads = list[tuple[Variable, Variable]]


class ClipGradBase:
    @builder
    def __call__(self, params_grads: Sequence[tuple[Variable, Variable]]) -> ParamsGrads:
        """Return the pairs with clipped gradients, except where `need_clip` is off."""
        chosen = {p.name: grad for p, grad in params_grads if getattr(p, "need_clip", True)}
        clipped = dict(zip(chosen, self._clip([*chosen.values()]) if chosen else [], strict=True))
        return [(p, clipped.get(p.name, grad)) for p, grad in params_grads]

    def _clip(self, grads: list[Variable]) -> list[Variable]:
        raise NotImplementedError


class ClipGradByValue(ClipGradBase):
    """Keeps every element within [min, max]. By default `min` is `-max`."""

    @builder
    def __init__(self, max: float, min: float | None = None) -> None:
        self.max = as_float("max", max)
        self.min = as_float("min", -self.max if min is None else min, high=self.max)

    def _clip(self, grads: list[Variable]) -> list[Variable]:
        return [tensor.clip(grad, self.min, self.max) for grad in grads]


class ClipGradByNorm(ClipGradBase):
    """Scales each gradient down to a norm of at most `clip_norm`."""

    @builder
    def __init__(self, clip_norm: float) -> None:
        self.clip_norm = as_float("clip_norm", clip_norm, low=0)

    def _clip(self, grads: list[Variable]) -> list[Variable]:
        return [emit("clip_by_norm", {"X": grad}, {"max_norm": self.clip_norm}) for grad in grads]


class ClipGradByGlobalNorm(ClipGradBase):
    """Scales all gradients alike, down to a joint norm of at most `clip_norm`."""

    @builder
    def __init__(
        self, clip_norm: float, group_name: str = "default_group", auto_skip_clip: bool = False
    ) -> None:
        self.clip_norm = as_float("clip_norm", clip_norm, low=0)
        self.group_name, self.auto_skip_clip = group_name, auto_skip_clip

    def _clip(self, grads: list[Variable]) -> list[Variable]:
        squares = [emit("squared_l2_norm", {"X": widened(grad)}) for grad in grads]
        widest = max(square.dtype for square in squares)
        squares = [converted(square, widest) for square in squares]
        norm = tensor.sqrt(tensor.add_n(squares))
        factor = tensor.where(norm <= self.clip_norm, 1, self.clip_norm / norm)
        return [grad * converted(factor, grad.dtype) for grad in grads]
