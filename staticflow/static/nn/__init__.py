"""Layers as single calls, and control flow."""

from staticflow.nn.parameters import create_parameter
from staticflow.static.custom import static_pylayer
from staticflow.static.host import py_func
from staticflow.static.nn import control_flow, convolution, layers, rare
from staticflow.static.nn.control_flow import *
from staticflow.static.nn.convolution import *
from staticflow.static.nn.layers import *
from staticflow.static.nn.rare import *

__all__ = ["create_parameter", "py_func", "static_pylayer"]
__all__ += control_flow.__all__
__all__ += convolution.__all__
__all__ += layers.__all__
__all__ += rare.__all__
