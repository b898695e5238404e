"""Paddle's names for the parts of its translator."""

from staticflow.jit.dy2static import program_translator

__all__ = ["program_translator"]
