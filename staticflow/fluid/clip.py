"""Gradient clipping, for an optimizer's `grad_clip` or for `set_gradient_clip`."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from staticflow._engine.program import Program, Variable, builder, default_main_program
from staticflow.nn import clip as current
from staticflow.nn.clip import ClipGradBase, ParamsGrads

__all__ = [
    "GradientClipByGlobalNorm",
    "GradientClipByNorm",
    "GradientClipByValue",
    "set_gradient_clip",
]

Chooser = Callable[[Variable], bool] | None

_OWN_CLIP = "gradient_clip_attr"


class _Choosing(ClipGradBase):
    """Clips only the parameters for which the function `need_clip`, if any, holds."""

    _need_clip_func: Chooser = None

    def __call__(self, params_grads: Sequence[tuple[Variable, Variable]]) -> ParamsGrads:
        chooses = self._need_clip_func or (lambda _: True)
        clipped = dict(super().__call__([pair for pair in params_grads if chooses(pair[0])]))
        return [(parameter, clipped.get(parameter, grad)) for parameter, grad in params_grads]


class GradientClipByValue(_Choosing, current.ClipGradByValue):
    """Keeps every element within [min, max]. By default `min` is `-max`."""

    def __init__(self, max: float, min: float | None = None, need_clip: Chooser = None) -> None:
        super().__init__(max, min)
        self._need_clip_func = need_clip


class GradientClipByNorm(_Choosing, current.ClipGradByNorm):
    """Scales each gradient down to a norm of at most `clip_norm`."""

    def __init__(self, clip_norm: float, need_clip: Chooser = None) -> None:
        super().__init__(clip_norm)
        self._need_clip_func = need_clip


class GradientClipByGlobalNorm(_Choosing, current.ClipGradByGlobalNorm):
    """Scales all gradients alike, down to a joint norm of at most `clip_norm`."""

    def __init__(
        self, clip_norm: float, group_name: str = "default_group", need_clip: Chooser = None
    ) -> None:
        super().__init__(clip_norm, group_name)
        self._need_clip_func = need_clip


@builder
def set_gradient_clip(
    clip: ClipGradBase,
    param_list: Sequence[Variable | str] | None = None,
    program: Program | None = None,
) -> None:
    """Clip these parameters, or all so far, under each of fluid's optimizers that has no clip."""
    if not isinstance(clip, ClipGradBase):
        raise TypeError(f"clip must be one of GradientClipBy*, not {clip!r}")
    block = (program or default_main_program()).global_block()
    for given in block.all_parameters() if param_list is None else param_list:
        setattr(block.var(given) if isinstance(given, str) else given, _OWN_CLIP, clip)


def clipped_as_set(pairs: ParamsGrads) -> ParamsGrads:
    """Apply what `set_gradient_clip` has asked for. The norms of a group's gradients are one."""
    shares: dict[object, tuple[ClipGradBase, ParamsGrads]] = {}
    for pair in pairs:
        if clip := getattr(pair[0], _OWN_CLIP, None):
            shares.setdefault(getattr(clip, "group_name", clip), (clip, []))[1].append(pair)
    clipped = {x.name: grad for clip, share in shares.values() for x, grad in clip(share)}
    return [(parameter, clipped.get(parameter.name, grad)) for parameter, grad in pairs]
