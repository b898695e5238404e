"""Paddle's `utils`."""

from staticflow.utils import unique_name

__all__ = ["cpp_extension", "unique_name"]
