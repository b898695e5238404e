"""Rows for convolution, pooling, padding and resampling. A layer stands for its function too."""

import numpy as np

import staticflow as paddle
from staticflow import nn, static
from staticflow.nn import functional as F
from tests.support import op_oracles as oracle
from tests.support.op_oracles import (
    centres,
    channels_last,
    conv,
    conv_transpose,
    cubic,
    pool,
    resampled,
    tent,
)
from tests.support.op_table.nn import layer
from tests.support.op_table.rows import run_time_sizes
from tests.support.sequence_oracles import weight

LINE, IMAGE, SMALL, VOLUME = (2, 4, 7), (2, 4, 5, 6), (2, 2, 3, 4), (1, 2, 3, 4, 5)
PAIRS = [(0, 2), (2, 4), (4, 6)]
THIRDS_OF_5, THIRDS_OF_7 = [(0, 2), (1, 4), (3, 5)], [(0, 3), (2, 5), (4, 7)]
ANCHORS, IMAGE_SIZES = [(3, 4), (9, 5)], np.array([[7, 9], [10, 6]], "int32")
HALVES = paddle.ParamAttr(initializer=nn.initializer.Constant(0.5))


def biased(y):
    return y + weight("bias", y.shape[1], *[1] * (y.ndim - 2))


def padded(x, mode, *widths):
    return np.pad(x, [(0, 0), (0, 0), *widths], mode)


def unpooled(x, *bounds):
    maxima = pool(x, np.max, *bounds)
    return x * np.isin(x, maxima)


def nearest(x, *counts):
    for axis, count in enumerate(counts, 2):
        x = x.take(np.arange(count) * x.shape[axis] // count, axis)
    return x


def shuffled(x):
    return np.einsum("ncijhw->nchiwj", x.reshape(len(x), -1, 2, 2, *x.shape[2:])).reshape(
        len(x), -1, 2 * x.shape[2], 2 * x.shape[3]
    )


def mirrored(points, low, high):
    return high - abs((points - low) % (2 * (high - low)) - (high - low))


def sampled_four_ways(x, grid):
    u, v = grid[..., 0] + 1, grid[..., 1] + 1
    aligned, centred = (v, u * 1.5), (v * 1.5 - 0.5, u * 2 - 0.5)
    return [
        oracle.sampled(x, *aligned),
        oracle.sampled(x, centred[0].clip(0, 2), centred[1].clip(0, 3)),
        oracle.sampled(
            x,
            *[mirrored(p, -0.5, n + 0.5).clip(0, n) for p, n in zip(centred, (2, 3), strict=True)],
        ),
        oracle.sampled(x, *map(np.round, aligned)),
    ]


def affine_points(theta, rows, columns):
    points = np.stack(np.broadcast_arrays(columns, rows[:, None], 1), -1)
    return np.einsum("hwk,nck->nhwc", points, theta)


WINDOWS = {
    "conv2d": (F.conv2d, lambda x, w, b: conv(x, w) + b[:, None, None], IMAGE, (3, 4, 2, 3), (3,)),
    "conv2d, strided groups": (
        lambda x, w: F.conv2d(x, w, None, [2, 1], [1, 0, 2, 1], 2, 2),
        lambda x, w: conv(x, w, (2, 1), ((1, 0), (2, 1)), 2, 2),
        IMAGE,
        (6, 2, 2, 3),
    ),
    "conv2d, depthwise and SAME": (
        lambda x, w: F.conv2d(x, w, None, 2, "same", groups=4),
        lambda x, w: conv(x, w, (2, 2), ((1, 1), (0, 1)), groups=4),
        IMAGE,
        (8, 1, 3, 3),
    ),
    "conv2d, NHWC": (
        lambda x, w: F.conv2d(x, w, padding=[[0, 0], [1, 2], [0, 1], [0, 0]], data_format="NHWC"),
        channels_last(lambda x, w: conv(x, w, padding=((1, 2), (0, 1)))),
        IMAGE,
        (3, 6, 3, 2),
    ),
    "max_pool2d": (
        lambda x: F.max_pool2d(x, 2),
        lambda x: pool(x, np.max, PAIRS[:2], PAIRS),
        IMAGE,
    ),
    "max_pool2d, padded overlaps": (
        lambda x: F.max_pool2d(x, 3, 2, 1),
        lambda x: pool(x, np.max, [(0, 2), (1, 4), (3, 5)], [(0, 2), (1, 4), (3, 6)]),
        IMAGE,
    ),
    "max_pool2d, ceil and NHWC": (
        lambda x: F.max_pool2d(x, 2, ceil_mode=True, data_format="NHWC"),
        channels_last(lambda x: pool(x, np.max, PAIRS[:2], PAIRS)),
        IMAGE,
    ),
    "avg_pool2d, SAME": (
        lambda x: F.avg_pool2d(x, 2, padding="SAME"),
        lambda x: pool(x, np.mean, PAIRS, PAIRS),
        IMAGE,
    ),
    "avg_pool2d, padding counts": (
        lambda x: F.avg_pool2d(x, 3, 2, 1, ceil_mode=True, exclusive=False),
        lambda x: pool(
            np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]),
            np.mean,
            [(0, 3), (2, 5), (4, 7)],
            [(0, 3), (2, 5), (4, 7), (6, 8)],
        ),
        IMAGE,
    ),
    "avg_pool2d, divisor": (
        lambda x: F.avg_pool2d(x, 2, divisor_override=8),
        lambda x: pool(x, np.sum, PAIRS[:2], PAIRS) / 8,
        IMAGE,
    ),
    "adaptive_avg_pool2d": (
        lambda x: F.adaptive_avg_pool2d(x, 3),
        lambda x: pool(x, np.mean, [(0, 2), (1, 4), (3, 5)], PAIRS),
        IMAGE,
    ),
    "adaptive_avg_pool2d, whole axes": (
        lambda x: [F.adaptive_avg_pool2d(x, 1), F.adaptive_avg_pool2d(x, [None, 1])],
        lambda x: [x.mean((2, 3), keepdims=True), x.mean(3, keepdims=True)],
        IMAGE,
    ),
}

