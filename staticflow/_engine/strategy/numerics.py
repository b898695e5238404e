"""The options that decide how numbers are rounded, scaled and updated."""

from __future__ import annotations

import enum
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

Values = Mapping[str, Any]

LARGEST_FLOAT16 = 65504.0
_AUTOMATIC = "automatic_loss_scaling_settings."


class Tracking(enum.IntEnum):
    ALL = 0
    PRODUCTS = 1
    NAMED = 2


class AutomaticScaling(NamedTuple):
    edge: float
    """Gradients of at least this size count as large."""
    threshold: float
    period: int
    tracking: Tracking
    tracked: tuple[str, ...]


class Rewrites(NamedTuple):
    """Those that save time but round differently, under the names of their options."""

    enable_batch_norm_folding: bool = True
    enable_fused_attention: bool = True
    enable_winograd: bool = True


@dataclass(frozen=True)
class Numerics:
    loss_scale: float = 1.0
    automatic: AutomaticScaling | None = None
    scales_state: bool = False
    rounds_stochastically: bool = False
    rewrites: Rewrites = Rewrites()  # noqa: RUF009
    half_matmuls: bool = False
    half_convolutions: bool = False
    half_state: tuple[bool, ...] = (False, False, False)
    """For an optimizer's first, second and third accumulator."""
    weight_decay_mode: str = ""
    corrects_bias: bool = True
    max_weight_norm: float = math.inf
    may_evaluate: bool = False
    """Whether each run says if its updates are to move the weights."""
    attr_overrides: Mapping[str, Mapping[str, object]] = field(default_factory=dict)
    """By op type."""

    @staticmethod
    def of(values: Values) -> Numerics:
        training = values["is_training"]
        return Numerics(
            loss_scale=values["loss_scaling"] if training else 1.0,
            automatic=_automatic(values) if values[_AUTOMATIC + "enabled"] else None,
            scales_state=values["scaled_optimizer_state"],
            rounds_stochastically=values["enable_stochastic_rounding"],
            rewrites=Rewrites(*[values[name] for name in Rewrites._fields]),
            half_matmuls=values["partials_type_matmuls"] == "half",
            half_convolutions=values["convolution_options"].get("partialsType") == "half",
            half_state=tuple(values[f"accl{n}_type"] == "FLOAT16" for n in (1, 2, 3)),
            weight_decay_mode=values["weight_decay_mode"],
            corrects_bias=not values["use_no_bias_optimizer"],
            max_weight_norm=values["max_weight_norm"],
            may_evaluate=training,
            attr_overrides={
                "softmax": {"is_stable": not values["enable_non_stable_softmax"]},
                "group_norm": {"is_strided": values["group_norm_strided_channel_grouping"]},
            },
        )


def _automatic(values: Values) -> AutomaticScaling:
    return AutomaticScaling(
        edge=LARGEST_FLOAT16 * values[_AUTOMATIC + "bin_edge_location"],
        threshold=values[_AUTOMATIC + "threshold_upper_count_proportion"],
        period=values[_AUTOMATIC + "update_period"],
        tracking=Tracking(values[_AUTOMATIC + "gradient_tensor_tracking_method"]),
        tracked=tuple(dict.fromkeys(values[_AUTOMATIC + "to_track_tensors"])),
    )


def conflicts(values: Values) -> Iterator[str]:
    limits, scale = np.finfo(np.float32), values["loss_scaling"]
    if values["is_training"] and not float(limits.tiny) <= scale <= float(limits.max):
        yield f"loss_scaling must be a positive number that float32 can hold, but is {scale}."
    if not values[_AUTOMATIC + "enabled"]:
        return
    automatic, but = _automatic(values), f"{_AUTOMATIC}enabled is True, but"
    if not values["is_training"]:
        yield f"{but} is_training is False, so there are no gradients to scale."
    if values["enable_pipelining"] and not values["enable_gradient_accumulation"]:
        yield f"{but} pipelining is on and enable_gradient_accumulation is not. Set it to True."
    if values["scaled_optimizer_state"]:
        yield f"{but} scaled_optimizer_state needs a scale that stays the same. Unset one of them."
    if automatic.period < 1:
        yield f"{_AUTOMATIC}update_period must be at least 1, but is {automatic.period}."
    if bool(automatic.tracked) != (automatic.tracking is Tracking.NAMED):
        yield (
            f"{_AUTOMATIC}to_track_tensors is {list(automatic.tracked)} and "
            f"gradient_tensor_tracking_method is {automatic.tracking.value}, "
            "but method 2, and no other, goes with a list of tensors."
        )
