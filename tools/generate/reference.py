"""Write down the public API: docs/reference.md, and a list for each front end in tests/golden.

Run `python tools/generate/reference.py` after a change to the public API. A front end whose extra
is not installed keeps its list.
"""

import enum
import importlib.util
import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

import staticflow
from staticflow._engine.diagnostics.verification import Verification
from staticflow._engine.program.scope import ScopeVariable, Tensor
from staticflow._engine.runtime.ipu_program import IpuProgram

ROOT = Path(__file__).resolve().parents[2]
PAGE = ROOT / "docs/reference.md"
FRONT_ENDS = {"onnx": "onnx", "popart": "onnx", "poptorch": "torch"}
"""Each with the package that it needs."""
RETURNED = [IpuProgram, ScopeVariable, Tensor, Verification]
"""Classes whose instances reach the user, although no public module has them."""

INTRODUCTION = """\
# API reference

Every public name, under `import staticflow as paddle`. `help(name)` gives the full description, and
[the Paddle API](api.md) the differences from Paddle. `python tools/generate/reference.py` writes
this page.
"""


def public_modules(name: str = "paddle", top: ModuleType = staticflow) -> dict[str, ModuleType]:
    """Return the modules that `__all__` leads to, by path, the nearest first."""
    found = [(name, top)]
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
    if isinstance(thing, enum.EnumMeta):  # Its signature is Python's, and differs by release.
        name += f": {' '.join(thing.__members__)}"
    elif callable(thing) and not is_error:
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
    lines += ["## Returned objects", "", "Calls return these. Do not import or construct them.", ""]
    lines += ["| Name | Summary |", "|---|---|"]
    for kind in RETURNED:
        lines.append(f"| `{kind.__name__}` | {summary(kind)} |")
        lines += [row(f"{kind.__name__}.{x}", member) for x, member in members(kind, homes)]
    return "\n".join(lines) + "\n"


def is_installed(front_end: str) -> bool:
    return importlib.util.find_spec(FRONT_ENDS[front_end]) is not None


def list_path(front_end: str) -> Path:
    return ROOT / f"tests/golden/{front_end}_api.txt"


def entries(path: str, thing: Any) -> Iterator[str]:
    """Yield a name and its members. What PyTorch or ONNX defines is theirs to change."""
    if isinstance(thing, enum.EnumMeta):
        yield f"{path}: {' '.join(thing.__members__)}"
        return
    function = thing.__init__ if inspect.isclass(thing) else thing
    is_ours = inspect.isroutine(function) and "staticflow" in getattr(function, "__module__", "")
    yield path + (signature(function) if is_ours else "")
    if inspect.isclass(thing):
        own = [vars(x) for x in thing.__mro__ if x.__module__.startswith("staticflow")]
        named = {name for names in own for name in (*names, *names.get("__annotations__", ()))}
        for name in sorted(x for x in named if not x.startswith("_")):
            member = getattr(thing, name, None)
            yield from entries(f"{path}.{name}", member if inspect.isroutine(member) else None)


def listing(front_end: str) -> str:
    modules = public_modules(front_end, importlib.import_module(f"staticflow.{front_end}"))
    return "".join(
        f"{entry}\n"
        for path, module in modules.items()
        for name in sorted(module.__all__)
        for entry in entries(f"{path}.{name}", getattr(module, name))
    )


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
    for front_end in filter(is_installed, FRONT_ENDS):
        list_path(front_end).write_text(listing(front_end), "utf-8")
