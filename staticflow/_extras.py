"""The optional packages, and what to say when one is missing."""

from __future__ import annotations

import importlib.util

_PACKAGES = {"mpi": "mpi4py", "onnx": "onnx", "torch": "torch"}


def require(extra: str, feature: str) -> None:
    package = _PACKAGES[extra]
    if importlib.util.find_spec(package) is None:
        raise ModuleNotFoundError(
            f"{feature} needs {package}. Install it with: pip install 'staticflow[{extra}]'",
            name=package,
        )
