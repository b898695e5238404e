"""Paddle's C++ extensions. None is built: `load` hands back the ops of those names in Python."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Sequence
from typing import Any

from staticflow._engine.program import Variable
from staticflow.utils.ipu_ops import BUILT_IN
from staticflow.utils.namespaces import refused

__all__ = ["CUDAExtension", "CppExtension", "get_build_directory", "load", "setup"]

_REMEDY = (
    "write it as a function of existing ops, or of static.py_func, and pass that to "
    "static.custom_op under the op's name"
)

_registered: dict[str, Callable[..., Any]] = {}


def register(name: str, function: Callable[..., Any]) -> None:
    """Offer a function that takes tensors by position and settings by keyword."""

    def call(*args: Any, **kwargs: Any) -> Any:
        # Paddle's ops take their attributes by position too.
        count = next((i for i, x in enumerate(args) if not isinstance(x, Variable)), len(args))
        names = list(inspect.signature(function).parameters)[count : len(args)]
        if count + len(names) != len(args):
            raise TypeError(f"{name} takes {count + len(names)} arguments, not {len(args)}")
        return function(*args[:count], **dict(zip(names, args[count:], strict=True)), **kwargs)

    _registered[name] = call


class _UndefinedOp(NotImplementedError, AttributeError):
    pass


class Extension:
    """Has an attribute for each custom op, even one that is defined after `load`."""

    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if found := _registered.get(name) or BUILT_IN.get(name):
            return found
        raise _UndefinedOp(f"staticflow builds no C++, and has no custom op '{name}'; {_REMEDY}")


def load(
    name: str,
    sources: Sequence[str],
    extra_cxx_cflags: Sequence[str] | None = None,
    extra_cuda_cflags: Sequence[str] | None = None,
    extra_ldflags: Sequence[str] | None = None,
    extra_include_paths: Sequence[str] | None = None,
    extra_library_paths: Sequence[str] | None = None,
    build_directory: str | None = None,
    verbose: bool = False,
) -> Any:
    """Return the ops that `static.custom_op` has defined, and the built-in ones, as attributes."""
    return Extension(name)


def get_build_directory(verbose: bool = False) -> str:
    """Return the folder in which Paddle would build extensions."""
    return os.environ.get("PADDLE_EXTENSION_DIR") or os.path.expanduser(
        "~/.cache/paddle_extensions"
    )


setup, CppExtension, CUDAExtension = (
    refused(name, f"for each op, {_REMEDY}") for name in ("setup", "CppExtension", "CUDAExtension")
)
