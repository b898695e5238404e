"""The engines that take the ONNX file. Their processes never import PyTorch."""

from __future__ import annotations

import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np

Step = Callable[[], np.ndarray]


def _onnxruntime(file: Path, x: np.ndarray, threads: int) -> Step:
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(file, settings, ["CPUExecutionProvider"])
    return lambda: session.run(None, {"x": x})[0]


def _openvino(file: Path, x: np.ndarray, threads: int) -> Step:
    sys.modules["openvino_telemetry"] = None  # Or importing it reports to its makers.
    import openvino

    # Left alone, it computes in bfloat16 on processors that have that.
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads}
    request = openvino.Core().compile_model(file, "CPU", settings).create_infer_request()
    return lambda: request.infer([x], share_inputs=True, share_outputs=True)[0]


def _staticflow(file: Path, x: np.ndarray, threads: int) -> Step:
    import staticflow.onnx
    from staticflow import static

    program, executor = staticflow.onnx.load(file), static.Executor()
    return lambda: executor.run(program, {"x": x}, program.fetch_names)[0]


STEPPERS = {"onnxruntime": _onnxruntime, "openvino": _openvino, "staticflow-onnx": _staticflow}
