"""A rule for each ONNX op. The standard's other ops are functions of these."""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):  # Importing a module registers its rules.
    importlib.import_module(f"{__name__}.{_module.name}")
