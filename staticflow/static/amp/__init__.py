"""Mixed precision: runs a float32 Program in 16 bits."""

from staticflow.static.amp import bf16
from staticflow.static.amp.casting import cast_model_to_fp16, cast_parameters_to_fp16, fp16_guard
from staticflow.static.amp.decorator import OptimizerWithMixedPrecision, decorate
from staticflow.static.amp.lists import AutoMixedPrecisionLists, CustomOpLists

__all__ = [
    "AutoMixedPrecisionLists",
    "CustomOpLists",
    "OptimizerWithMixedPrecision",
    "bf16",
    "cast_model_to_fp16",
    "cast_parameters_to_fp16",
    "decorate",
    "fp16_guard",
]
