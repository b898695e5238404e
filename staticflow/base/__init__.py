"""Paddle's `base`, where older scripts find the names of `static`."""

from staticflow._engine.runtime import CPUPlace, IPUPlace
from staticflow.device import is_compiled_with_cuda
from staticflow.nn.parameters import ParamAttr
from staticflow.static import (
    BuildStrategy,
    CompiledProgram,
    ExecutionStrategy,
    Executor,
    IpuCompiledProgram,
    IpuStrategy,
    Program,
    Scope,
    Variable,
    append_backward,
    cpu_places,
    default_main_program,
    default_startup_program,
    device_guard,
    global_scope,
    gradients,
    ipu_shard_guard,
    name_scope,
    program_guard,
    scope_guard,
    set_ipu_shard,
)
from staticflow.utils import namespaces as _namespaces

__all__ = [
    "BuildStrategy",
    "CPUPlace",
    "CompiledProgram",
    "ExecutionStrategy",
    "Executor",
    "IPUPlace",
    "IpuCompiledProgram",
    "IpuStrategy",
    "ParamAttr",
    "Program",
    "Scope",
    "Variable",
    "append_backward",
    "backward",
    "compiler",
    "core",
    "cpu_places",
    "default_main_program",
    "default_startup_program",
    "device_guard",
    "executor",
    "framework",
    "global_scope",
    "gradients",
    "input",
    "ipu_shard_guard",
    "is_compiled_with_cuda",
    "layer_helper",
    "layers",
    "name_scope",
    "param_attr",
    "program_guard",
    "scope_guard",
    "set_ipu_shard",
    "unique_name",
]

_namespaces.complete(__name__)
