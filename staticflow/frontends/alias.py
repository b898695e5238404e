"""Make another framework's module names resolve to staticflow's very own module objects."""

from __future__ import annotations

import importlib
import importlib.util
import os
import sys
from collections.abc import Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

# Each top-level name also needs a module in `shims`.
ALIASES = {
    "paddle": "staticflow",
    "popart": "staticflow.popart",
    "poptorch": "staticflow.poptorch",
    "popdist": "staticflow._companions.popdist",
    "libpvti": "staticflow._companions.libpvti",
}
_UNLESS_INSTALLED = {"horovod": "staticflow._companions.horovod"}
"""Each becomes an alias when an import gets as far as its shim."""
_DROPPED = {"onnx.mapping": "staticflow.frontends.onnx.mapping"}
"""Modules that PopART programs use, and that a current library may lack."""


def resolve(name: str) -> str:
    """Return the module that `name` stands for: itself, unless it is under an alias."""
    top, dot, rest = name.partition(".")
    return ALIASES.get(top, top) + dot + rest


def install() -> None:
    """Turn the aliases on, ahead of installed packages, here and in `multiprocessing` children."""
    if _IMPORTER not in sys.meta_path:
        sys.meta_path.insert(0, _IMPORTER)
        sys.meta_path.append(_FallbackImporter())
    shims = str(Path(__file__).with_name("shims"))
    if shims not in sys.path:
        sys.path.insert(1, shims)  # The first entry belongs to the program.
        sys.path.append(os.path.join(shims, "unless_installed"))
    _register_loaded_modules()


def replace_shim(name: str) -> None:
    """Put the real module in the place of the shim that is being imported."""
    if name in _UNLESS_INSTALLED:
        ALIASES[name] = _UNLESS_INSTALLED[name]
    install()
    _IMPORTER.exec_module(ModuleType(name))


class _AliasImporter(MetaPathFinder, Loader):
    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        real_name = resolve(fullname)
        if real_name == fullname or (real := importlib.util.find_spec(real_name)) is None:
            return None
        spec = ModuleSpec(fullname, self, origin=real.origin)
        spec.submodule_search_locations = real.submodule_search_locations
        return spec

    def exec_module(self, module: ModuleType) -> None:
        # `module` is a blank that importlib drops for whatever `sys.modules` holds afterwards.
        # Returning the real module from `create_module` would get its `__spec__` overwritten.
        sys.modules[module.__name__] = importlib.import_module(resolve(module.__name__))
        _register_loaded_modules()
        if module.__name__ == "popart":
            for name in _DROPPED:  # They came with their packages, so programs need no import.
                importlib.import_module(name)


class _FallbackImporter(MetaPathFinder, Loader):
    """Is asked last, so a library's own module wins."""

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        return ModuleSpec(fullname, self) if fullname in _DROPPED else None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(_DROPPED[module.__name__])


_IMPORTER = _AliasImporter()


def _register_loaded_modules() -> None:
    """Enter loaded modules under their aliases, so that importing them changes nothing.

    A first import binds a submodule on its package, over any function of the same name.
    """
    for name, module in list(sys.modules.items()):
        for alias, target in ALIASES.items():
            if name == target or name.startswith(target + "."):
                sys.modules[alias + name.removeprefix(target)] = module
