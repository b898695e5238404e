"""Layers that hold other layers, or parameters."""

from staticflow.nn import LayerList, ParameterList, Sequential

__all__ = ["LayerList", "ParameterList", "Sequential"]
