"""Turns a PyTorch module into a Program, by following the ATen ops of its forward pass."""

from staticflow._extras import require

require("torch", "Capturing a PyTorch model")

from staticflow.frontends.aten.capturing import Capture, capture  # noqa: E402

__all__ = ["Capture", "capture"]
