"""The base of all layers."""

from staticflow.nn import Layer

__all__ = ["Layer"]
