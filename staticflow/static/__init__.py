"""Programs, and the means to build and run them."""

from staticflow._engine.compiler import IpuStrategy, PlacementError
from staticflow._engine.program import (
    Operator,
    Parameter,
    Program,
    Scope,
    Variable,
    append_backward,
    default_main_program,
    default_startup_program,
    global_scope,
    gradients,
    ipu_shard_guard,
    name_scope,
    program_guard,
    scope_guard,
)
from staticflow._engine.runtime import Executor, IpuCompiledProgram
from staticflow.nn.parameters import create_global_var, create_parameter
from staticflow.static import amp, files, host, metrics, nn, training
from staticflow.static import operators as _operators  # noqa: F401  Gives Block its append_op.
from staticflow.static.custom import custom_op
from staticflow.static.files import *
from staticflow.static.host import *
from staticflow.static.inputs import data
from staticflow.static.marks import recomputation_checkpoint, serialized_matmul, set_ipu_shard
from staticflow.static.metrics import *
from staticflow.static.training import *
from staticflow.tensor.indexing import setitem

__all__ = [
    "Executor",
    "IpuCompiledProgram",
    "IpuStrategy",
    "Operator",
    "Parameter",
    "PlacementError",
    "Program",
    "Scope",
    "Variable",
    "amp",
    "append_backward",
    "create_global_var",
    "create_parameter",
    "custom_op",
    "data",
    "default_main_program",
    "default_startup_program",
    "global_scope",
    "gradients",
    "ipu_shard_guard",
    "name_scope",
    "nn",
    "program_guard",
    "recomputation_checkpoint",
    "scope_guard",
    "serialized_matmul",
    "set_ipu_shard",
    "setitem",
]
__all__ += files.__all__
__all__ += host.__all__
__all__ += metrics.__all__
__all__ += training.__all__
