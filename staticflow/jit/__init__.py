"""Paddle's translation of dynamic code. Here every call builds a Program already."""

from staticflow.jit import dy2static
from staticflow.jit.dy2static.program_translator import to_static
from staticflow.utils import namespaces as _namespaces

__all__ = ["dy2static", "to_static"]

_namespaces.complete(__name__)
