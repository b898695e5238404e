"""What paddle_settings.py makes, what it assigns, and the differences that are meant."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

WITHOUT_SETTINGS = {
    *("Layer", "LayerDict", "LayerList", "ParameterList", "Sequential", "RNNCellBase"),
    *("Optimizer", "LRScheduler"),
}

_INTERNAL = re.compile(
    r"""
    # Choices of kernels and of memory, and parameter servers.
    .*\.(_use_cudnn|could_use_cudnn|_use_mkldnn|_op_type|_in_place|_fuse_with_relu|_use_multi_tensor
        |_is_distributed|_remote_prefetch|_async_add_n)
    # What Paddle works out from the settings, or keeps while it builds.
    | nn\.Conv.*\._channel_dim | nn\.Conv(1D|.DTranspose)\.(_updated_padding|_padding_algorithm)
    | nn\.(SimpleRNN|LSTM|GRU)\.(_all_weights|_flat_weight|_dropout_state)
    | optimizer\..*\.(helper|clear_gradients|_dtype|_learning_rate_map|_accumulators.*
        |_param_device_map|_default_dict|_param_dict|_auxiliary_vars|_already_create_accumulater
        |_master_.*|_used_master_weights|_params_name|_opti_name_list)
    | lr\..*\._var_name | lr\.OneCycleLR\.(_.*|anneal_func) | lr\.CyclicLR\.scale_(fn|mode)
    """,
    re.VERBOSE,
)

DIFFERENCES = {
    "nn.SyncBatchNorm.<as made>": "Paddle has no kernel for a CPU",
    **{
        f"nn.InstanceNorm{rank}D._data_format": "Paddle takes every format for channels first"
        for rank in (1, 2, 3)
    },
    "nn.TripletMarginWithDistanceLoss.distance_function": "Paddle never passes the function on",
    "optimizer.AdamW._lr_ratio": "Paddle refuses the argument on a CPU, whose kernel lacks it",
    **dict.fromkeys(
        ["lr.CosineAnnealingWarmRestarts.T_0", "lr.CosineAnnealingWarmRestarts.last_epoch"],
        "Here the place in the cycle follows from these two, so that a saved state resumes",
    ),
}


class Case(NamedTuple):
    make: Callable[[], Any]
    inputs: list[np.ndarray]


def is_internal(name: str, attribute: str) -> bool:
    return bool(_INTERNAL.fullmatch(f"{name}.{attribute}"))


def alternatives(paddle: Any, name: str, attribute: str) -> list[Any]:
    """Return the values to assign. A record of how parameters were made has none."""
    key, rank = attribute.lstrip("_"), int((re.findall(r"(\d)D", name) or [2])[0])
    if key == "weight":
        return [paddle.assign(np.float32([0.5, 1, 2, 3]))]
    if key == "mode" and re.search("RNN|LSTM|GRU", name):
        return ["RNN_RELU"] * (name == "nn.SimpleRNN")
    values = {
        "reduction": ["sum", "none"],
        "mode": ["reflect", "bilinear", "upscale_in_train", "max"],
        "data_format data_layout": [["NLC", "NHWC", "NDHWC"][rank - 1]],
        "stride dilation strides dilations": [[2] * rank, [1] * rank],
        "padding updated_padding paddings output_padding": [[1] * rank],
        "padding_mode": ["zeros", "replicate"],
        "padding_algorithm": ["SAME"],
        "reversed_padding_repeated_twice pad": [[2, 0] * rank],
        "ksize kernel_size kernel_sizes output_size": [[3] * rank, 3],
        "size": [[3, 5], 2],
        "shape": [[4, 1]],
        "normalized_shape": [[2, 2]],
        "axis start_axis stop_axis dim": [0, 2],
        "groups num_groups upscale_factor downscale_factor num_heads": [1, 4],
        "ignore_index padding_idx blank align_mode": [1],
        "p": [0.25, 1, 3],
        "scale_factor divisor power_iters": [3],
        "act": ["relu"],
        "activation activation_fn gate_activation": [paddle.nn.functional.softsign],
        "distance_function": [lambda a, b: (a - b).abs().sum(-1)],
        "grad_clip": [paddle.nn.ClipGradByValue(0.05)],
        "regularization": [paddle.regularizer.L1Decay(0.5), paddle.regularizer.L2Decay(0.5)],
        "regularization_method": [""],
        "lr_ratio lr_lambda": [lambda _: 0.5],
        "apply_decay_param_fun": [lambda _: False],
        "exclude_from_weight_decay_fn": [lambda _: True],
        "parameter_list": [["linear_0.b_0"]],
        "threshold_mode": ["abs"],
        "milestones boundaries": [[1, 7]],
        "values": [[3.0, 2.0, 1.0]],
        "step_size warmup_steps decay_steps d_model T_max T_0 T_mult patience cooldown": [2],
        "cycle_size total_steps last_epoch": [7],
        "scale": [1.5],
        """alpha beta k threshold negative_slope min max lower upper value margin delta epsilon eps
        momentum label_smoothing learning_rate beta1 beta2 rho weight_decay lamb_weight_decay
        regularization_coeff initial_accumulator_value rescale_grad clip_norm base_lr last_lr gamma
        end_lr start_lr power factor min_lr eta_min step_up_pct amplitude max_lr start_factor
        end_factor""": [0.3],
        """approximate ceil_mode exclusive return_mask align_corners keepdim swap full log_input
        use_softmax use_global_stats is_test trainable_statistics sparse is_reverse time_major
        need_weights normalize_before use_nesterov lazy_mode multi_precision always_adapt centered
        cycle""": [True, False],
    }
    return next((found for keys, found in values.items() if key in keys.split()), [])


def cases(paddle: Any) -> dict[str, Case]:
    nn, optimizer, random = paddle.nn, paddle.optimizer, np.random.RandomState(0)
    found = {}

    def add(prefix: str, names: str, inputs: list[np.ndarray], *args: Any, **kwargs: Any) -> None:
        module = {"lr": optimizer.lr, "optimizer": optimizer}.get(prefix, nn)
        for name in names.split():
            make = functools.partial(getattr(module, name), *args, **kwargs)
            found[f"{prefix}.{name}"] = Case(make, inputs)

    def add_made(name: str, inputs: list[np.ndarray], make: Callable[[], Any]) -> None:
        found[f"nn.{name}"] = Case(make, inputs)

    def evaluating(kind: Any, **arguments: Any) -> Any:
        made = kind(**arguments)
        made.eval()
        return made

    def cube(axes: int) -> np.ndarray:
        return random.normal(size=[4] * axes).astype("float32")

    layer = functools.partial(add, "nn")
    rows, steps, image = cube(2), cube(3), cube(4)
    shares = random.uniform(0.1, 0.9, (4, 4)).astype("float32")
    labels, signs = np.int64([0, 1, 3, 1]), np.sign(cube(2))

    activations = """CELU ELU GELU GLU SELU Hardshrink Hardsigmoid Hardswish Hardtanh LeakyReLU
        LogSigmoid LogSoftmax Mish PReLU ReLU ReLU6 Sigmoid Silu Softmax Softmax2D Softplus
        Softshrink Softsign Swish Tanh Tanhshrink ThresholdedReLU Identity Flatten"""
    layer(activations, [image])
    layer("Maxout PixelShuffle PixelUnshuffle ChannelShuffle Unfold", [image], 2)
    for name in ["RReLU", "Dropout2D", "AlphaDropout", "Dropout3D"]:
        make = functools.partial(evaluating, getattr(nn, name))
        add_made(name, [cube(5 if "3D" in name else 4)], make)
    add_made("Dropout", [image], lambda: evaluating(nn.Dropout, mode="downscale_in_infer"))
    layer("Linear", [rows], 4, 3)
    layer("Bilinear", [rows, shares], 4, 4, 3)
    layer("Embedding", [labels], 5, 3, padding_idx=0)
    for rank in 1, 2, 3:
        x = [cube(rank + 2)]
        layer(f"Conv{rank}D", x, 4, 2, 2, padding=1, padding_mode="reflect")
        layer(f"Conv{rank}DTranspose", x, 4, 2, 2, stride=2)
        layer(f"BatchNorm{rank}D InstanceNorm{rank}D", x, 4)
        layer(f"MaxPool{rank}D AvgPool{rank}D", x, 3, 2, 1)
        layer(f"AdaptiveMaxPool{rank}D AdaptiveAvgPool{rank}D Pad{rank}D", x, 2)
        places = np.arange(4**rank, dtype="int32").reshape([4] * rank)
        layer(f"MaxUnPool{rank}D", [*x, np.broadcast_to(places, x[0].shape).copy()], 2)
    layer("BatchNorm LayerNorm", [image], 4)
    layer("SyncBatchNorm", [], 4)  # Paddle runs it on a GPU only.
    layer("GroupNorm", [image], 2, 4)
    layer("SpectralNorm", [image], [4, 4, 4, 4])
    layer("LocalResponseNorm", [image], 3, alpha=0.5)
    layer("ZeroPad2D", [image], 1)
    layer("Upsample UpsamplingNearest2D UpsamplingBilinear2D", [image], scale_factor=2)
    layer("Unflatten", [image], 1, [2, 2])
    layer("Fold", [cube(3)], 3, 2)

    layer("MSELoss L1Loss SmoothL1Loss KLDivLoss PoissonNLLLoss BCEWithLogitsLoss", [rows, shares])
    layer("MultiLabelSoftMarginLoss CosineSimilarity PairwiseDistance", [rows, shares])
    layer("BCELoss", [shares, shares.T.copy()])
    layer("GaussianNLLLoss", [rows, cube(2), shares])
    layer("NLLLoss CrossEntropyLoss MultiMarginLoss", [shares, labels])
    layer("HingeEmbeddingLoss SoftMarginLoss", [rows, signs])
    layer("MarginRankingLoss", [rows, shares, signs])
    layer("CosineEmbeddingLoss", [rows, shares, np.int64([1, -1, -1, 1])])
    layer("TripletMarginLoss TripletMarginWithDistanceLoss", [rows, shares, cube(2)])
    lengths = [np.int64([4] * 4), np.int64([2] * 4)]
    layer("CTCLoss", [steps, np.int32([[2, 3]] * 4), *lengths])

    layer("SimpleRNNCell LSTMCell GRUCell", [rows], 4, 3)
    layer("SimpleRNN LSTM GRU", [steps], 4, 3)
    add_made("RNN", [steps], lambda: nn.RNN(nn.GRUCell(4, 3)))
    add_made("BiRNN", [steps], lambda: nn.BiRNN(nn.GRUCell(4, 3), nn.GRUCell(4, 3)))
    layer("MultiHeadAttention", [steps], 4, 2)
    sizes, both = (4, 2, 8, 0.0), [steps, cube(3)]
    layer("TransformerEncoderLayer", [steps], *sizes)
    layer("TransformerDecoderLayer", both, *sizes)
    layer("Transformer", both, 4, 2, 1, 1, 8, 0.0)
    encoder, decoder = nn.TransformerEncoder, nn.TransformerDecoder
    add_made("TransformerEncoder", [steps], lambda: encoder(nn.TransformerEncoderLayer(*sizes), 2))
    add_made("TransformerDecoder", both, lambda: decoder(nn.TransformerDecoderLayer(*sizes), 2))

    add("clip", "ClipGradByValue ClipGradByNorm ClipGradByGlobalNorm", [rows], 0.5)
    add("optimizer", "Lamb", [rows], 0.1)
    names = "SGD Momentum Adam AdamW Adamax Adagrad Adadelta RMSProp"
    add("optimizer", names, [rows], 0.1, weight_decay=0.125)

    scheduler = functools.partial(add, "lr")
    scheduler("ExponentialDecay NaturalExpDecay InverseTimeDecay", [], 0.5, 0.75)
    scheduler("StepDecay PolynomialDecay CosineAnnealingDecay", [], 0.5, 5)
    scheduler("CosineAnnealingWarmRestarts LinearLR", [], 0.5, 5)
    scheduler("OneCycleLR", [], 0.5, 20)
    scheduler("MultiStepDecay", [], 0.5, [3, 5])
    scheduler("PiecewiseDecay", [], [3, 5], [0.5, 0.25, 0.125])
    scheduler("NoamDecay", [], 4, 5)
    scheduler("LinearWarmup", [], 0.5, 5, 0.0, 0.5)
    scheduler("LambdaDecay MultiplicativeDecay", [], 0.5, lambda epoch: 0.9**epoch)
    scheduler("ReduceOnPlateau", [], 0.5, patience=3)
    scheduler("CyclicLR", [], 0.125, 0.5, 3)
    return found
