"""Paddle's translator of dynamic code."""

from staticflow.jit.dy2static import program_translator

__all__ = ["program_translator"]
