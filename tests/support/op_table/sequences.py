"""Rows for recurrent layers, attention and the other functions of sequences."""

import numpy as np

import staticflow as paddle
from staticflow import nn
from staticflow.nn import functional as F
from tests.support import sequence_oracles as oracle
from tests.support.op_oracles import gelu
from tests.support.op_table.rows import run_time_sizes
from tests.support.sequence_oracles import block, causal, cell, filled, norm, stacked, sweep

STEPS, STATE, TOKENS, MEMORY, HEADS = (3, 4, 2), (3, 3), (2, 3, 4), (2, 5, 4), (2, 3, 2, 4)
LENGTHS = np.array([4, 1, 3])
KEEP = (np.arange(5) < np.array([[5], [2]])).reshape(2, 1, 1, 5)
LABELS = np.array([[1, 1], [2, 1], [2, 0]], "int32")
ZEROS = np.zeros(STATE)


def flat(nest):
    return [x for part in nest for x in flat(part)] if isinstance(nest, list | tuple) else [nest]


def calling(make):
    def call(x, *rest, **keywords):
        layer = filled(make, x)
        with oracle.default_dtype_of(x):  # Paddle makes the first states in it.
            return flat(layer(x, *rest, **keywords))

    return call


def swapped(results):
    return [results[0].swapaxes(0, 1), *results[1:]]


class OwnCell(nn.RNNCellBase):
    """A cell that RNN knows nothing about."""

    state_shape = (3,), (3,)

    def __init__(self):
        super().__init__()
        self.inner = nn.LSTMCell(2, 3)

    def forward(self, inputs, states, gain=1.0):
        return self.inner(inputs * gain, states)


def two_cells():
    return nn.BiRNN(nn.LSTMCell(2, 3), nn.LSTMCell(2, 3))


def two_ways(x, lengths):
    ahead, *first = sweep("lstm", "cell_fw.{}", x, [ZEROS] * 2, lengths, False, False)
    back, *last = sweep("lstm", "cell_bw.{}", x, [ZEROS] * 2, lengths, True, False)
    return [np.concatenate([ahead, back], -1), *first, *last]


RECURRENT = {
    "SimpleRNNCell": (
        calling(lambda: nn.SimpleRNNCell(3, 3)),
        lambda x: cell("tanh", "{}", x, [ZEROS]) * 2,
        STATE,
    ),
    "GRUCell": (
        calling(lambda: nn.GRUCell(2, 3)),
        lambda x, h: cell("gru", "{}", x, [h]) * 2,
        (3, 2),
        STATE,
    ),
    "LSTMCell": (
        lambda x, *states: list(filled(lambda: nn.LSTMCell(2, 3), x)(x, states)[1]),
        lambda x, *states: cell("lstm", "{}", x, states),
        (3, 2),
        STATE,
        STATE,
    ),
    "LSTM, two layers both ways, padded": (
        lambda x, h, c, lengths: calling(lambda: nn.LSTM(2, 3, 2, "bidirect"))(x, (h, c), lengths),
        lambda x, h, c, lengths: stacked("lstm", x, [h, c], lengths, ("", "_reverse")),
        STEPS,
        (4, *STATE),
        (4, *STATE),
        LENGTHS.astype("int32"),
    ),
    "GRU, time major": (
        calling(lambda: nn.GRU(2, 3, 2, time_major=True)),
        lambda x: swapped(stacked("gru", x.swapaxes(0, 1), [np.zeros((2, *STATE))])),
        (4, 3, 2),
    ),
    "SimpleRNN": (
        calling(lambda: nn.SimpleRNN(2, 3, activation="relu")),
        lambda x: stacked("relu", x, [ZEROS[None]]),
        STEPS,
    ),
    "RNN, reversed": (
        calling(lambda: nn.RNN(nn.SimpleRNNCell(2, 3), is_reverse=True)),
        lambda x, h: sweep("tanh", "cell.{}", x, [h], reverse=True),
        STEPS,
        STATE,
    ),
    "RNN, own cell": (
        lambda x, n: calling(lambda: nn.RNN(OwnCell(), True))(x, None, n, gain=0.5),
        lambda x, n: sweep("lstm", "cell.inner.{}", x / 2, [ZEROS] * 2, n, True, False),
        STEPS,
        LENGTHS,
    ),
    "RNN, own cell and time major": (
        calling(lambda: nn.RNN(OwnCell(), time_major=True)),
        lambda x: swapped(sweep("lstm", "cell.inner.{}", x.swapaxes(0, 1), [ZEROS] * 2)),
        (4, 3, 2),
    ),
    "BiRNN, padded": (
        lambda x, n: calling(lambda: nn.BiRNN(nn.LSTMCell(2, 3), nn.LSTMCell(2, 3)))(x, None, n),
        two_ways,
        STEPS,
        LENGTHS,
    ),
}


