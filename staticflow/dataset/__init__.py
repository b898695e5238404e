"""Paddle's `dataset`, of which only the helpers for files are offered."""

from staticflow.dataset import common

__all__ = ["common"]
