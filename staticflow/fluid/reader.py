"""Loaders, under their older module name."""

from staticflow.fluid.io import DataLoader, PyReader

__all__ = ["DataLoader", "PyReader"]
