"""Paddle's `framework`."""

from staticflow._engine.ops.dtypes import get_default_dtype, set_default_dtype
from staticflow._engine.program import Block, Parameter, Program
from staticflow._engine.program.random_stream import seed
from staticflow.autograd import no_grad
from staticflow.base import CPUPlace, IPUPlace, ParamAttr, core
from staticflow.static.mode import in_dynamic_mode

__all__ = [
    "Block",
    "CPUPlace",
    "IPUPlace",
    "ParamAttr",
    "Parameter",
    "Program",
    "core",
    "get_default_dtype",
    "in_dynamic_mode",
    "no_grad",
    "seed",
    "set_default_dtype",
]
