"""The layers as functions, which take their parameters as arguments."""

from staticflow.nn.functional.activation import gelu, log_softmax, relu, sigmoid, softmax
from staticflow.nn.functional.common import dropout, embedding, linear
from staticflow.nn.functional.loss import cross_entropy, mse_loss, square_error_cost
from staticflow.nn.functional.normalization import batch_norm, layer_norm
from staticflow.nn.functional.windows import adaptive_avg_pool2d, avg_pool2d, conv2d, max_pool2d
from staticflow.tensor import tanh

__all__ = [
    "adaptive_avg_pool2d",
    "avg_pool2d",
    "batch_norm",
    "conv2d",
    "cross_entropy",
    "dropout",
    "embedding",
    "gelu",
    "layer_norm",
    "linear",
    "log_softmax",
    "max_pool2d",
    "mse_loss",
    "relu",
    "sigmoid",
    "softmax",
    "square_error_cost",
    "tanh",
]
