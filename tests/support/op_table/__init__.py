"""The op table: one row for each use of an op, gathered from every module here.

A row is `(call, meaning, *inputs)`: a function of Variables, the same function in NumPy, and for
each input an array or the shape of a random float one. Both functions return one result or a list.
Every row is checked for values, types and gradients, so a new op needs nothing more than a row.
A module's UNTABULATED names the ops that other tests cover.

The environment variable OP_TABLE_ROWS narrows the table to the rows, named "module/row", that a
regular expression finds.
"""

import importlib
import os
import pkgutil
import re

from tests.support.op_table.rows import as_row

_TABLES = {
    module.name: importlib.import_module(f"{__name__}.{module.name}")
    for module in pkgutil.iter_modules(__path__)
}
ALL_ROWS = {
    f"{module}/{name}": as_row(row)
    for module, table in _TABLES.items()
    for name, row in getattr(table, "ROWS", {}).items()
}
ROWS = {
    name: row
    for name, row in ALL_ROWS.items()
    if re.search(os.environ.get("OP_TABLE_ROWS", ""), name)
}
UNTABULATED = {name for table in _TABLES.values() for name in getattr(table, "UNTABULATED", ())}
