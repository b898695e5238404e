"""Calls of fluid's functions, to compare with Paddle 1.8.5, which imports this on Python 3.7."""

import numpy as np

from tests.fluid.harness import Sequences, row

DIFFERENCES = {
    "io.DataLoader": "Its later arguments are those of Paddle 2",
    "elementwise/swish with a slope": "Paddle ignores beta",
    "elementwise/swish with a slope, saved here": "The same",
    "shapes/shape, rank, size, saved here": "A rank without axes gets one",
    "control_flow/IfElse, saved here": "Paddle cannot run a block on no rows",
    "layers/group_norm's gradient": "Paddle's does not fit its own result",
    "layers/spectral_norm's gradient": "The same",
    "layers/shuffle_channel's gradient": "The same",
    "sequences/the gradient of a window ahead": "The same",
    "training/Ftrl with two penalties": "Paddle takes l1 for l2",
    "training/RMSProp, sparse": "Paddle misses rows whose ids come out of order",
}
"""The rows that differ from Paddle, and why."""


def floats(*values):
    return np.array(values, "float32")


def ids(*values, dtype="int64"):
    return np.array(values, dtype)


def column(*values, dtype="int64"):
    return ids(*values, dtype=dtype)[:, None]


M, V, CUBE, IMAGE = (3, 4), (4,), (2, 3, 4), (2, 4, 5, 6)
SIGNED, DIVISORS = ids(-7, 7, -7, 6), ids(2, -2, -2, 3)
FLAGS, CLASSES = ids([1, 0, 1], [0, 0, 1], dtype="bool"), column(2, 0, 3)
LENGTHS = [3, 1, 4]
WORDS, TAGS = (Sequences(LENGTHS, column(*x)) for x in ([4, 1, 1, 0, 2, 3, 4, 2], [0, 1, 2, 2] * 2))


def steps(width, lengths=LENGTHS):
    return Sequences(lengths, (sum(lengths), width))


