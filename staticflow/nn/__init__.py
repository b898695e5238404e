"""Layers, losses and gradient clipping."""

from staticflow.nn import functional, initializer, layers, utils
from staticflow.nn.clip import ClipGradByGlobalNorm, ClipGradByNorm, ClipGradByValue
from staticflow.nn.layer import Layer
from staticflow.nn.layers.activation import *
from staticflow.nn.layers.attention import *
from staticflow.nn.layers.cells import *
from staticflow.nn.layers.common import *
from staticflow.nn.layers.containers import *
from staticflow.nn.layers.convolution import *
from staticflow.nn.layers.loss import *
from staticflow.nn.layers.normalization import *
from staticflow.nn.layers.pooling import *
from staticflow.nn.layers.recurrent import *
from staticflow.nn.layers.reshaping import *
from staticflow.nn.layers.transformer import *

__all__ = [
    "ClipGradByGlobalNorm",
    "ClipGradByNorm",
    "ClipGradByValue",
    "Layer",
    "functional",
    "initializer",
    "utils",
]
__all__ += layers.activation.__all__
__all__ += layers.attention.__all__
__all__ += layers.cells.__all__
__all__ += layers.common.__all__
__all__ += layers.containers.__all__
__all__ += layers.convolution.__all__
__all__ += layers.loss.__all__
__all__ += layers.normalization.__all__
__all__ += layers.pooling.__all__
__all__ += layers.recurrent.__all__
__all__ += layers.reshaping.__all__
__all__ += layers.transformer.__all__
