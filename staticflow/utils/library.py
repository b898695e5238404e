"""What libraries on top of Paddle use to declare their needs."""

from __future__ import annotations

import functools
import importlib
import re
import warnings
from collections.abc import Callable
from types import ModuleType
from typing import Any

_PADDLE_VERSION = (2, 6, 2, 0)
_DISTRIBUTIONS = {"cv2": "opencv-python", "PIL": "pillow", "sklearn": "scikit-learn"}


def try_import(module_name: str, err_msg: str | None = None) -> ModuleType:
    """Import a module, or raise an ImportError that says what to install."""
    try:
        return importlib.import_module(module_name)
    except ImportError as error:
        top = module_name.partition(".")[0]
        advice = f"cannot import {module_name}; try `pip install {_DISTRIBUTIONS.get(top, top)}`"
        raise ImportError(err_msg or advice) from error


def deprecated(
    update_to: str = "", since: str = "", reason: str = "", level: int = 0
) -> Callable[[Any], Any]:
    """Return a decorator. At `level` 1 each call warns, at 2 it raises, and at 0 neither."""
    if level not in (0, 1, 2):
        raise ValueError(f"level must be 0, 1 or 2, not {level!r}")
    details = [
        since and f" since {since}",
        update_to and f"; use {update_to}",
        reason and f" ({reason})",
    ]

    def decorate(old: Any) -> Any:
        def announce() -> None:
            message = f"{old.__qualname__} is deprecated{''.join(details)}"
            if level == 2:
                raise RuntimeError(message)
            warnings.warn(message, DeprecationWarning, stacklevel=3)

        function = old.__init__ if isinstance(old, type) else old  # type: ignore[misc]

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            announce()
            return function(*args, **kwargs)

        if not isinstance(old, type):
            return call
        old.__init__ = call  # type: ignore[misc]
        return old

    return decorate if level else lambda old: old


def require_version(min_version: str, max_version: str | None = None) -> None:
    """Raise RuntimeError unless Paddle 2.6.2, whose API this is, lies between the versions."""
    low, high = _numbers(min_version), _numbers(max_version) if max_version else _PADDLE_VERSION
    if not low <= _PADDLE_VERSION <= high:
        wanted = f"{min_version} to {max_version}" if max_version else f"{min_version} or later"
        raise RuntimeError(f"Paddle {wanted} is required, and staticflow has the API of 2.6.2")


def _numbers(version: str) -> tuple[int, ...]:
    if not re.fullmatch(r"\d+(\.\d+){0,3}", version):
        raise ValueError(f"a version is up to four numbers with dots, not {version!r}")
    return (*map(int, version.split(".")), 0, 0, 0)[:4]
