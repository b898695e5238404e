"""Write docs/reference.md: every public name, with its signature and summary, by module.

Run `python tools/generate_reference.py` after a change to the public API.
"""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

import staticflow

PAGE = Path(__file__).resolve().parents[1] / "docs/reference.md"

INTRODUCTION = """\
# API reference

Every public name, under `import staticflow as paddle`. `help(name)` gives the full description, and
[the Paddle API](api.md) the differences from Paddle. `python tools/generate_reference.py` writes
this page.
"""


def public_modules() -> dict[str, ModuleType]:
    """Return the modules that `__all__` leads to, by path, the nearest first."""
    found = [("paddle", staticflow)]
    for path, module in found:
        parts = [(f"{path}.{name}", getattr(module, name)) for name in sorted(module.__all__)]
        found += [pair for pair in parts if isinstance(pair[1], ModuleType)]
    return dict(found)


def summary(thing: Any) -> str:
    """Return the first line of the description of a module, class, function or property."""
    described = inspect.getdoc(thing) if not inspect.isclass(thing) else thing.__doc__
    if inspect.isclass(thing) and (described or "").startswith(f"{thing.__name__}("):
        return ""  # A dataclass makes this up.
    return (described or "").partition("\n")[0]


def signature(function: Any) -> str:
    """Return the parameters and their defaults, without annotations."""
    whole = inspect.signature(function)
    bare = [x.replace(annotation=x.empty) for x in whole.parameters.values() if x.name != "self"]
    text = str(whole.replace(parameters=bare, return_annotation=whole.empty))
    return re.sub(r"<class '(?:\w+\.)*(\w+)'>", r"\1", text)


def members(kind: type, shown: dict[int, str]) -> Iterator[tuple[str, Any]]:
    """Yield the methods and properties of a class that no public base or function stands for."""
    bases = [base for base in kind.__mro__[1:] if id(base) in shown]
    own = [vars(x) for x in kind.__mro__ if x.__module__.startswith("staticflow")]
    for name in sorted({name for names in own for name in names if not name.startswith("_")}):
        member = getattr(kind, name)
        is_method = inspect.isroutine(member) and id(member) not in shown
        if (is_method or isinstance(member, property)) and not any(hasattr(x, name) for x in bases):
            yield name, member


def row(name: str, thing: Any) -> str:
    is_error = inspect.isclass(thing) and issubclass(thing, Exception)
    if callable(thing) and not is_error:
        name += signature(thing)
    if isinstance(thing, np.dtype | str | float):
        meaning = "A dtype." if isinstance(thing, np.dtype) else "A constant."
    else:
        meaning = summary(thing)
    return "| " + " | ".join(x.replace("|", r"\|") for x in (f"`{name}`", meaning)) + " |"


def page() -> str:
    names = {
        path: {name: getattr(module, name) for name in sorted(set(module.__all__))}
        for path, module in public_modules().items()
    }
    homes: dict[int, str] = {}
    for path in sorted(
        names, key=lambda path: path.startswith(("paddle.base", "paddle.framework"))
    ):
        for name, thing in names[path].items():
            homes.setdefault(id(thing), f"{path}.{name}")

    lines = [INTRODUCTION]
    for path, module in sorted(public_modules().items()):
        rows, repeated = [], {}
        for name, thing in names[path].items():
            home = homes[id(thing)].rpartition(".")[0]
            if isinstance(thing, ModuleType):
                continue
            if callable(thing) and home != path:
                repeated.setdefault(home, []).append(f"`{name}`")
                continue
            rows.append(row(name, thing))
            if inspect.isclass(thing) and not issubclass(thing, Exception):
                rows += [row(f"{name}.{x}", member) for x, member in members(thing, homes)]
        lines += [f"## {path}", "", summary(module), ""]
        lines += ["| Name | Summary |", "|---|---|", *rows, ""] if rows else []
        lines += [f"As in `{home}`: {' '.join(same)}\n" for home, same in repeated.items()]
    return "\n".join(lines).rstrip() + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
