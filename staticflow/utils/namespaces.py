"""What a public module does about an attribute that it lacks. Internal."""

from __future__ import annotations

import difflib
import functools
import importlib
import sys
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import NoReturn

from staticflow._engine.program.transaction import user_line


def complete(module_name: str, **late: Callable[[], object]) -> None:
    """Have a module, and the public ones below it, load late parts and suggest near names.

    A name of `__all__` that the module does not define is made by its function in `late`, or else
    is a submodule, imported on first use.
    """
    module = sys.modules[module_name]
    vars(module).setdefault("__getattr__", functools.partial(_absent, module, late))
    vars(module).setdefault("__dir__", lambda: sorted({*vars(module), *module.__all__}))
    for name in module.__all__:
        part = vars(module).get(name)
        if isinstance(part, ModuleType) and hasattr(part, "__all__"):
            complete(part.__name__)


def refused(name: str, remedy: str) -> Callable[..., NoReturn]:
    """Return a function that stands for one of Paddle's, so that programs can still import it."""

    def refuse(*args: object, **kwargs: object) -> NoReturn:
        raise NotImplementedError(f"{name} ({user_line()}) is not supported: {remedy}")

    refuse.__name__ = refuse.__qualname__ = name
    refuse.__doc__ = f"Raise NotImplementedError: {remedy}."
    return refuse


def _absent(module: ModuleType, late: Mapping[str, Callable[[], object]], name: str) -> object:
    if name in late:
        return late[name]()
    if name in module.__all__:
        part = importlib.import_module(f"{module.__name__}.{name}")
        complete(part.__name__)
        return part
    nearest = difflib.get_close_matches(name, module.__all__, n=1)
    hint = f" (is '{nearest[0]}' meant?)" if nearest else ""
    raise AttributeError(f"module '{module.__name__}' has no attribute '{name}'{hint}")
