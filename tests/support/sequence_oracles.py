"""Recurrent layers, attention and CTC, one sample and one step at a time.

Weights follow from their paths in a layer's `state_dict`, so a layer with other paths fails.
"""

import contextlib
import itertools
import zlib

import numpy as np

import staticflow as paddle
from staticflow import static
from tests.support.op_oracles import sigmoid, softmax, standardised


def weight(path, *shape):
    return np.random.default_rng(zlib.crc32(path.encode())).integers(-48, 49, shape) / 64


@contextlib.contextmanager
def default_dtype_of(x):
    paddle.set_default_dtype(x.dtype if x.is_floating_point() else "float32")
    try:
        yield
    finally:
        paddle.set_default_dtype("float32")


def filled(make, like):
    """Return the layer that `make` makes, with the dtype of `like` and those weights."""
    with default_dtype_of(like):
        layer = make()
    for path, parameter in layer.named_parameters():
        value = weight(path, *parameter.shape).astype("float32")
        if paddle.in_dynamic_mode():
            parameter.set_value(value.astype(like.dtype))
            continue
        startup = static.default_startup_program().global_block()
        with static.program_guard(startup.program):
            paddle.assign(paddle.assign(value).astype(like.dtype), startup.var(parameter.name))
    return layer


def cell(kind, path, x, states):
    """Return the next states, of which the first is the output. `path` has {} for each name."""
    h, rows = states[0], {"lstm": 4, "gru": 3}.get(kind, 1) * states[0].shape[-1]
    a, b = (
        v @ weight(path.format(f"weight_{s}"), rows, v.shape[-1]).T
        + weight(path.format(f"bias_{s}"), rows)
        for v, s in [(x, "ih"), (h, "hh")]
    )
    if kind == "lstm":
        i, f, g, o = np.split(a + b, 4, -1)
        c = sigmoid(f) * states[1] + sigmoid(i) * np.tanh(g)
        return [sigmoid(o) * np.tanh(c), c]
    if kind == "gru":
        r, z, _ = np.split(sigmoid(a + b), 3, -1)
        return [z * h + (1 - z) * np.tanh(np.split(a, 3, -1)[2] + r * np.split(b, 3, -1)[2])]
    return [np.maximum(a + b, 0) if kind == "relu" else np.tanh(a + b)]


def sweep(kind, path, x, states, lengths=None, reverse=False, zeroes_padding=True):
    """Return the outputs for x [batch, time, features], followed by the last states."""
    outputs, last = np.zeros((*x.shape[:2], states[0].shape[-1])), []
    for n, sample in enumerate(x):
        own = [state[n] for state in states]
        for t in range(len(sample))[:: -1 if reverse else 1]:
            new = cell(kind, path, sample[t], own)
            is_padding = lengths is not None and t >= lengths[n]
            outputs[n, t] = 0 if is_padding and zeroes_padding else new[0]
            own = own if is_padding else new
        last.append(own)
    return [outputs, *np.swapaxes(last, 0, 1)]


def stacked(kind, x, states, lengths=None, suffixes=("",)):
    last = []
    for layer in range(len(states[0]) // len(suffixes)):
        outputs = []
        for suffix in suffixes:
            first = [state[len(last)] for state in states]
            output, *ends = sweep(kind, f"{{}}_l{layer}{suffix}", x, first, lengths, bool(suffix))
            outputs.append(output)
            last.append(ends)
        x = np.concatenate(outputs, -1)
    return [x, *np.swapaxes(last, 0, 1)]


def dense(path, x, size):
    return x @ weight(f"{path}.weight", x.shape[-1], size) + weight(f"{path}.bias", size)


def attended(q, k, v, bias=0):
    """Take [batch, steps, heads, features], and return the result and the weights."""
    weights = softmax(np.einsum("nqhd,nkhd->nhqk", q, k) / np.sqrt(q.shape[-1]) + bias)
    return np.einsum("nhqk,nkhd->nqhd", weights, v), weights


def attention(path, query, key, value, bias=0, heads=2):
    size = query.shape[-1]
    projected = [
        dense(f"{path}{name}_proj", x, size).reshape(*x.shape[:2], heads, -1)
        for name, x in zip("qkv", (query, key, value), strict=True)
    ]
    mixed, weights = attended(*projected, bias)
    return dense(f"{path}out_proj", mixed.reshape(query.shape), size), weights


def norm(path, x):
    size = x.shape[-1]
    return standardised(x, -1) * weight(f"{path}.weight", size) + weight(f"{path}.bias", size)


def block(path, x, bias=0, memory=None, norm_first=False, activation=lambda x: np.maximum(x, 0)):
    """A layer of a Transformer with 6 hidden units: a decoder's if there is a memory."""
    parts = [
        lambda h: attention(f"{path}self_attn.", h, h, h, bias)[0],
        *[lambda h: attention(f"{path}cross_attn.", h, memory, memory)[0]] * (memory is not None),
        lambda h: dense(f"{path}linear2", activation(dense(f"{path}linear1", h, 6)), h.shape[-1]),
    ]
    for number, part in enumerate(parts, 1):
        name = f"{path}norm{number}"
        x = x + part(norm(name, x)) if norm_first else norm(name, x + part(x))
    return x


def causal(steps):
    return np.triu(np.full((steps, steps), -np.inf), 1)


def ctc(logits, labels, steps, lengths, blank=0):
    """Add up every path that collapses to the label. A sample without one gets 0."""
    losses = []
    for n, label in enumerate(labels):
        p, total = softmax(logits[: steps[n], n]), 0
        for path in itertools.product(range(p.shape[1]), repeat=len(p)):
            if [k for k, _ in itertools.groupby(path) if k != blank] == list(label[: lengths[n]]):
                total += p[range(len(p)), path].prod()
        losses.append(-np.log(total or 1))
    return np.array(losses)
