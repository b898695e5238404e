"""What the larger ops mean, as direct NumPy formulas and loops."""

import math

import numpy as np


def softmax(x, axis=-1):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def gelu(x):
    return x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2


def tanh_gelu(x):
    return x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2


def standardised(x, axes, epsilon=1e-5):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + epsilon)


def surprises(logits, labels):
    """The cross-entropy of each row. A label that names no class adds nothing."""
    rows = zip(softmax(logits), labels.ravel(), strict=True)
    return np.array([-np.log(row[label]) if label >= 0 else 0 for row, label in rows])


def channels_last(oracle):
    return lambda x, *rest: oracle(x.transpose(0, 3, 1, 2), *rest).transpose(0, 2, 3, 1)


def conv(x, w, stride=(1, 1), padding=((0, 0), (0, 0)), dilation=1, groups=1):
    x = np.pad(x, ((0, 0), (0, 0), *padding))
    filters, channels, *taps = w.shape
    height, width = ((n - 1) * dilation + 1 for n in taps)
    tops = range(0, x.shape[2] - height + 1, stride[0])
    lefts = range(0, x.shape[3] - width + 1, stride[1])
    result = np.zeros((len(x), filters, len(tops), len(lefts)))
    for n, f, i, j in np.ndindex(result.shape):
        first = f // (filters // groups) * channels
        patch = x[n, first : first + channels, tops[i] :, lefts[j] :]
        result[n, f, i, j] = (patch[:, :height:dilation, :width:dilation] * w[f]).sum()
    return result


def pool(x, reduce, rows, columns):
    """Reduce each window, where `rows` and `columns` hold the windows' (start, stop) bounds."""
    cells = [[reduce(x[..., a:b, c:d], (2, 3)) for c, d in columns] for a, b in rows]
    return np.array(cells).transpose(2, 3, 0, 1)