CONVOLUTIONS = {
    "Conv1D": (
        layer(nn.Conv1D, 4, 6, 3, 2, [2, 1], 2, 2),
        lambda x: biased(conv(x, weight("weight", 6, 2, 3), 2, (2, 1), 2, 2)),
        LINE,
    ),
    "conv1d, NLC and SAME": (
        lambda x, w: F.conv1d(x, w, padding="SAME", data_format="NLC"),
        channels_last(lambda x, w: conv(x, w, padding=(0, 1))),
        LINE,
        (3, 7, 2),
    ),
    "Conv2D, reflected": (
        layer(nn.Conv2D, 2, 3, 3, padding=2, padding_mode="reflect"),
        lambda x: biased(conv(padded(x, "reflect", (2, 2), (2, 2)), weight("weight", 3, 2, 3, 3))),
        SMALL,
    ),
    "Conv3D": (
        layer(nn.Conv3D, 2, 2, 2, [1, 2, 1], [1, 0, 1], [1, 1, 2]),
        lambda x: biased(
            conv(x, weight("weight", 2, 2, 2, 2, 2), (1, 2, 1), [[1], [0], [1]], (1, 1, 2))
        ),
        VOLUME,
    ),
    "Conv1DTranspose": (
        layer(nn.Conv1DTranspose, 4, 2, 2, 3, 1, 2, 2),
        lambda x: biased(conv_transpose(x, weight("weight", 4, 1, 2), [20], 3, 1, groups=2)),
        LINE,
    ),
    "conv2d_transpose": (
        lambda x, w: F.conv2d_transpose(x, w, None, 2, [1, 0, 0, 2], [0, 1], [1, 2]),
        lambda x, w: conv_transpose(x, w, (6, 8), 2, ((1, 0), (0, 2)), (1, 2)),
        SMALL,
        (2, 3, 3, 2),
    ),
    "conv2d_transpose, depthwise to a size": (
        lambda x, w: F.conv2d_transpose(x, w, None, [2, 1], groups=2, output_size=[7, 5]),
        lambda x, w: conv_transpose(x, w, (7, 5), (2, 1), groups=2),
        SMALL,
        (2, 1, 2, 2),
    ),
    "conv2d_transpose, NHWC and SAME": (
        lambda x, w: F.conv2d_transpose(x, w, None, 2, "SAME", data_format="NHWC"),
        channels_last(lambda x, w: conv_transpose(x, w, (4, 5), 2, ((0, 1), (1, 1)))),
        SMALL,
        (4, 2, 3, 3),
    ),
    "static.nn.conv2d_transpose, fitted filter": (
        lambda x: static.nn.conv2d_transpose(x, 3, [5, 6], padding=1, param_attr=HALVES),
        lambda x: conv_transpose(x, np.full((2, 3, 5, 5), 0.5), (5, 6), padding=1),
        SMALL,
    ),
    "Conv3DTranspose": (
        layer(nn.Conv3DTranspose, 2, 2, [1, 2, 2], [1, 2, 1]),
        lambda x: biased(conv_transpose(x, weight("weight", 2, 2, 1, 2, 2), (3, 8, 6), (1, 2, 1))),
        VOLUME,
    ),
    "conv1d_transpose": (
        lambda x, w: F.conv1d_transpose(x, w, None, 2, [0, 1], 1, 2, 3, data_format="NLC"),
        channels_last(lambda x, w: conv_transpose(x, w, [8], 2, (0, 1), 3, 2)),
        (2, 3, 4),
        (4, 1, 2),
    ),
    "conv3d and back": (
        lambda x, w: F.conv3d_transpose(F.conv3d(x, w, groups=2), w, groups=2),
        lambda x, w: conv_transpose(conv(x, w, groups=2), w, VOLUME[2:], groups=2),
        VOLUME,
        (4, 1, 1, 2, 2),
    ),
    "unfold": (
        layer(nn.Unfold, [2, 3], [2, 1], [1, 0, 0, 2], [1, 2]),
        lambda x: oracle.columns(x, (2, 3), (1, 2), ((1, 0), (0, 2)), (2, 1)),
        SMALL,
    ),
    "fold": (
        layer(nn.Fold, [3, 4], 2, 1, 1, [1, 2]),
        lambda x: conv_transpose(
            x.reshape(2, 8, 4, 3), np.eye(8).reshape(8, 2, 2, 2), (3, 4), (1, 2), 1
        ),
        (2, 8, 12),
    ),
}

