"""Paddle's `utils`."""

from staticflow.utils import unique_name

__all__ = ["unique_name"]
