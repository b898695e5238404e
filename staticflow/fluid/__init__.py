"""Paddle 1's API, with its own meanings and defaults, on the same Programs."""

from staticflow.device import is_compiled_with_cuda
from staticflow.fluid import (
    average,
    backward,
    clip,
    compiler,
    contrib,
    core,
    data_feeder,
    dygraph,
    executor,
    framework,
    initializer,
    input,
    io,
    layer_helper,
    layers,
    lod_tensor,
    metrics,
    nets,
    optimizer,
    param_attr,
    profiler,
    reader,
    regularizer,
    unique_name,
)
from staticflow.fluid import evaluator as evaluator
from staticflow.fluid import transpiler as transpiler
from staticflow.fluid._conventions import NO_DATASETS as _NO_DATASETS
from staticflow.fluid._conventions import NO_PARAMETER_SERVERS as _NO_SERVERS
from staticflow.fluid._conventions import refusals as _refusals
from staticflow.fluid.compiler import *
from staticflow.fluid.core import (
    CPUPlace,
    CUDAPinnedPlace,
    CUDAPlace,
    IPUPlace,
    LoDTensor,
    Scope,
    Tensor,
)
from staticflow.fluid.data_feeder import *
from staticflow.fluid.dygraph import Layer, Linear, disable_dygraph, enable_dygraph
from staticflow.fluid.executor import *
from staticflow.fluid.framework import *
from staticflow.fluid.input import *
from staticflow.fluid.io import load, load_program_state, save, set_program_state
from staticflow.fluid.param_attr import *
from staticflow.static import append_backward, gradients
from staticflow.utils import namespaces as _namespaces

__all__ = [
    "CPUPlace",
    "CUDAPinnedPlace",
    "CUDAPlace",
    "IPUPlace",
    "Layer",
    "Linear",
    "LoDTensor",
    "Scope",
    "Tensor",
    "append_backward",
    "average",
    "backward",
    "clip",
    "compiler",
    "contrib",
    "core",
    "data_feeder",
    "disable_dygraph",
    "dygraph",
    "enable_dygraph",
    "executor",
    "framework",
    "gradients",
    "initializer",
    "input",
    "io",
    "is_compiled_with_cuda",
    "layer_helper",
    "layers",
    "load",
    "load_program_state",
    "lod_tensor",
    "metrics",
    "nets",
    "optimizer",
    "param_attr",
    "profiler",
    "reader",
    "regularizer",
    "save",
    "set_program_state",
    "unique_name",
]
for _part in compiler, data_feeder, executor, framework, input, param_attr:
    __all__ += _part.__all__

_namespaces.complete(
    __name__,
    **_refusals(
        {
            "DistributeTranspiler DistributeTranspilerConfig": _NO_SERVERS,
            "DatasetFactory DataFeedDesc InMemoryDataset QueueDataset": _NO_DATASETS,
            "cuda_places cuda_pinned_places": "there is no GPU; use cpu_places",
            "WeightNormParamAttr": "divide a parameter by its norm with l2_normalize, and scale it",
            "load_op_library": "define the op in Python, with static.custom_op",
        }
    ),
)
