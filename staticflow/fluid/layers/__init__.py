"""Fluid's functions, which append ops and make their own parameters."""

from staticflow.fluid._conventions import refusals as _refusals
from staticflow.fluid.layers import (
    arithmetic,
    control_flow,
    decoding,
    detection,
    distributions,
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
    sampled,
    sequence_lod,
    tensor,
    utils,
)
from staticflow.fluid.layers.arithmetic import *
from staticflow.fluid.layers.control_flow import *
from staticflow.fluid.layers.decoding import *
from staticflow.fluid.layers.detection import *
from staticflow.fluid.layers.distributions import *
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
from staticflow.fluid.layers.sampled import *
from staticflow.fluid.layers.sequence_lod import *
from staticflow.fluid.layers.tensor import *
from staticflow.utils import namespaces as _namespaces

__all__ = ["utils"]
for _part in (
    *(arithmetic, control_flow, images, io, labelling, learning_rate_scheduler, loss),
    *(manipulation, metric_op, nn, ops, recurrent, sequence_lod, tensor),
    *(decoding, detection, distributions, sampled),
):
    __all__ += _part.__all__


def _from_any_part(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"fluid.layers has no '{name}'")
    return globals()[name]


for _part in control_flow, nn, ops, tensor:  # Paddle shares the names out among these otherwise.
    vars(_part)["__getattr__"] = _from_any_part

_namespaces.complete(
    __name__,
    **_refusals(
        {
            "DynamicRNN reorder_lod_tensor_by_rank": (
                "use dynamic_lstm or dynamic_gru, or sequence_pad with StaticRNN or rnn"
            ),
            "lod_append beam_search beam_search_decode": (
                "it needs nested LoD; use dynamic_decode with a BeamSearchDecoder"
            ),
            """BasicDecoder DecodeHelper GreedyEmbeddingHelper
            SampleEmbeddingHelper TrainingHelper""": (
                "use rnn for training, and a BeamSearchDecoder or a Decoder of your own"
            ),
            """anchor_generator bipartite_match box_clip box_decoder_and_assign
            collect_fpn_proposals deformable_conv deformable_roi_pooling density_prior_box
            distribute_fpn_proposals generate_mask_labels generate_proposal_labels
            generate_proposals locality_aware_nms matrix_nms multi_box_head polygon_box_transform
            prroi_pool psroi_pool retinanet_detection_output retinanet_target_assign
            roi_perspective_transform roi_pool rpn_target_assign ssd_loss target_assign
            yolov3_loss""": "only the inference of one-stage detectors is offered; use py_func",
            """MultivariateNormalDiag center_loss continuous_value_model filter_by_instag hash
            inplace_abn random_crop sampled_softmax_with_cross_entropy similarity_focus
            space_to_depth teacher_student_sigmoid_loss""": "compose it of others, or use py_func",
            """addcmul clamp cross diag_embed elementwise_equal interpolate kron nonzero randint
            randn randperm t trace""": "it was a preview of Paddle 2; call `paddle`'s function",
            "load": "use fluid.io.load_vars",
        }
    ),
)
