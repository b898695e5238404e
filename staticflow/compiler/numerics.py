"""The options that decide how numbers are rounded, scaled and updated."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from staticflow.compiler.options import OPTIONS

Values = Mapping[str, Any]

_UNIMPLEMENTED = (
    "runtime_options.enable_eval",
    "automatic_loss_scaling_settings.enabled",
    "enable_fp16",
    "enable_stochastic_rounding",
)
_UNIMPLEMENTED_IN_TRAINING = (
    "loss_scaling",
    "weight_decay_mode",
    "accl1_type",
    "accl2_type",
    "accl3_type",
)


@dataclass(frozen=True)
class Numerics:
    attr_overrides: Mapping[str, Mapping[str, object]] = field(default_factory=dict)
    """By op type."""

    @staticmethod
    def of(values: Values) -> Numerics:
        adam = {"bias_correction": False} if values["use_no_bias_optimizer"] else {}
        lamb = {**adam, "strategy_max_weight_norm": values["max_weight_norm"]}
        overrides = {"adam": adam, "adamw": adam, "lamb": lamb}
        overrides["softmax"] = {"is_stable": not values["enable_non_stable_softmax"]}
        overrides["group_norm"] = {"is_strided": values["group_norm_strided_channel_grouping"]}
        return Numerics(overrides)


def unimplemented(values: Values) -> Iterator[str]:
    for name in _UNIMPLEMENTED + (_UNIMPLEMENTED_IN_TRAINING if values["is_training"] else ()):
        if values[name] != OPTIONS[name].default:
            yield f"{name}={values[name]!r}"
    rescaled = values["loss_scaling"] != 1 or values["automatic_loss_scaling_settings.enabled"]
    if values["is_training"] and rescaled and values["scaled_optimizer_state"]:
        yield "scaled_optimizer_state=True"
    if values["partials_type_matmuls"] == "half":
        yield "partials_type_matmuls='half'"
    if values["convolution_options"].get("partialsType") == "half":
        yield "convolution_options['partialsType']='half'"
