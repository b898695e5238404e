"""The switches of a Config that choose among Paddle's engines, none of which is used here."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from staticflow._engine.program.transaction import user_line

HINTS = """
disable_gpu disable_mkldnn_fc_passes disable_onednn_fc_passes disable_onnxruntime enable_cinn
enable_memory_optim enable_new_executor enable_ort_optimization set_mkldnn_cache_capacity
set_mkldnn_op set_onednn_cache_capacity set_onednn_op set_optim_cache_dir set_optimization_level
use_optimized_model
""".split()  # noqa: SIM905
"""These tune kernels and caches, and change no result."""

_REFUSED = {
    "staticflow runs on the CPU and on virtual IPUs": """
        enable_custom_device enable_dlnne enable_opencl enable_tensorrt_dla enable_tensorrt_engine
        enable_tensorrt_explicit_quantization enable_tensorrt_inspector
        enable_tensorrt_memory_optim enable_tensorrt_varseqlen enable_tuned_tensorrt_dynamic_shape
        enable_use_gpu enable_xpu exp_disable_tensorrt_ops exp_enable_use_cutlass
        mark_trt_engine_outputs set_tensorrt_optimization_level set_trt_dynamic_shape_info
        set_xpu_config set_xpu_device_id collect_shape_range_info""",
    "staticflow runs every model on its own kernels": """
        enable_lite_engine enable_onnxruntime enable_openvino_engine enable_custom_passes
        pass_builder""",
    "a model runs in the dtypes that it was saved with": """
        enable_mkldnn_bfloat16 enable_mkldnn_int8 enable_onednn_bfloat16 enable_onednn_int8
        enable_quantizer exp_disable_mixed_precision_ops exp_enable_mixed_precision_ops
        set_bfloat16_op""",
    "run the Predictor inside staticflow.profiler.profile()": "enable_profile",
    "export custom ops as the ops that they are made of": "set_ipu_custom_info",
    "a Predictor runs in one process": "set_dist_config",
}
_REFUSED_IF_ON = {
    "switch_ir_debug": "set STATICFLOW_DUMP_DIR to see each pass",
    "enable_save_optim_model": "`staticflow compile` saves a compiled model",
    "enable_low_precision_io": "a model runs in the dtypes that it was saved with",
}
_NEVER_ON = """
lite_engine_enabled mkldnn_int8_enabled onednn_int8_enabled onnxruntime_enabled
openvino_engine_enabled shape_range_info_collected tensorrt_dla_enabled
tensorrt_dynamic_shape_enabled tensorrt_engine_enabled tuned_tensorrt_dynamic_shape use_gpu
use_opencl use_xpu
""".split()  # noqa: SIM905


def _hint() -> Callable[..., None]:
    def switch(self: object, *arguments: Any, **keywords: Any) -> None:
        """A hint for Paddle's kernels, which does nothing here."""

    return switch


def _refusal(name: str, reason: str) -> Callable[..., None]:
    def switch(self: object, *arguments: Any, **keywords: Any) -> None:
        """Raise NotImplementedError."""
        raise NotImplementedError(f"Config.{name} ({user_line()}) is not supported: {reason}")

    return switch


def _refusal_if_on(name: str, reason: str) -> Callable[..., None]:
    def switch(self: object, x: bool = True) -> None:
        """Raise NotImplementedError, unless it is turned off."""
        if x:
            _refusal(name, reason)(self)

    return switch


def _never_on() -> Callable[..., bool]:
    def question(self: object) -> bool:
        """Return False."""
        return False

    return question


def add_foreign_switches(config: type) -> None:
    methods: dict[str, Callable[..., Any]] = {
        **{name: _hint() for name in HINTS},
        **{x: _refusal(x, reason) for reason, names in _REFUSED.items() for x in names.split()},
        **{name: _refusal_if_on(name, reason) for name, reason in _REFUSED_IF_ON.items()},
        **{name: _never_on() for name in _NEVER_ON},
    }
    for name, method in methods.items():
        method.__name__, method.__qualname__ = name, f"{config.__name__}.{name}"
        setattr(config, name, method)
