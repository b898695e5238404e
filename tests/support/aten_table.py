"""Calls of PyTorch's ops and layers. A row holds the callable, and then its arguments."""

from tests.support.aten import torch

nn, F = torch.nn, torch.nn.functional
torch.manual_seed(0)


def x(*shape, dtype=torch.float32):
    return torch.randn(shape, dtype=dtype).requires_grad_()


def unit(*shape):
    return (torch.rand(shape) * 0.9 + 0.05).requires_grad_()


def exactly(*values):
    return torch.tensor(values).requires_grad_()


def ints(limit, *shape):
    return torch.randint(limit, shape)


def mask(*shape):
    return torch.rand(shape) < 0.5


def each(namespace, names, *args, **kwargs):
    """Call several functions alike."""
    functions = [getattr(namespace, name) for name in names.split()]
    return lambda *given: [function(*given, *args, **kwargs) for function in functions]


def with_reductions(loss, **options):
    return lambda *args: [loss(*args, reduction=r, **options) for r in ("none", "mean", "sum")]


def shaken(module):
    """Move the parameters and statistics away from the ones and zeros that hide mistakes."""
    for tensor in module.state_dict().values():
        if tensor.is_floating_point():
            tensor.add_(torch.rand_like(tensor) / 4)
    return module


KINKS = exactly(-3.0, -2.5, -1.0, -0.5, 0.0, 0.5, 1.0, 1.5, 2.5, 3.0, 6.0)
SIGNED = torch.tensor([-7, -4, 0, 5, 9])
LABELS = torch.tensor([2, -100, 0, 3, 1])
SIGNS = torch.tensor([1.0, -1.0, -1.0])
TIES = exactly([1.0, 3.0, 3.0], [2.0, 2.0, 0.0])
PADDING = torch.tensor([[False, False, False, False], [False, False, True, True]])

