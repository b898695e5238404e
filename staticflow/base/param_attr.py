"""ParamAttr, under its older module name."""

from staticflow.nn.parameters import ParamAttr

__all__ = ["ParamAttr"]
