"""Layers as single calls, and control flow."""

from staticflow.static.custom import static_pylayer
from staticflow.static.host import py_func
from staticflow.static.nn import control_flow, convolution, layers
from staticflow.static.nn.control_flow import *
from staticflow.static.nn.convolution import *
from staticflow.static.nn.layers import *

__all__ = ["py_func", "static_pylayer"]
__all__ += control_flow.__all__
__all__ += convolution.__all__
__all__ += layers.__all__
