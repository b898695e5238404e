"""Gradients, under their older module name."""

from staticflow.static import append_backward, gradients

__all__ = ["append_backward", "gradients"]
