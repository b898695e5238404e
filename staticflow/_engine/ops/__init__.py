"""Each Paddle op and update rule, once, as a function of primitives. Internal."""

import importlib
import pkgutil

from staticflow._engine.ops.dtypes import as_dtype, dtype_code, dtype_from_code
from staticflow._engine.ops.registry import EFFECT, KEY_SLOT, lookup, op_types

__all__ = ["EFFECT", "KEY_SLOT", "as_dtype", "dtype_code", "dtype_from_code", "lookup", "op_types"]

for _module in pkgutil.iter_modules(__path__):  # Importing a module registers its ops.
    importlib.import_module(f"{__name__}.{_module.name}")
