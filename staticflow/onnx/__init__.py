"""ONNX models as Programs."""

from staticflow._extras import require as _require

_require("onnx", "Reading ONNX")

from staticflow.onnx import backend  # noqa: E402
from staticflow.onnx._loading import OnnxProgram, load  # noqa: E402

__all__ = ["OnnxProgram", "backend", "load"]
