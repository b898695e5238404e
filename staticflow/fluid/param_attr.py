"""How to make a parameter."""

from staticflow.nn.parameters import ParamAttr

__all__ = ["ParamAttr"]
