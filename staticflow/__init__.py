"""staticflow: a static-program dataflow engine with Paddle's API."""

import importlib as _importlib
import typing as _typing

import numpy as _numpy

from staticflow import (
    autograd,
    device,
    linalg,
    metric,
    nn,
    optimizer,
    regularizer,
    static,
    tensor,
    utils,
)
from staticflow._engine.diagnostics.verification import verify
from staticflow._engine.eager.tensor import Tensor
from staticflow._engine.graph import DType as _DType
from staticflow._engine.ops import as_dtype as _as_dtype
from staticflow._engine.program.random_stream import get_rng_state, seed, set_rng_state
from staticflow._engine.runtime import CPUPlace
from staticflow._engine.runtime.compilation_log import compilation_count, compilations
from staticflow._version import VERSION as __version__
from staticflow.autograd import enable_grad, grad, is_grad_enabled, no_grad, set_grad_enabled
from staticflow.device import *
from staticflow.nn.parameters import ParamAttr, create_parameter
from staticflow.static.flags import get_flags, set_flags
from staticflow.static.mode import disable_static, enable_static, in_dynamic_mode
from staticflow.static.objects import load, save
from staticflow.static.plans import load_plan, save_plan
from staticflow.tensor import *
from staticflow.utils import namespaces as _namespaces
from staticflow.utils import paths as _paths
from staticflow.utils.reader import batch

if _typing.TYPE_CHECKING:  # These are imported on first use.
    from staticflow import (
        amp,
        base,
        callbacks,
        dataset,
        datasets,
        distributed,
        fluid,
        framework,
        hapi,
        incubate,
        inference,
        io,
        jit,
        profiler,
        reader,
        testing,
        version,
        vision,
    )
    from staticflow.distributed.parallel import DataParallel
    from staticflow.hapi import Model, flops, summary

__all__ = [
    "CPUPlace",
    "DataParallel",
    "Model",
    "ParamAttr",
    "Tensor",
    "__version__",
    "amp",
    "autograd",
    "base",
    "batch",
    "bfloat16",
    "bool",
    "callbacks",
    "compilation_count",
    "compilations",
    "create_parameter",
    "dataset",
    "datasets",
    "device",
    "disable_static",
    "distributed",
    "enable_grad",
    "enable_static",
    "float16",
    "float32",
    "float64",
    "flops",
    "fluid",
    "framework",
    "get_flags",
    "get_rng_state",
    "grad",
    "hapi",
    "in_dynamic_mode",
    "incubate",
    "inference",
    "int8",
    "int16",
    "int32",
    "int64",
    "io",
    "is_grad_enabled",
    "jit",
    "linalg",
    "load",
    "load_plan",
    "metric",
    "nn",
    "no_grad",
    "optimizer",
    "profiler",
    "reader",
    "regularizer",
    "save",
    "save_plan",
    "seed",
    "set_flags",
    "set_grad_enabled",
    "set_rng_state",
    "static",
    "summary",
    "tensor",
    "testing",
    "uint8",
    "utils",
    "verify",
    "version",
    "vision",
]
__all__ += device.__all__
__all__ += tensor.__all__  # type: ignore[attr-defined]

bfloat16: _DType
bool = _as_dtype("bool")
dtype = _numpy.dtype
float16 = _as_dtype("float16")
float32 = _as_dtype("float32")
float64 = _as_dtype("float64")
int8 = _as_dtype("int8")
int16 = _as_dtype("int16")
int32 = _as_dtype("int32")
int64 = _as_dtype("int64")
uint8 = _as_dtype("uint8")

_paths.add_paddles_paths(__name__)
_namespaces.complete(
    __name__,
    DataParallel=lambda: _importlib.import_module("staticflow.distributed.parallel").DataParallel,
    bfloat16=lambda: _as_dtype("bfloat16"),
    Model=lambda: _importlib.import_module("staticflow.hapi").Model,
    flops=lambda: _importlib.import_module("staticflow.hapi").flops,
    summary=lambda: _importlib.import_module("staticflow.hapi").summary,
    onnx=lambda: _importlib.import_module("staticflow.onnx"),
)
