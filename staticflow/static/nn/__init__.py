"""Layers as single calls, and control flow."""

from staticflow.static.nn import layers
from staticflow.static.nn.layers import *

__all__: list[str] = []
__all__ += layers.__all__
