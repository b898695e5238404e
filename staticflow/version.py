"""The version of Paddle whose API is offered. staticflow's own is `__version__`."""

from staticflow._version import VERSION

__all__ = ["cuda", "cudnn", "full_version", "major", "minor", "patch", "rc", "show"]

full_version = "2.6.2"
major, minor, patch = full_version.split(".")
rc = "0"


def cuda() -> str:
    """Return "False", as a build of Paddle without CUDA does."""
    return "False"


cudnn = cuda


def show() -> None:
    """Print both versions."""
    print(f"full_version: {full_version}\nstaticflow: {VERSION}")