POOLS = {
    "MaxPool1D": (layer(nn.MaxPool1D, 3, 2), lambda x: pool(x, np.max, THIRDS_OF_7), LINE),
    "AvgPool1D": (
        layer(nn.AvgPool1D, 3, padding=1, ceil_mode=True),
        lambda x: pool(x, np.mean, [(0, 2), (2, 5), (5, 7)]),
        LINE,
    ),
    "MaxPool3D": (
        layer(nn.MaxPool3D, 2, ceil_mode=True),
        lambda x: pool(x, np.max, PAIRS[:2], PAIRS[:2], PAIRS),
        VOLUME,
    ),
    "AvgPool3D, NDHWC": (
        layer(nn.AvgPool3D, 2, padding="SAME", data_format="NDHWC"),
        channels_last(lambda x: pool(x, np.mean, PAIRS[:1], PAIRS[:2], PAIRS[:2])),
        VOLUME,
    ),
    "max_pool2d, mask": (
        lambda x: F.max_pool2d(x, 3, 2, 1, return_mask=True),
        lambda x: oracle.max_pool_with_mask(x, THIRDS_OF_5, [(0, 2), (1, 4), (3, 6)]),
        IMAGE,
    ),
    "AdaptiveAvgPool1D": (
        layer(nn.AdaptiveAvgPool1D, 3),
        lambda x: pool(x, np.mean, THIRDS_OF_7),
        LINE,
    ),
    "AdaptiveAvgPool3D, growing": (
        layer(nn.AdaptiveAvgPool3D, [4, 2, 1]),
        lambda x: pool(x, np.mean, [(0, 1), (0, 2), (1, 3), (2, 3)], PAIRS[:2], [(0, 5)]),
        VOLUME,
    ),
    "AdaptiveMaxPool1D": (
        layer(nn.AdaptiveMaxPool1D, 3, True),
        lambda x: oracle.max_pool_with_mask(x, THIRDS_OF_7),
        LINE,
    ),
    "AdaptiveMaxPool2D": (
        layer(nn.AdaptiveMaxPool2D, 3),
        lambda x: pool(x, np.max, THIRDS_OF_5, PAIRS),
        IMAGE,
    ),
    "AdaptiveMaxPool3D": (
        layer(nn.AdaptiveMaxPool3D, [1, 2, 3], True),
        lambda x: oracle.max_pool_with_mask(x, [(0, 3)], PAIRS[:2], THIRDS_OF_5),
        VOLUME,
    ),
    "MaxUnPool1D": (
        lambda x: nn.MaxUnPool1D(2)(*F.max_pool1d(x, 2, return_mask=True)),
        lambda x: unpooled(x, PAIRS),
        (2, 2, 6),
    ),
    "MaxUnPool3D": (
        lambda x: nn.MaxUnPool3D(2, output_size=VOLUME)(*F.max_pool3d(x, 2, return_mask=True)),
        lambda x: unpooled(x, PAIRS[:1], PAIRS[:2], PAIRS[:2]),
        VOLUME,
    ),
}

