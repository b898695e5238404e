"""Fluid's functions, which append ops and make their own parameters."""

from staticflow.fluid._conventions import refusals as _refusals
from staticflow.fluid.layers import (
    arithmetic,
    control_flow,
    images,
    io,
    labelling,
    learning_rate_scheduler,
    loss,
    manipulation,
    metric_op,
    nn,
    ops,
    recurrent,
    sequence_lod,
    tensor,
    utils,
)
from staticflow.fluid.layers.arithmetic import *
from staticflow.fluid.layers.control_flow import *
from staticflow.fluid.layers.images import *
from staticflow.fluid.layers.io import *
from staticflow.fluid.layers.labelling import *
from staticflow.fluid.layers.learning_rate_scheduler import *
from staticflow.fluid.layers.loss import *
from staticflow.fluid.layers.manipulation import *
from staticflow.fluid.layers.metric_op import *
from staticflow.fluid.layers.nn import *
from staticflow.fluid.layers.ops import *
from staticflow.fluid.layers.recurrent import *
from staticflow.fluid.layers.sequence_lod import *
from staticflow.fluid.layers.tensor import *
from staticflow.utils import namespaces as _namespaces

__all__ = ["utils"]
for _part in (
    *(arithmetic, control_flow, images, io, labelling, learning_rate_scheduler, loss),
    *(manipulation, metric_op, nn, ops, recurrent, sequence_lod, tensor),
):
    __all__ += _part.__all__

_namespaces.complete(
    __name__,
    **_refusals(
        {
            "DynamicRNN reorder_lod_tensor_by_rank": (
                "use dynamic_lstm or dynamic_gru, or sequence_pad with StaticRNN or rnn"
            ),
            "lod_append beam_search beam_search_decode": (
                "it needs nested LoD; search on padded tensors, with topk in a While"
            ),
        }
    ),
)
