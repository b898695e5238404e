"""The rows of every module here. A module's UNTABULATED names ops that other tests cover."""

import importlib
import pkgutil

_TABLES = [importlib.import_module(f"{__name__}.{x.name}") for x in pkgutil.iter_modules(__path__)]
ROWS = {name: row for table in _TABLES for name, row in getattr(table, "ROWS", {}).items()}
UNTABULATED = {name for table in _TABLES for name in getattr(table, "UNTABULATED", ())}
