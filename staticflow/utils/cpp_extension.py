"""Paddle's C++ extensions, which staticflow does not build."""

from __future__ import annotations

from typing import NoReturn

__all__ = ["CUDAExtension", "CppExtension", "load", "setup"]


def load(*args: object, **kwargs: object) -> NoReturn:
    """Raise NotImplementedError: define the op in Python instead."""
    raise NotImplementedError(
        "staticflow builds no C++ extensions. Write the op as a function of existing ops, with "
        "static.custom_op if it needs a gradient of its own, or call Python with static.py_func"
    )


setup = CppExtension = CUDAExtension = load
