"""Gradients in dynamic mode."""

from staticflow.autograd.functions import backward, grad
from staticflow.autograd.py_layer import PyLayer, PyLayerContext
from staticflow.tensor.grad_mode import enable_grad, is_grad_enabled, no_grad, set_grad_enabled

__all__ = [
    "PyLayer",
    "PyLayerContext",
    "backward",
    "enable_grad",
    "grad",
    "is_grad_enabled",
    "no_grad",
    "set_grad_enabled",
]