PADDING = {
    "pad, every axis": (
        lambda x: F.pad(x, [1, 0, 2, 3], value=1.5),
        lambda x: np.pad(x, [(1, 0), (2, 3)], constant_values=1.5),
        (2, 3),
    ),
    "Pad1D, circular": (
        layer(nn.Pad1D, [9, 2], "circular"),
        lambda x: padded(x, "wrap", (9, 2)),
        LINE,
    ),
    "Pad2D, reflect": (
        layer(nn.Pad2D, [2, 0, 1, 1], "reflect", data_format="NHWC"),
        channels_last(lambda x: padded(x, "reflect", (1, 1), (2, 0))),
        SMALL,
    ),
    "Pad3D, replicate": (
        layer(nn.Pad3D, [1, 2, 0, 1, 4, 0], "replicate"),
        lambda x: padded(x, "edge", (4, 0), (0, 1), (1, 2)),
        VOLUME,
    ),
    "ZeroPad2D": (layer(nn.ZeroPad2D, 1), lambda x: padded(x, "constant", (1, 1), (1, 1)), SMALL),
}

RESAMPLING = {
    "interpolate, nearest": (
        lambda x: [nn.UpsamplingNearest2D(scale_factor=2)(x), F.interpolate(x, [5, 3])],
        lambda x: [nearest(x, 6, 8), nearest(x, 5, 3)],
        SMALL,
    ),
    "interpolate, nearest in NDHWC": (
        layer(nn.Upsample, [4, 2, 4], data_format="NDHWC"),
        channels_last(lambda x: nearest(x, 4, 2, 4)),
        VOLUME,
    ),
    "interpolate, linear": (
        layer(nn.Upsample, [10], mode="linear", align_mode=1, data_format="NCW"),
        lambda x: resampled(x, tent, np.arange(10) * 0.7),
        LINE,
    ),
    "interpolate, bilinear": (
        layer(nn.Upsample, None, [2.5, 0.5], "bilinear"),
        lambda x: resampled(x, tent, centres(3, 7, 0.4), centres(4, 2)),
        SMALL,
    ),
    "interpolate, bilinear and aligned": (
        layer(nn.UpsamplingBilinear2D, [1, 7], data_format="NHWC"),
        channels_last(lambda x: resampled(x, tent, np.zeros(1), np.linspace(0, 2, 7))),
        SMALL,
    ),
    "interpolate, trilinear": (
        layer(nn.Upsample, [2, 4, 8], mode="trilinear", data_format="NCDHW"),
        lambda x: resampled(x, tent, centres(3, 2), centres(4, 4), centres(5, 8)),
        VOLUME,
    ),
    "interpolate, bicubic": (
        lambda x: [F.upsample(x, [5, 3], mode="bicubic", align_corners=a) for a in (False, True)],
        lambda x: [
            resampled(x, cubic, centres(3, 5), centres(4, 3)),
            resampled(x, cubic, np.linspace(0, 2, 5), np.linspace(0, 3, 3)),
        ],
        SMALL,
    ),
    "interpolate, area": (
        layer(nn.Upsample, [3, 3], mode="area"),
        lambda x: pool(x, np.mean, THIRDS_OF_5, PAIRS),
        IMAGE,
    ),
    "grid_sample": (
        lambda x, grid: [
            F.grid_sample(x, grid),
            F.grid_sample(x, grid, "bilinear", "border", False),
            F.grid_sample(x, grid, "bilinear", "reflection", False),
            F.grid_sample(x, grid, "nearest"),
        ],
        sampled_four_ways,
        SMALL,
        (2, 3, 2, 2),
    ),
    "affine_grid": (
        lambda theta: [F.affine_grid(theta, SMALL, aligned) for aligned in (True, False)],
        lambda theta: [
            affine_points(theta, np.linspace(-1, 1, 3), np.linspace(-1, 1, 4)),
            affine_points(theta, centres(2, 3) - 0.5, centres(2, 4) - 0.5),
        ],
        (2, 2, 3),
    ),
    "PixelShuffle": (layer(nn.PixelShuffle, 2), shuffled, (2, 8, 2, 3)),
    "PixelUnshuffle undoes it": (
        lambda x: nn.PixelUnshuffle(2, "NHWC")(F.pixel_shuffle(x, 2, "NHWC")),
        np.copy,
        (2, 2, 3, 8),
    ),
    "ChannelShuffle": (
        layer(nn.ChannelShuffle, 2),
        lambda x: x[:, [0, 3, 1, 4, 2, 5]],
        (2, 6, 2, 3),
    ),
    "yolo_box": (
        lambda x, sizes: paddle.vision.ops.yolo_box(
            x, sizes, np.ravel(ANCHORS).tolist(), 2, 0.4, 4
        ),
        lambda x, sizes: oracle.yolo_boxes(x, sizes, ANCHORS, 2, 0.4, 4, True, 1),
        (2, 14, 2, 3),
        IMAGE_SIZES,
    ),
    "yolo_box, aware of IoU": (
        lambda x, sizes: paddle.vision.ops.yolo_box(
            x, sizes, [3, 4], 1, 0.5, 2, False, None, 1.25, True, 0.25
        ),
        lambda x, sizes: oracle.yolo_boxes(x, sizes, ANCHORS[:1], 1, 0.5, 2, False, 1.25, 0.25),
        (2, 7, 2, 2),
        IMAGE_SIZES,
    ),
}