ARITHMETIC = {
    "functions": (
        each(torch, "exp expm1 exp2 log log1p log2 log10 sqrt rsqrt reciprocal square neg logit"),
        unit(5),
    ),
    "trigonometry": (each(torch, "sin cos tan asin acos atan sinh cosh asinh atanh sinc"), unit(5)),
    "special": (each(torch, "erf erfc erfinv lgamma digamma"), unit(5)),
    "rounding": (each(torch, "round floor ceil trunc frac sign abs signbit"), KINKS),
    "decimals": (lambda a: a.round(decimals=1), x(6)),
    "pairs": (
        each(torch, "add sub mul div pow atan2 hypot fmod remainder logaddexp xlogy fmax copysign"),
        unit(3, 1),
        unit(4),
    ),
    "numbers": (lambda a: (2 - a, 3 / a, 2**a, a**-0.5, a**2.5, a.add(a, alpha=3)), unit(4)),
    "ties": (each(torch, "maximum minimum"), TIES, exactly(1.0, 2.0, 3.0)),
    "clamp": (lambda a, b: (a.clamp(-1, 1), a.clamp(max=0), a.clamp(min=b)), KINKS, x(11)),
    "integer division": (
        lambda a: (a // 2, a % -3, a.fmod(3), a.div(2, rounding_mode="trunc"), a / 2, a**2),
        SIGNED,
    ),
    "bits": (lambda a, m: (a & 6, a | 1, a ^ a, ~a, a << 2, a >> 1, ~m, m + m), SIGNED, mask(5)),
    "promotion": (
        lambda i, f, d, m: (i + f, i * 0.5, f + d, f + d[0], m + 1, m * f, i.int() + i[0], i.exp()),
        *(SIGNED, x(5), x(5, dtype=torch.float64), mask(5)),
    ),
    "comparison": (each(torch, "eq ne lt le gt ge logical_and logical_xor"), SIGNED, KINKS[:5]),
    "comparison with a fraction": (lambda a: (a > 4.5, a == 5.5, a.clamp(0.5)), SIGNED),
    "not finite": (
        each(torch, "isnan isinf isfinite nan_to_num nansum"),
        torch.tensor([1, torch.nan, -torch.inf]),
    ),
    "selection": (
        lambda m, a, i: (torch.where(m, a, i), torch.where(m, 1.0, 0), a.masked_fill(m, -1e9)),
        *(mask(5), x(2, 5), SIGNED),
    ),
    "blends": (each(torch, "lerp addcmul addcdiv"), x(4), x(4), unit(4)),
    "casts": (lambda a: (a.long(), a.bool(), a.double(), a.to(torch.int8)), KINKS),
}

ACTIVATIONS = {
    "kinks": (
        each(F, "relu relu6 leaky_relu elu selu celu hardtanh hardsigmoid hardshrink softshrink"),
        KINKS,
    ),
    "hardswish": (F.hardswish, KINKS),
    "smooth": (each(F, "gelu silu mish softplus softsign logsigmoid tanhshrink glu"), x(3, 4)),
    "options": (
        lambda a: (F.gelu(a, approximate="tanh"), F.softplus(a, 2, 1), F.threshold(a, 0.5, 7.0)),
        x(9),
    ),
    "softmax": (each(F, "softmax log_softmax softmin", dim=1), x(2, 3, 4)),
    "prelu": (shaken(nn.PReLU(3)), x(2, 3, 4)),
    "idle dropout": (nn.Sequential(nn.Dropout(), nn.Dropout2d(), nn.RReLU()).eval(), x(2, 3, 2, 2)),
}

REDUCTIONS = {
    "whole": (each(torch, "sum mean prod max min var std norm median argmax argmin"), x(3, 4)),
    "axes": (
        each(torch, "sum mean amax amin logsumexp var std", (0, -1), keepdim=True),
        x(2, 3, 4),
    ),
    "ties": (lambda a: (a.max(), a.amax(1), a.max(1), a.min(1, True)), TIES),
    "integers": (lambda a: (a.sum(), (a > 0).sum(), a.any(), a.all(0), a.int().cumsum(0)), SIGNED),
    "moments": (lambda a: (torch.var_mean(a, 1, correction=0), torch.std_mean(a)), x(3, 4)),
    "no spread": (lambda a: (a.std(), (a - 2).norm()), exactly(2.0, 2.0)),
    "norms": (lambda a: [a.norm(p, (0, 2)) for p in (1, 2, 3, torch.inf)], x(2, 3, 4)),
    "running": (each(torch, "cumsum cumprod cummax cummin logcumsumexp", 1), x(2, 5)),
    "order": (lambda a: (a.sort(1, True), a.topk(2), a.kthvalue(2), a.median(1)), x(2, 6)),
    "search": (torch.bucketize, x(6), torch.tensor([-1.0, 0.0, 0.5])),
}

SHAPES = {
    "views": (lambda a: (a.view(6, -1), a.mT.reshape(-1), a[None].squeeze(), a.T), x(2, 12)),
    "axes": (lambda a: (a.permute(2, 0, -2), a.movedim(0, 2), a.flip(0, 2)), x(2, 3, 4)),
    "slices": (lambda a: (a[1:, ::2], a[-1], a[..., -9:3], a[:, 2:2], a.narrow(1, 1, 2)), x(3, 5)),
    "pieces": (lambda a: (a.split(2, 1), a.split([1, 2]), a.chunk(3, 1), a.unbind()), x(3, 5)),
    "joins": (lambda a, i: (torch.cat([a, i, a[:0]]), torch.stack([a, a], -1)), x(5), SIGNED),
    "repeats": (
        lambda a: (a.expand(2, -1, 4), a.repeat(2, 1, 2), a.repeat_interleave(2, 0), a.roll(1, 0)),
        x(3, 1),
    ),
    "diagonals": (lambda a: (a.tril(), a.triu(1), a.diagonal(1), a[0].diag(), a.trace()), x(3, 4)),
    "windows": (lambda a: (a.unfold(1, 3, 2), a.as_strided((2, 3), (2, 3), 1)), x(2, 7)),
    "padding": (
        lambda a: [F.pad(a, (2, 1, 0, 2), mode) for mode in ("reflect", "replicate", "circular")],
        x(1, 2, 3, 4),
    ),
    "constant padding": (lambda a: F.pad(a, (2, -1, 0, 1), value=3.0), x(2, 3, 4)),
    "shuffles": (each(F, "pixel_shuffle pixel_unshuffle channel_shuffle", 2), x(1, 4, 2, 2)),
    "constants": (
        lambda a: a * torch.arange(3) + torch.eye(3) + a.new_ones(3) - torch.full_like(a, 2),
        x(3, 3),
    ),
}

INDEXING = {
    "embedding": (shaken(nn.Embedding(5, 3, padding_idx=2)), torch.tensor([[0, 2], [4, 4]])),
    **{
        f"bags by {mode}": (
            nn.EmbeddingBag(9, 3, mode=mode),
            torch.arange(6),
            torch.tensor([0, 2, 2]),
        )
        for mode in ("sum", "mean", "max")
    },
    "tensors": (
        lambda a, i, j: (a[i], a[:, i, j], a[i, :, -j], a[..., j], a[[0, 2], 1:]),
        *(x(3, 4, 5), ints(3, 2, 1), ints(4, 3)),
    ),
    "one position": (
        lambda a, i: (a[i], a[1, None, i], a[..., i, 1:], a[:, -i, 0]),
        *(x(3, 4, 5), torch.tensor(2)),
    ),
    "constant mask": (lambda a: a[:, torch.arange(4) % 2 == 0], x(2, 4)),
    "gather": (
        lambda a, i: (a.gather(1, i), a.index_select(1, i[0]), a.take(i)),
        x(3, 4),
        ints(4, 2, 5),
    ),
    "scatter": (
        lambda a, i, b: (a.scatter(1, i, b), a.scatter(1, i, 2.0), a.scatter_add(1, i * 0, b)),
        *(x(2, 4), torch.tensor([[3, 0], [1, 2]]), x(2, 2)),
    ),
    "scatter and reduce": (
        lambda a, i, b: [
            a.scatter_reduce(0, i, b, r, include_self=False) for r in ("mean", "amax")
        ],
        *(x(4), torch.tensor([0, 2, 0]), x(3)),
    ),
    "rows": (
        lambda a, i, b: (a.index_add(0, i, b), a.index_copy(0, i, b), a.index_fill(1, i, 2)),
        *(x(3, 4), torch.tensor([2, 0]), x(2, 4)),
    ),
    "masked scatter": (torch.masked_scatter, x(2, 3), mask(3), x(6)),
    "one hot": (lambda i: F.one_hot(i, 4), ints(4, 2, 3)),
}

PRODUCTS = {
    "matmul": (lambda a, b, v: (a @ b, a @ v, v @ b, v @ v), x(2, 1, 3, 4), x(3, 4, 2), x(4)),
    "linear": (nn.Linear(4, 3), x(2, 5, 4)),
    "bilinear": (nn.Bilinear(3, 4, 2), x(5, 3), x(5, 4)),
    "batches": (each(torch, "baddbmm addbmm", beta=0.5, alpha=2), x(2), x(2, 3, 4), x(2, 4, 2)),
    "addmm": (each(torch, "addmm", beta=-1, alpha=0.5), x(3, 1), x(3, 4), x(4, 2)),
    "vectors": (each(torch, "outer inner kron dot"), x(3), x(3)),
    "einsum": (
        lambda a, b: (torch.einsum("...ij,kj->...ki", a, b), torch.einsum("ii", b)),
        *(x(2, 4, 3), x(3, 3)),
    ),
    "distances": (
        lambda a, b: (torch.cdist(a, b), F.pdist(a), F.cosine_similarity(a, b), F.normalize(a)),
        *(x(3, 4), x(3, 4)),
    ),
    "systems": (
        lambda a, b: (a.inverse(), a.det(), a.logdet(), torch.linalg.solve(a, b)),
        *((torch.eye(3) * 3 + torch.rand(3, 3)).requires_grad_(), x(3, 2)),
    ),
}

LOSSES = {
    "cross entropy": (with_reductions(F.cross_entropy), x(5, 4), LABELS),
    "cross entropy of images": (with_reductions(F.cross_entropy), x(2, 4, 3), ints(4, 2, 3)),
    "weights and smoothing": (
        with_reductions(F.cross_entropy, weight=torch.rand(4), label_smoothing=0.1),
        *(x(5, 4), LABELS),
    ),
    "soft labels": (F.cross_entropy, x(5, 4), unit(5, 4)),
    "nll": (with_reductions(F.nll_loss, weight=torch.rand(4)), x(5, 4), LABELS),
    "regression": (each(F, "mse_loss l1_loss smooth_l1_loss huber_loss"), x(3, 4), x(3, 4)),
    "saturated": (F.binary_cross_entropy, exactly(0.0, 0.3, 1.0), torch.tensor([0.0, 0.5, 1.0])),
    "logits": (nn.BCEWithLogitsLoss(pos_weight=torch.rand(4)), x(3, 4), unit(3, 4)),
    "distributions": (each(F, "kl_div poisson_nll_loss", reduction="sum"), x(3, 4), unit(3, 4)),
    "gaussian": (
        with_reductions(F.gaussian_nll_loss, full=True, eps=0.3),
        x(3, 4),
        x(3, 4),
        unit(3),
    ),
    "signs": (each(F, "soft_margin_loss hinge_embedding_loss"), x(3), SIGNS),
    "ranking": (F.margin_ranking_loss, x(3), x(3), SIGNS),
    "cosine": (F.cosine_embedding_loss, x(3, 4), x(3, 4), SIGNS),
    "triplets": (F.triplet_margin_loss, x(3, 4), x(3, 4), x(3, 4)),
    "label lists": (
        lambda x, labels: (
            F.multilabel_margin_loss(x, labels),
            F.multilabel_margin_loss(x[0], labels[0], reduction="none"),
        ),
        x(2, 4),
        torch.tensor([[3, 0, -1, 1], [2, -1, 0, 0]]),
    ),
    "margins": (F.multi_margin_loss, x(3, 4), ints(4, 3)),
    "ctc": (
        lambda a, *rest: with_reductions(F.ctc_loss)(a.log_softmax(2), *rest),
        *(x(6, 2, 4), ints(3, 2, 3) + 1, torch.tensor([6, 5]), torch.tensor([3, 2])),
    ),
}

IMAGES = {
    "conv1d": (nn.Conv1d(2, 3, 4, padding="same", padding_mode="reflect"), x(2, 2, 7)),
    "conv2d": (nn.Conv2d(4, 6, 3, (2, 1), (1, 2), (1, 2), groups=2), x(2, 4, 5, 6)),
    "conv3d": (nn.Conv3d(1, 2, 2, bias=False), x(1, 3, 3, 3)),
    "transposed": (nn.ConvTranspose2d(4, 2, 3, 2, 1, 1, groups=2), x(1, 4, 3, 3)),
    "channels last": (
        lambda a, w: F.conv2d(a.permute(0, 3, 1, 2), w).permute(0, 2, 3, 1).view(-1, 2),
        *(x(2, 4, 4, 3), x(2, 3, 1, 1)),
    ),
    "max pool": (
        lambda a: (F.max_pool2d(a, 3, 2, 1, ceil_mode=True), F.max_pool1d(a[0], 2)),
        x(1, 2, 6, 5),
    ),
    "dilated pool": (nn.MaxPool2d(2, 1, 1, 2, return_indices=True), x(1, 2, 4, 5)),
    "unpool": (lambda a: F.max_unpool2d(*F.max_pool2d_with_indices(a, 2, 1), 2, 1), x(1, 1, 3, 3)),
    "average pool": (
        lambda a: [F.avg_pool2d(a, 3, 2, 1, True, *how) for how in [(True,), (False,), (True, 4)]],
        x(1, 2, 6, 5),
    ),
    "adaptive": (each(F, "adaptive_avg_pool2d adaptive_max_pool2d", (3, 2)), x(2, 5, 4)),
    "volumes": (each(F, "max_pool3d avg_pool3d adaptive_avg_pool3d", 2), x(1, 1, 4, 4, 5)),
    "columns": (lambda a: F.fold(F.unfold(a, 2, padding=1), (3, 4), 2, padding=1), x(1, 2, 3, 4)),
    **{
        mode: (
            lambda a, mode=mode: [
                F.interpolate(a, **how, mode=mode)
                for how in ({"size": (5, 2)}, {"scale_factor": 2}, {"scale_factor": 1.7})
            ],
            x(1, 2, 3, 4),
        )
        for mode in ("nearest", "nearest-exact", "bilinear", "area")
    },
    "bicubic": (nn.Upsample((5, 3), mode="bicubic", align_corners=True), x(1, 1, 3, 4)),
    "antialias": (
        lambda a: F.interpolate(a, (3, 2), mode="bilinear", antialias=True),
        x(1, 2, 7, 6),
    ),
    "warp": (
        lambda a, t: F.grid_sample(a, F.affine_grid(t, (1, 2, 3, 3), False), align_corners=False),
        *(x(1, 2, 4, 4), x(1, 2, 3)),
    ),
}

NORMS = {
    "batch": (shaken(nn.BatchNorm2d(3, momentum=0.3)), x(2, 3, 2, 2)),
    "batch in eval": (shaken(nn.BatchNorm1d(3)).eval(), x(4, 3)),
    "batch without state": (nn.BatchNorm1d(3, affine=False, track_running_stats=False), x(4, 3)),
    "instance": (shaken(nn.InstanceNorm1d(3, affine=True, track_running_stats=True)), x(2, 3, 5)),
    "layer": (shaken(nn.LayerNorm((3, 4))), x(2, 3, 4)),
    "group": (shaken(nn.GroupNorm(2, 4)), x(2, 4, 3)),
    "rms": (shaken(nn.RMSNorm(4)), x(2, 4)),
    "local response": (nn.LocalResponseNorm(2, alpha=1), x(1, 4, 3)),
    "weight": (nn.utils.parametrizations.weight_norm(nn.Linear(3, 2)), x(2, 3)),
    "spectral": (nn.utils.parametrizations.spectral_norm(nn.Linear(3, 4)), x(2, 3)),
}

SEQUENCES = {
    "attention": (
        lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True),
        *(x(1, 4, 3, 2), x(1, 2, 5, 2), x(1, 2, 5, 3)),
    ),
    "a query that sees nothing": (
        F.scaled_dot_product_attention,
        *(x(2, 3, 4), x(2, 3, 4), x(2, 3, 4), torch.ones(3, 3).tril(-1).bool()),
    ),
    "heads": (nn.MultiheadAttention(4, 2, batch_first=True), *[x(2, 4, 4)] * 3, PADDING),
    "transformer": (
        nn.Transformer(4, 2, 1, 1, 8, dropout=0.0, batch_first=True),
        *(x(2, 4, 4), x(2, 3, 4), None, nn.Transformer.generate_square_subsequent_mask(3)),
    ),
    "lstm": (nn.LSTM(3, 2, 2, batch_first=True, bidirectional=True), x(2, 4, 3)),
    "projecting lstm": (nn.LSTM(3, 4, proj_size=2), x(2, 2, 3)),
    "gru": (nn.GRU(3, 2, bias=False), x(4, 2, 3), x(1, 2, 2)),
    "rnn": (nn.RNN(3, 2, nonlinearity="relu"), x(4, 3)),
    "lstm cell": (nn.LSTMCell(3, 2), x(2, 3)),
    "gru cell": (nn.GRUCell(3, 2), x(2, 3), x(2, 2)),
    "packing": (
        lambda a: nn.utils.rnn.pad_packed_sequence(
            nn.utils.rnn.pack_padded_sequence(a, [2, 3], enforce_sorted=False)
        ),
        x(4, 2, 3),
    ),
}
