"""staticflow: a static-program dataflow engine with Paddle's API."""

from staticflow import nn, optimizer, profiler, regularizer, static, tensor, utils
from staticflow._version import VERSION as __version__
from staticflow.nn.parameters import ParamAttr, create_parameter
from staticflow.ops import as_dtype as _as_dtype
from staticflow.program.random_stream import seed
from staticflow.runtime import CPUPlace, IPUPlace, is_compiled_with_ipu
from staticflow.static.mode import enable_static, set_device
from staticflow.tensor import *

__all__ = [
    "CPUPlace",
    "IPUPlace",
    "ParamAttr",
    "__version__",
    "bool",
    "create_parameter",
    "enable_static",
    "float16",
    "float32",
    "float64",
    "int8",
    "int16",
    "int32",
    "int64",
    "is_compiled_with_ipu",
    "nn",
    "optimizer",
    "profiler",
    "regularizer",
    "seed",
    "set_device",
    "static",
    "tensor",
    "uint8",
    "utils",
]
__all__ += tensor.__all__

bool = _as_dtype("bool")
float16 = _as_dtype("float16")
float32 = _as_dtype("float32")
float64 = _as_dtype("float64")
int8 = _as_dtype("int8")
int16 = _as_dtype("int16")
int32 = _as_dtype("int32")
int64 = _as_dtype("int64")
uint8 = _as_dtype("uint8")