def elementwise(fluid):
    L = fluid.layers
    plain = """abs atan ceil cos cumsum elu erf exp floor gelu hard_shrink hard_sigmoid hard_swish
        leaky_relu log_softmax logsigmoid mish reciprocal relu relu6 round selu sigmoid sign sin
        soft_relu softmax softplus softshrink softsign square stanh swish tanh tanh_shrink
        thresholded_relu brelu""".split()  # noqa: SIM905
    rows = {x: row(lambda x, name=x: getattr(L, name)(x * 3), M) for x in plain}
    for x in "acos", "asin", "log", "log1p", "rsqrt", "sqrt":
        rows[x] = row(lambda x, name=x: getattr(L, name)(L.sigmoid(x)), M)
    for x in "add", "sub", "mul", "div", "max", "min":
        f = getattr(L, f"elementwise_{x}")
        rows[f"elementwise_{x}"] = row(lambda x, y, f=f: f(x, y, 1, "tanh"), CUBE, (3,))
    for x in "equal", "not_equal", "less_than", "less_equal", "greater_than", "greater_equal":
        rows[x] = row(getattr(L, x), SIGNED, ids(-7, 2, 0, 6))
    for x in "logical_and", "logical_or", "logical_xor":
        rows[x] = row(getattr(L, x), FLAGS, FLAGS[::-1].copy())
    return {
        **rows,
        "activations' settings": row(
            lambda x: [
                *(L.relu6(x, 0.5), L.brelu(x, -0.2, 0.4)),
                *(L.elu(x, 0.3), L.selu(x, 1.5, 2), L.softshrink(x, 0.2), L.hard_shrink(x, 0.2)),
                *(L.thresholded_relu(x, 0.3), L.gelu(x, True)),
            ],
            M,
        ),
        "swish with a slope": row(lambda x: L.swish(x, 2.0), M),
        "soft_relu with a bound": row(lambda x: L.soft_relu(x, 0.5), M, has_gradient=False),
        "hard_swish with bounds": row(lambda x: L.hard_swish(x, 1, 2, 0.5), M, has_gradient=False),
        "cumsum backwards": row(lambda x: L.cumsum(x, 0, True, True), M),
        "softmax on an axis": row(lambda x: L.softmax(x, axis=1), CUBE),
        "maxout": row(lambda x: L.maxout(x, 2), IMAGE),
        "pow": row(lambda x: L.pow(x, 3), M),
        "scale": row(lambda x: L.scale(x, 2, 1, False, "relu"), M),
        "clip": row(lambda x: L.clip(x, -0.3, 0.5), M),
        "clip_by_norm": row(lambda x: L.clip_by_norm(x, 1.0), M, has_gradient=False),
        "logical_not": row(L.logical_not, FLAGS),
        "elementwise_pow": row(lambda x, y: L.elementwise_pow(L.exp(x), y), M, V),
        "elementwise, trailing ones": row(lambda x, y: L.elementwise_mul(x, y, 1), CUBE, (3, 1)),
        "elementwise, larger second": row(lambda x, y: L.elementwise_sub(x, y, 1), (3,), CUBE),
        "elementwise_div of integers": row(L.elementwise_div, SIGNED, DIVISORS),
        "elementwise_floordiv": row(L.elementwise_floordiv, SIGNED, DIVISORS),
        "elementwise_mod": row(L.elementwise_mod, SIGNED, DIVISORS),
        "operators of integers": row(
            lambda x, y: [x / y, x // y, x % y, x / 2, 15 / y, x * 2.0, (x + 1) % 2],
            SIGNED,
            DIVISORS,
        ),
        "operators of floats": row(lambda x, y: [1 - x / y, 2**x, -(x**2), x > y, x <= 0.1], M, V),
        "indexing": row(lambda x, y: [x[1], x[-1, 1:3], x[:, 2, 1], y[2], (y * 2)[0]], CUBE, V),
        "finiteness": row(
            lambda x: [L.cast(f(x), "int32") for f in (L.isfinite, L.has_inf, L.has_nan)],
            floats(1, np.inf),
        ),
        "allclose": row(L.allclose, floats(1, 2), floats(1, 2.1)),
    }


def reductions(fluid):
    L = fluid.layers
    rows = {}
    for x in "sum", "mean", "max", "min", "prod":
        f = getattr(L, f"reduce_{x}")
        rows[f"reduce_{x}"] = row(lambda x, f=f: [f(x), f(x, 1), f(x, [0, -1], True)], CUBE)
    return {
        **rows,
        "reduce_sum of int32": row(L.reduce_sum, ids(1, 2, dtype="int32")),
        "reduce_all, reduce_any": row(lambda x: [L.reduce_all(x, 0), L.reduce_any(x)], FLAGS),
        "mean": row(L.mean, M),
        "logsumexp": row(lambda x: L.logsumexp(x, 1), M),
        "sum, sums": row(lambda x, y: [L.sum([x, y]), L.sums([x, y, y])], M, M),
        "matmul": row(lambda x, y: L.matmul(x, y, False, True, 0.5), CUBE, M),
        "matmul of vectors": row(L.matmul, V, V),
        "mul": row(lambda x, y: L.mul(x, y, 2, 1), CUBE, (4, 2)),
        "bmm": row(L.bmm, CUBE, (2, 4, 2)),
        "addmm": row(lambda a, x, y: L.addmm(a, x, y, 2.0, 0.5), (3, 2), M, (4, 2)),
        "dot": row(L.dot, V, V),
        "dist": row(L.dist, M, M),
        "cos_sim": row(L.cos_sim, M, M),
        "cos_sim with one row": row(L.cos_sim, M, (1, 4)),
        "l2_normalize": row(lambda x: L.l2_normalize(x, 1, 0.1), CUBE),
        "argmax, argmin": row(lambda x: [L.argmax(x), L.argmin(x, -1)], M),
        "argmax of a vector": row(L.argmax, V),
        "argsort": row(lambda x: L.argsort(x, 0, True), M),
        "topk": row(lambda x: L.topk(x, 2), M),
        "unique": row(L.unique, ids(3, 1, 3, 2, 1)),
        "unique_with_counts": row(L.unique_with_counts, ids(3, 1, 3, 2, 1, 3)),
        "where": row(L.where, FLAGS),
        "accuracy": row(lambda x, y: [L.accuracy(x, y), L.accuracy(x, y, 2)], M, CLASSES),
        "auc": row(
            lambda x, y: L.auc(L.softmax(x), y, num_thresholds=20)[:2],
            (6, 2),
            column(0, 1, 1, 0, 1, 0),
            runs=2,
        ),
        "mean_iou": row(lambda x, y: L.mean_iou(x, y, 4), ids(0, 1, 1, 2), ids(0, 1, 2, 2)),
    }


def shapes(fluid):
    L, places = fluid.layers, ids([1, 2], [0, 3], [1, 2])
    return {
        "reshape": row(lambda x: L.reshape(x, [0, -1, 2], act="tanh"), CUBE),
        "reshape by tensors": row(lambda x: L.reshape(x, [L.shape(x)[1], -1]), CUBE),
        "squeeze": row(lambda x: [L.squeeze(x, []), L.squeeze(x, [-1])], (1, 3, 1)),
        "unsqueeze": row(lambda x: L.unsqueeze(x, [0, 3]), M),
        "flatten": row(lambda x: [L.flatten(x), L.flatten(x, 0), L.flatten(x, 3)], IMAGE),
        "transpose": row(lambda x: L.transpose(x, [2, 0, 1]), CUBE),
        "concat": row(lambda x, y: L.concat([x, y], -1), M, M),
        "split": row(lambda x: [L.split(x, 2), L.split(x, [1, -1], 0)], M),
        "stack, unstack": row(lambda x, y: L.unstack(L.stack([x, y], 1), 2), M, M),
        "slice": row(lambda x: L.slice(x, [1, 2], [-2, 1], [100, 3]), CUBE),
        "strided_slice": row(lambda x: L.strided_slice(x, [1, 2], [0, 3], [3, 0], [2, -1]), CUBE),
        "crop": row(lambda x: L.crop(x, [2, 2], [1, 1]), M),
        "crop_tensor": row(lambda x: L.crop_tensor(x, [2, -1], [1, 1]), M),
        "expand": row(lambda x: L.expand(x, [2, 1, 2]), CUBE),
        "expand by tensors": row(lambda x, y: L.expand(x, [L.shape(y)[0], 1]), (1, 4), M),
        "expand_as": row(L.expand_as, (1, 2), floats(*np.ones((3, 4)))),
        "reverse": row(lambda x: L.reverse(x, [0, 2]), CUBE),
        "flip": row(lambda x: L.flip(x, [-1]), CUBE),
        "roll": row(lambda x: L.roll(x, [1], [1]), M),
        "pad": row(lambda x: L.pad(x, [0, 1, 2, 0], 0.5), M),
        "pad_constant_like": row(L.pad_constant_like, floats(*np.ones(M)), (2, 2)),
        "pad2d": row(
            lambda x: [L.pad2d(x, [1, 0, 2, 3], mode) for mode in ("constant", "reflect", "edge")],
            IMAGE,
        ),
        "gather": row(L.gather, M, ids(2, 0, 2)),
        "gather, adding": row(lambda x, i: L.gather(x, i, False), M, column(2, 0, 2)),
        "gather_nd": row(L.gather_nd, CUBE, ids([1, 2], [0, 0])),
        "index_select": row(lambda x, i: L.index_select(x, i, 1), M, ids(3, 0)),
        "index_sample": row(L.index_sample, M, ids([1, 2], [0, 3], [3, 1])),
        "scatter": row(L.scatter, M, ids(2, 0), (2, 4), has_gradient=False),
        "scatter_nd_add": row(L.scatter_nd_add, M, places, (3,)),
        "scatter_nd": row(lambda i, x: L.scatter_nd(i, x, [3, 4]), places, (3,)),
        "multiplex": row(lambda x, y, i: L.multiplex([x, y], i), M, M, column(1, 0, 1, dtype="i4")),
        "shard_index": row(lambda x: L.shard_index(x, 4, 2, 1), CLASSES),
        "shape, rank, size": row(lambda x: [L.shape(x), L.rank(x), L.size(x)], CUBE),
        "meshgrid": row(lambda x, y: L.meshgrid([x, y]), V, (2,)),
        "tril, triu": row(lambda x: [L.tril(x), L.triu(x, 1)], M),
        "cast": row(lambda x: [L.cast(x * 5, "int32"), L.cast(x, "float64")], M),
        "assign": row(lambda x: [L.assign(x), L.assign(floats(1, 2)), L.assign(SIGNED)], M),
        "assign to a new tensor": row(lambda x: L.assign(x, L.create_tensor("float32")), M),
        "constants": row(
            lambda x: [
                *(
                    L.fill_constant([2], "int64", 3),
                    L.zeros([1, 2], "int32"),
                    L.ones([2], "float32"),
                ),
                *(L.zeros_like(x), L.ones_like(x), L.full([2], 1.5), L.full_like(x, 2.0)),
                L.fill_constant_batch_size_like(x, [2, -1], "float32", 0.5, 1, 1),
            ],
            M,
        ),
        "ranges": row(
            lambda x: [L.range(1, 7, 2, "int32"), L.arange(0, 3), L.linspace(0, 1, 5, "float32")], V
        ),
        "eye, diag": row(lambda x: [L.eye(2, 3, [2]), L.diag(x)], V),
        "one_hot": row(lambda x: [L.one_hot(x, 4), fluid.one_hot(x, 4)], CLASSES),
        "one_hot out of range": row(lambda x: L.one_hot(x, 3, True), CLASSES),
        "sequence_mask": row(lambda x: L.sequence_mask(x, dtype="float32"), ids(2, 0, 3)),
        "increment": row(lambda x: [L.increment(x, 2, False), L.increment(x * 1)], floats(1)),
        "is_empty": row(L.is_empty, M),
    }


def layers(fluid):
    L, nets, volume = fluid.layers, fluid.nets, (1, 2, 3, 4, 4)

    def own_layer(x, act="tanh"):
        helper = fluid.layer_helper.LayerHelper("own", input=x, act=act)
        weight = helper.create_parameter(helper.param_attr, [4, 2], helper.input_dtype())
        out = helper.create_variable_for_type_inference(x.dtype)
        helper.append_op(type="mul", inputs={"X": x, "Y": weight}, outputs={"Out": out})
        return helper.append_activation(helper.append_bias_op(out))

    return {
        "fc": row(lambda x, y: L.fc([x, y], 5, act="relu"), CUBE, (2, 3)),
        "fc of the last axis": row(lambda x: L.fc(x, 2, 2, "w", False), CUBE),
        "embedding": row(lambda x: L.embedding(x, [4, 3], padding_idx=-1), CLASSES),
        "fluid.embedding": row(lambda x: fluid.embedding(x, [4, 3]), CLASSES),
        "conv2d": row(lambda x: L.conv2d(x, 2, 3, 2, [1, 0], groups=2, act="leaky_relu"), IMAGE),
        "conv2d, SAME": row(lambda x: L.conv2d(x, 4, 2, 2, "SAME", 1, 4, use_cudnn=False), IMAGE),
        "conv3d": row(lambda x: L.conv3d(x, 2, 2), volume),
        "conv2d_transpose": row(lambda x: L.conv2d_transpose(x, 2, None, 3, 1, 2), IMAGE),
        "conv2d_transpose to a size": row(
            lambda x: L.conv2d_transpose(x, 1, [10, 12], stride=2), IMAGE
        ),
        "conv2d_transpose with a spare row": row(
            lambda x: L.conv2d_transpose(x, 1, [8, 8], 5, 2, 2), (2, 2, 4, 4)
        ),
        "conv3d_transpose": row(lambda x: L.conv3d_transpose(x, 1, filter_size=2), volume),
        "pool2d": row(lambda x: [L.pool2d(x, 2), L.pool2d(x, 3, "avg", 2, 1)], IMAGE),
        "pool2d, ceil_mode": row(
            lambda x: [L.pool2d(x, 2, kind, 2, ceil_mode=True) for kind in ("max", "avg")], IMAGE
        ),
        "pool2d, inclusive": row(lambda x: L.pool2d(x, 3, "avg", 2, 1, exclusive=False), IMAGE),
        "pool2d, global": row(lambda x: L.pool2d(x, 9, "avg", 2, 1, global_pooling=True), IMAGE),
        "pool3d": row(lambda x: L.pool3d(x, 2, "avg", 2), volume),
        "adaptive_pool2d": row(lambda x: L.adaptive_pool2d(x, [2, 4], "avg"), IMAGE),
        "adaptive_pool2d with indices": row(
            lambda x: L.adaptive_pool2d(x, 2, "max", True), IMAGE, has_gradient=False
        ),
        "adaptive_pool3d": row(lambda x: L.adaptive_pool3d(x, 2), volume),
        "batch_norm": row(lambda x: L.batch_norm(x, "tanh"), IMAGE),
        "batch_norm of a matrix in training": row(lambda x: L.batch_norm(x, "relu"), (6, 4)),
        "batch_norm of a matrix": row(
            lambda x: L.batch_norm(x, is_test=True), M, has_gradient=False
        ),
        "layer_norm": row(L.layer_norm, CUBE),
        "group_norm": row(lambda x: L.group_norm(x, 2), IMAGE, has_gradient=False),
        "group_norm's gradient": row(lambda x: L.group_norm(x, 2), IMAGE),
        "instance_norm": row(L.instance_norm, IMAGE),
        "data_norm": row(L.data_norm, M, has_gradient=False),
        "spectral_norm": row(lambda x: L.spectral_norm(x, 1, 2), CUBE, has_gradient=False),
        "spectral_norm's gradient": row(L.spectral_norm, M),
        "lrn": row(lambda x: L.lrn(x, 3, 2.0, 0.5), IMAGE),
        "prelu": row(lambda x: [L.prelu(x, mode) for mode in ("all", "channel", "element")], IMAGE),
        "dropout": row(
            lambda x: [
                L.dropout(x, 0.3, True),
                L.dropout(x, 0.3, True, 1, None, "upscale_in_train"),
            ],
            M,
            has_gradient=False,
        ),
        "affine_channel": row(L.affine_channel, IMAGE, V, V),
        "bilinear_tensor_product": row(lambda x, y: L.bilinear_tensor_product(x, y, 2), M, (3, 2)),
        "add_position_encoding": row(lambda x: L.add_position_encoding(x, 0.5, 2), (2, 3, 6)),
        "label_smooth": row(L.label_smooth, M),
        "resize_bilinear": row(lambda x: L.resize_bilinear(x, [7, 4]), IMAGE),
        "resize_bilinear, not aligned": row(
            lambda x: [L.resize_bilinear(x, None, 2, None, None, False, mode) for mode in (0, 1)],
            (1, 1, 3, 4),
        ),
        "resize_bilinear by a fraction": row(lambda x: L.resize_bilinear(x, scale=1.5), IMAGE),
        "resize_bilinear by a tensor": row(lambda x: L.resize_bilinear(x, L.shape(x)[1:3]), IMAGE),
        "resize_nearest": row(
            lambda x: [
                L.resize_nearest(x, scale=2),
                L.resize_nearest(x, [3, 8], align_corners=False),
            ],
            IMAGE,
        ),
        "resize_trilinear": row(lambda x: L.resize_trilinear(x, [2, 5, 3]), volume),
        "image_resize_short": row(lambda x: L.image_resize_short(x, 3), IMAGE),
        "affine_grid": row(lambda x: L.affine_grid(x, [2, 1, 3, 4]), (2, 2, 3)),
        "grid_sampler": row(lambda x, y: L.grid_sampler(x, L.tanh(y)), IMAGE, (2, 5, 6, 2)),
        "pixel_shuffle": row(lambda x: L.pixel_shuffle(x, 2), IMAGE),
        "shuffle_channel": row(lambda x: L.shuffle_channel(x, 2), (1, 6, 2, 2), has_gradient=False),
        "shuffle_channel's gradient": row(lambda x: L.shuffle_channel(x, 2), (1, 6, 2, 2)),
        "temporal_shift": row(lambda x: L.temporal_shift(x, 3), (6, 4, 1, 2)),
        "unfold": row(lambda x: L.unfold(x, [2, 2], 2), IMAGE),
        "fsp_matrix": row(L.fsp_matrix, IMAGE, (2, 2, 5, 6)),
        "simple_img_conv_pool": row(lambda x: nets.simple_img_conv_pool(x, 2, 2, 2, 2), IMAGE),
        "img_conv_group": row(
            lambda x: nets.img_conv_group(
                x, [2, 3], 2, conv_act="tanh", conv_with_batchnorm=[0, 1]
            ),
            IMAGE,
        ),
        "LayerHelper": row(own_layer, M),
        "glu": row(nets.glu, M),
        "scaled_dot_product_attention": row(
            lambda x, y: [nets.scaled_dot_product_attention(x, y, y, n) for n in (1, 2)], CUBE, CUBE
        ),
    }


def losses(fluid):
    L, marks = fluid.layers, floats([1, 0, -100, 1], [0, 0, 1, 1], [1, 1, 0, 0])
    shares, signs = floats(*np.eye(4)[:3] * 0.6 + 0.1), floats([1], [-1], [1])

    def normal(x, y):
        first, second = L.Normal(x, L.exp(y)), L.Normal([0.5], [2.0])
        return (
            first.entropy(),
            first.log_prob(y),
            first.kl_divergence(second),
            L.shape(second.sample([2])),
        )

    return {
        "cross_entropy": row(lambda x, y: L.cross_entropy(L.softmax(x), y, False, 0), M, CLASSES),
        "cross_entropy of a vector": row(
            lambda x, y: L.cross_entropy(L.softmax(x), y), M, ids(1, 0, 3)
        ),
        "cross_entropy of 0": row(L.cross_entropy, floats([0, 1], [0.5, 0.5]), column(0, 1)),
        "cross_entropy, soft": row(lambda x, y: L.cross_entropy(L.softmax(x), y, True), M, shares),
        "softmax_with_cross_entropy": row(L.softmax_with_cross_entropy, M, CLASSES),
        "softmax_with_cross_entropy, soft": row(
            lambda x, y: L.softmax_with_cross_entropy(x, y, True), M, shares
        ),
        "sigmoid_cross_entropy_with_logits": row(L.sigmoid_cross_entropy_with_logits, M, marks),
        "sigmoid_cross_entropy_with_logits, normalized": row(
            lambda x, y: L.sigmoid_cross_entropy_with_logits(x, y, normalize=True), M, marks
        ),
        "sigmoid_focal_loss": row(
            L.sigmoid_focal_loss, M, column(2, 0, -1, dtype="int32"), ids(2, dtype="int32")
        ),
        "square_error_cost": row(L.square_error_cost, M, M),
        "mse_loss": row(L.mse_loss, M, M),
        "smooth_l1": row(L.smooth_l1, CUBE, CUBE),
        "smooth_l1 with weights": row(lambda x, y, w: L.smooth_l1(x, y, w, w, 3.0), M, M, shares),
        "huber_loss": row(lambda x, y: L.huber_loss(x, y, 0.5), (5, 1), (5, 1)),
        "log_loss": row(lambda x, y: L.log_loss(L.sigmoid(x), y), (3, 1), signs.clip(0)),
        "kldiv_loss": row(
            lambda x, y: [L.kldiv_loss(x, y, how) for how in ("mean", "batchmean", "none")],
            M,
            shares,
        ),
        "rank_loss": row(L.rank_loss, signs.clip(0), (3, 1), (3, 1)),
        "margin_rank_loss": row(L.margin_rank_loss, signs, (3, 1), (3, 1)),
        "bpr_loss": row(L.bpr_loss, M, CLASSES),
        "dice_loss": row(lambda x, y: L.dice_loss(L.softmax(x), y), M, CLASSES),
        "nce of one class": row(lambda x, y: L.nce(x, y, 1, num_neg_samples=3), M, CLASSES * 0),
        "hsigmoid": row(lambda x, y: L.hsigmoid(x, y, 6), M, column(0, 5, 3)),
        "hsigmoid of a given tree": row(
            lambda x, y, path, code: L.hsigmoid(x, y, 4, None, None, None, path, code, True),
            *(M, CLASSES, ids([0, 2], [1, -1], [3, 0]), ids([1, 0], [1, -1], [0, 1])),
        ),
        "Normal": row(normal, M, M),
        "Uniform": row(
            lambda x: [L.Uniform(-9.0, 9.0).log_prob(x), L.Uniform(x, x + 2).entropy()],
            V,
            has_gradient=False,
        ),
        "Categorical": row(
            lambda x, y: [
                L.Categorical(x).entropy(),
                L.Categorical(x).kl_divergence(L.Categorical(y)),
            ],
            M,
            M,
        ),
        "npair_loss": row(L.npair_loss, M, M, floats(1, 2, 1)),
    }


def sequences(fluid):
    L, lengths, padded_tags = fluid.layers, ids(3, 2), ids([0, 1, 2], [2, 2, 0])

    def crf(x, y, length=None):
        attr = fluid.ParamAttr("moves")
        loss = L.linear_chain_crf(x, y, attr, length)
        return loss, L.crf_decoding(x, attr, None, length), L.crf_decoding(x, attr, y, length)

    def search(state):
        def embed(words):
            return fluid.embedding(words, [6, 3], param_attr="table")

        decoder = L.BeamSearchDecoder(L.GRUCell(4), 0, 1, 3, embed, lambda x: L.fc(x, 6, 2) * 3)
        words, beams = L.dynamic_decode(decoder, any_batch(state), max_step_num=4)
        return words, beams.log_probs, beams.lengths

    def ahead(x):
        return L.sequence_conv(x, 1, 2, padding_start=1)

    def any_batch(state):
        return L.reshape(state, [L.shape(state)[0], state.shape[1]])

    def chunks(scheme, kinds):
        labels = np.random.RandomState(0).randint(0, 5, (2, 40, 1))
        labels[1, ::3] = labels[0, ::3]
        labels[1, :20] = labels[0, :20]
        inputs = [Sequences([15, 25], x.astype("int64")) for x in labels]
        return row(lambda x, y: L.chunk_eval(x, y, scheme, kinds), *inputs)

    rows = {
        f"sequence_pool, {kind}": row(
            lambda x, kind=kind: L.sequence_pool(x, kind, pad_value=0.5), steps(2, [3, 0, 1, 4])
        )
        for kind in ("average", "sum", "sqrt", "max")
    }
    return {
        **rows,
        "first and last steps": row(
            lambda x: [L.sequence_first_step(x), L.sequence_last_step(x)], steps(2)
        ),
        "rows keep their sequences": row(
            lambda x: L.softmax(L.concat([L.fc(L.embedding(x, [5, 2]), 3) * 2] * 2, 1)), WORDS
        ),
        "fc of steps with two axes": row(lambda x: L.fc(fluid.embedding(x, [5, 2]), 3), WORDS),
        "sequence_softmax": row(L.sequence_softmax, steps(1)),
        "sequence_conv": row(lambda x: L.sequence_conv(x, 3, act="tanh"), steps(2)),
        "sequence_conv, shifted": row(
            lambda x: [L.sequence_conv(x, 1, 4), L.sequence_conv(x, 1, 2, padding_start=0)],
            steps(2),
        ),
        "a window ahead": row(ahead, steps(2), has_gradient=False),
        "the gradient of a window ahead": row(ahead, steps(2)),
        "sequence_conv_pool": row(lambda x: fluid.nets.sequence_conv_pool(x, 3, 2), steps(2)),
        "row_conv": row(lambda x: L.row_conv(x, 2), steps(2)),
        "sequence_expand of rows": row(
            lambda x, y: L.elementwise_add(y, L.sequence_expand(x, y)), M, steps(4)
        ),
        "sequence_expand": row(L.sequence_expand, steps(2, [2, 1, 2]), WORDS),
        "sequence_expand_as": row(L.sequence_expand_as, M, WORDS),
        "sequence_concat": row(
            lambda x, y: L.sequence_concat([x, y]), steps(2), steps(2, [1, 2, 1])
        ),
        "sequence_slice": row(L.sequence_slice, steps(2), column(1, 0, 1), column(2, 1, 2)),
        "sequence_pad": row(lambda x, fill: L.sequence_pad(x, fill), steps(2), floats(0.5)),
        "sequence_pad to a length": row(
            lambda x, v: L.sequence_pad(x, v, 5), steps(2), floats(1, 2)
        ),
        "sequence_unpad": row(L.sequence_unpad, CUBE, ids(1, 2)),
        "sequence_reshape": row(lambda x: L.sequence_reshape(x, 2), steps(4)),
        "sequence_reverse": row(L.sequence_reverse, steps(2)),
        "sequence_enumerate": row(lambda x: L.sequence_enumerate(x, 3, 9), WORDS),
        "sequence_scatter": row(L.sequence_scatter, (3, 5), WORDS, steps(1)),
        "lod_reset": row(lambda x, y: L.sequence_pool(L.lod_reset(x, y), "sum"), (8, 2), WORDS),
        "lod_reset to offsets": row(
            lambda x, y: [L.lod_reset(x, y), L.lod_reset(x, target_lod=[0, 5, 8])],
            steps(2),
            ids(0, 2, 8, dtype="int32"),
        ),
        "im2sequence": row(lambda x: L.im2sequence(x, [5, 2], [1, 2], [0, 1, 0, 1]), IMAGE),
        "dynamic_lstm": row(lambda x: L.dynamic_lstm(x, 8)[0], steps(8)),
        "dynamic_lstm's cells": row(lambda x: L.dynamic_lstm(x, 8), steps(8), has_gradient=False),
        "dynamic_lstm backwards": row(
            lambda x, h, c: L.dynamic_lstm(
                x,
                8,
                any_batch(h),
                any_batch(c),
                None,
                None,
                False,
                True,
                "sigmoid",
                "sigmoid",
                "relu",
            )[0],
            *(steps(8), (3, 2), (3, 2)),
        ),
        "dynamic_lstmp": row(lambda x: L.dynamic_lstmp(x, 12, 2)[0], steps(12)),
        "dynamic_gru": row(lambda x: L.dynamic_gru(x, 3), steps(9)),
        "dynamic_gru backwards": row(
            lambda x, h: L.dynamic_gru(
                x, 2, None, None, True, "sigmoid", "relu", any_batch(h), True
            ),
            *(steps(6), (3, 2)),
        ),
        "gru_unit": row(lambda x, h: L.gru_unit(x, h, 6)[0], (3, 6), (3, 2)),
        "gru_unit's gates": row(
            lambda x, h: L.gru_unit(x, h, 6), (3, 6), (3, 2), has_gradient=False
        ),
        "lstm_unit": row(lambda x, h, c: L.lstm_unit(x, h, c, 0.5), M, (3, 2), (3, 2)),
        "rnn of a GRUCell": row(lambda x, n: L.rnn(L.GRUCell(2), x, None, n), CUBE, lengths),
        "rnn of an LSTMCell": row(
            lambda x, n: L.rnn(L.LSTMCell(2), x, None, n, is_reverse=True), CUBE, lengths
        ),
        "basic_gru": row(
            lambda x, h, n: fluid.contrib.layers.basic_gru(x, h, 2, 2, n, bidirectional=True),
            *(CUBE, (4, 2, 2), lengths),
        ),
        "basic_lstm": row(
            lambda x: fluid.contrib.layers.basic_lstm(
                x, None, None, 2, 2, param_attr=fluid.ParamAttr("w")
            ),
            CUBE,
        ),
        "gather_tree": row(
            L.gather_tree, ids([[2, 3]], [[4, 5]], [[6, 7]]), ids([[0, 0]], [[1, 0]], [[1, 1]])
        ),
        "dynamic_decode": row(search, (3, 4), has_gradient=False),
        "crf": row(crf, steps(3), TAGS),
        "crf, padded": row(crf, (2, 3, 3), padded_tags, lengths[:, None]),
        "warpctc": row(L.warpctc, steps(4, [4, 3]), Sequences([2, 1], column(1, 3, 2, dtype="i4"))),
        "ctc_greedy_decoder": row(lambda x: L.ctc_greedy_decoder(x, 0), steps(3, [7, 6])),
        "ctc_greedy_decoder, padded": row(
            lambda x, n: L.ctc_greedy_decoder(x, 0, n, 7), (2, 6, 3), column(6, 4)
        ),
        "edit_distance": row(L.edit_distance, WORDS, Sequences([2, 3, 3], TAGS.rows)),
        "edit_distance, padded": row(
            lambda x, y, n: L.edit_distance(x, y, False, None, n, n),
            *(padded_tags, ids([1, 2, 0], [2, 1, 1]), lengths),
        ),
        **{
            f"chunk_eval, {x}": chunks(x, n)
            for x, n in [("IOB", 2), ("IOE", 2), ("IOBES", 1), ("plain", 4)]
        },
    }


def detection(fluid):
    L, boxes = fluid.layers, floats([0, 0, 2, 2], [0.2, 0, 2, 2.2], [1, 1, 4, 3], [3, 2, 5, 4])
    return {
        "prior_box": row(
            lambda x, y: L.prior_box(x, y, [2.0], [4.0], [2.0], flip=True),
            (1, 1, 2, 2),
            IMAGE,
            has_gradient=False,
        ),
        "box_coder": row(lambda x, y: L.box_coder(x, [0.1, 0.1, 0.2, 0.2], y), boxes, boxes[1:]),
        "iou_similarity": row(lambda x, y: L.iou_similarity(x, y, False), boxes, boxes[1:]),
        "detection_output": row(
            lambda offsets, logits, priors: L.detection_output(
                offsets, logits, priors, L.ones_like(priors) / 9, score_threshold=0.3
            ),
            *((2, 4, 4), (2, 4, 3), boxes),
            has_gradient=False,
        ),
        "yolo_box": row(
            lambda x, size: L.yolo_box(x, size, [2, 3], 2, 0.4, 8),
            *((1, 7, 2, 2), ids([16, 16], dtype="int32")),
            has_gradient=False,
        ),
        "roi_align": row(lambda x, y: L.roi_align(x, y, 2, 2), IMAGE, Sequences([1, 3], boxes)),
    }


def control_flow(fluid):
    L = fluid.layers

    def count(n):
        return L.fill_constant([1], "int64", n)

    def loop(x, limit):
        i, total = count(0), L.assign(x)
        history, going = L.array_write(x, i), L.less_than(i, limit)
        with L.While(going).block():
            L.assign(L.tanh(total) + x, total)
            L.array_write(total, L.increment(i), history)
            L.less_than(i, limit, cond=going)
        return total, L.array_length(history), L.tensor_array_to_tensor(history, 0)[0]

    def switch(x):
        step, out = L.autoincreased_step_counter(), L.zeros([4], "float32")
        with L.Switch() as choice:
            for limit in 2, 3:
                with choice.case(step < limit):
                    L.assign(x * limit, out)
            with choice.default():
                L.assign(-x, out)
        return out

    def by_rows(x):
        choice = L.IfElse(x[:, :1] < 0)
        for block, factor in (choice.true_block, 2), (choice.false_block, -1):
            with block():
                rows = choice.input(x)
                choice.output(rows * factor + L.reduce_sum(rows))
        return choice()

    def recurrence(x, start):
        rnn = L.StaticRNN()
        with rnn.step():
            step, first = rnn.step_input(x), rnn.memory(start)
            second = rnn.memory(shape=[-1, 4], batch_ref=step, init_value=0.5)
            new = L.fc([step, first, second], 4, act="tanh")
            rnn.update_memory(first, new)
            rnn.update_memory(second, second * new)
            rnn.output(new, second)
        return rnn()

    return {
        "While": row(loop, V, ids(3), has_gradient=False),
        "Switch": row(switch, V, runs=3),
        "IfElse": row(by_rows, (6, 2), has_gradient=False),
        "StaticRNN": row(recurrence, CUBE, M),
        "cond": row(lambda x: L.cond(L.mean(x) > 0, lambda: x * 2, lambda: L.exp(x)), V),
        "case": row(lambda x: L.case([(x[0] > 9, lambda: x), (x[1] < 9, lambda: x * x)]), V),
        "switch_case": row(
            lambda x, i: L.switch_case(i, [lambda: x + 1, lambda: x * x]), V, ids(1)
        ),
        "while_loop": row(
            lambda x: L.while_loop(
                lambda i, y: i < 3, lambda i, y: [i + 1, y * x], [count(0), x + 1]
            ),
            V,
            has_gradient=False,
        ),
    }


def training(fluid):
    L, opt, clip, decay = fluid.layers, fluid.optimizer, fluid.clip, fluid.regularizer

    def trained(make, is_sparse=False, attr=None):
        def build(words):
            hidden = L.embedding(words, [6, 3], is_sparse)
            loss = L.mean(L.square(L.fc(hidden, 2, param_attr=attr) - 1))
            make().minimize(loss)
            return loss

        return row(build, CLASSES, runs=5)

    def clipped_beforehand():
        clip.set_gradient_clip(clip.GradientClipByGlobalNorm(0.2))
        return opt.SGD(0.5)

    optimizers = {
        "SGD": lambda: opt.SGD(0.1, regularization=decay.L1Decay(0.1)),
        "Momentum": lambda: opt.Momentum(0.1, 0.8, None, True, decay.L2Decay(0.1)),
        "Adagrad": lambda: opt.Adagrad(0.1, initial_accumulator_value=0.1),
        "Adam": lambda: opt.Adam(0.1, 0.8, 0.9, 0.01),
        "Adamax": lambda: opt.Adamax(0.1, 0.8, 0.9, 0.01),
        "Adadelta": lambda: opt.Adadelta(0.1, 0.01),
        "RMSProp": lambda: opt.RMSProp(0.05, momentum=0.5, centered=True),
        "DecayedAdagrad": lambda: opt.DecayedAdagrad(0.02),
        "Ftrl": lambda: opt.Ftrl(0.3, 0.05, 0.05),
        "Ftrl with two penalties": lambda: opt.Ftrl(0.3, 0.01, 0.1),
        "LarsMomentum": lambda: opt.LarsMomentum(0.5, 0.8, 0.1, 0.05),
        "Lamb": lambda: opt.LambOptimizer(0.1, regularization=decay.L2Decay(0.1)),
        "LookaheadOptimizer": lambda: opt.LookaheadOptimizer(opt.SGD(0.2), k=2),
        "GradientClipByValue": lambda: opt.SGD(0.5, grad_clip=clip.GradientClipByValue(0.1)),
        "GradientClipByNorm": lambda: opt.SGD(
            0.5, grad_clip=clip.GradientClipByNorm(0.2, lambda x: "fc" in x.name)
        ),
        "set_gradient_clip": clipped_beforehand,
    }
    schedules = {
        "exponential_decay": lambda: L.exponential_decay(0.1, 3, 0.5, True),
        "natural_exp_decay": lambda: L.natural_exp_decay(0.1, 2, 0.5),
        "inverse_time_decay": lambda: L.inverse_time_decay(0.1, 2, 0.5),
        "polynomial_decay": lambda: L.polynomial_decay(0.1, 4, 0.01, 2.0),
        "polynomial_decay in cycles": lambda: L.polynomial_decay(0.1, 3, cycle=True),
        "piecewise_decay": lambda: L.piecewise_decay([2, 5], [0.3, 0.2, 0.1]),
        "noam_decay": lambda: L.noam_decay(16, 3, 2.0),
        "cosine_decay": lambda: L.cosine_decay(0.1, 2, 5),
        "linear_lr_warmup": lambda: L.linear_lr_warmup(L.cosine_decay(0.1, 1, 9), 3, 0.0, 0.1),
        "linear_lr_warmup to a number": lambda: L.linear_lr_warmup(0.2, 3, 0.05, 0.1),
        "autoincreased_step_counter": lambda: L.autoincreased_step_counter("n", 3, 2),
    }
    own = fluid.ParamAttr(learning_rate=0.3, regularizer=decay.L2Decay(0.5))
    bilinear = fluid.initializer.Bilinear()
    return {
        **{name: trained(make) for name, make in optimizers.items()},
        **{f"{x}, sparse": trained(optimizers[x], True) for x in ("Adam", "Adagrad", "RMSProp")},
        "a parameter's own settings": trained(optimizers["Momentum"], attr=own),
        **{name: row(make, runs=8) for name, make in schedules.items()},
        "Bilinear": row(
            lambda: (
                L.create_parameter(
                    [1, 2, 4, 4], "float32", attr=fluid.ParamAttr(None, bilinear, trainable=False)
                )
                * 1
            )
        ),
    }


def rows_for(fluid):
    groups = elementwise, reductions, shapes, layers, losses, sequences, detection
    groups += control_flow, training
    return {f"{x.__name__}/{name}": each for x in groups for name, each in x(fluid).items()}
