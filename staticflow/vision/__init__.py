"""Ops for computer vision."""

from staticflow.vision import ops

__all__ = ["ops"]