SIZED_BY_TENSORS = {
    "interpolate to fed sizes": run_time_sizes(
        (
            lambda x, n: [
                F.interpolate(x, n),
                F.interpolate(x, [n[0], 2]),
                F.interpolate(x, None, n[1:].astype("float32")),
            ],
            lambda x, n: [nearest(x, 5, 3), nearest(x, 5, 2), nearest(x, 9, 12)],
            SMALL,
            np.array([5, 3], "int32"),
        )
    ),
    "pad by fed widths": run_time_sizes(
        (
            lambda x, widths: F.pad(x, widths, "replicate"),
            lambda x, widths: padded(x, "edge", (0, 1), (1, 2)),
            SMALL,
            np.array([1, 2, 0, 1], "int32"),
        )
    ),
    "adaptive_avg_pool2d to a fed size": run_time_sizes(
        (
            lambda x, n: F.adaptive_avg_pool2d(x, [n, 3]),
            lambda x, n: pool(x, np.mean, THIRDS_OF_5, PAIRS),
            IMAGE,
            np.array([3]),
        )
    ),
    "Conv2DTranspose to a fed size": run_time_sizes(
        (
            layer(nn.Conv2DTranspose, 2, 1, 2, 2),
            lambda x, n: biased(conv_transpose(x, weight("weight", 2, 1, 2, 2), n, 2)),
            SMALL,
            np.array([7, 8]),
        )
    ),
}

ROWS = WINDOWS | CONVOLUTIONS | POOLS | PADDING | RESAMPLING | SIZED_BY_TENSORS