def pre_norm_decoder():
    return nn.TransformerDecoder(nn.TransformerDecoderLayer(4, 2, 6, 0.0, normalize_before=True), 1)


def decoded_in_two_parts(target, memory):
    decoder = filled(pre_norm_decoder, target)
    first, cache = decoder(target[:, :1], memory, cache=decoder.gen_cache(memory))
    return paddle.concat([first, decoder(target[:, 1:], memory, cache=cache)[0]], 1)


def translated(source, target):
    model = filled(lambda: nn.Transformer(4, 2, 1, 1, 6, 0.0), source)
    return model(source, target, tgt_mask=model.generate_square_subsequent_mask(3))


def translation(source, target):
    memory = norm("encoder.norm", block("encoder.layers.0.", source))
    return norm("decoder.norm", block("decoder.layers.0.", target, causal(3), memory))


def encoder():
    return nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 6, 0.0, "gelu"), 2)


ATTENTION = {
    "scaled_dot_product_attention": (
        lambda *qkv: [F.scaled_dot_product_attention(*qkv, is_causal=c) for c in (False, True)],
        lambda *qkv: [oracle.attended(*qkv, bias)[0] for bias in (0, causal(3))],
        HEADS,
        HEADS,
        HEADS,
    ),
    "MultiHeadAttention, masked": (
        calling(lambda: nn.MultiHeadAttention(4, 2, kdim=3, vdim=2, need_weights=True)),
        lambda q, k, v, keep: oracle.attention("", q, k, v, np.where(keep, 0, -np.inf)),
        TOKENS,
        (2, 5, 3),
        (2, 5, 2),
        KEEP,
    ),
    "TransformerEncoder": (
        calling(encoder),
        lambda x, m: block(
            "layers.1.", block("layers.0.", x, m, activation=gelu), m, activation=gelu
        ),
        TOKENS,
        (2, 1, 3, 3),
    ),
    "TransformerDecoder, cached": (
        decoded_in_two_parts,
        lambda x, memory: block("layers.0.", x, causal(2), memory, True),
        (2, 2, 4),
        MEMORY,
    ),
    "Transformer": (translated, translation, MEMORY, TOKENS),
}

OTHERS = {
    "sequence_mask": (
        lambda n: F.sequence_mask(n, 5, "bool"),
        lambda n: np.arange(5) < n[:, None],
        LENGTHS,
    ),
    "sequence_mask, sized by data": run_time_sizes(
        (
            lambda n: [F.sequence_mask(n), F.sequence_mask(n, n.sum().astype("int32"))],
            lambda n: [(np.arange(size) < n[:, None]).astype("int64") for size in (4, 8)],
            LENGTHS,
        )
    ),
    "ctc_loss": (
        nn.CTCLoss(),
        lambda *xs: (oracle.ctc(*xs) / xs[3]).mean(),
        (4, 3, 3),
        LABELS,
        np.array([4, 3, 2]),
        np.array([2, 2, 1]),
    ),
    "ctc_loss, empty and impossible labels": (
        lambda *xs: F.ctc_loss(*xs, blank=3, reduction="none"),
        lambda *xs: oracle.ctc(*xs, blank=3),
        (3, 3, 4),
        LABELS,
        np.array([2, 3, 3]),
        np.array([2, 0, 2]),
    ),
}

ROWS = RECURRENT | ATTENTION | OTHERS
