"""The optional packages, and what to say when one is missing."""

from __future__ import annotations

import importlib.util
from typing import NamedTuple


class Extra(NamedTuple):
    package: str
    requirements: tuple[str, ...]
    """As in setup.cfg. Advice names these, since staticflow itself is in no package index."""


EXTRAS = {
    "mpi": Extra("mpi4py", ("mpi4py>=4.1", "mpich")),
    "onnx": Extra("onnx", ("onnx>=1.17",)),
    "torch": Extra("torch", ("torch>=2.13,<2.15",)),
    "vision": Extra("PIL", ("pillow>=9.1",)),
}


def require(extra: str, feature: str) -> None:
    package, requirements = EXTRAS[extra]
    if importlib.util.find_spec(package) is None:
        quoted = " ".join(f'"{x}"' for x in requirements)  # Windows knows no single quotes.
        raise ModuleNotFoundError(
            f"{feature} needs {package}. Install it with: pip install {quoted}", name=package
        )
