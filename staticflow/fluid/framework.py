"""Programs and their parts."""

from __future__ import annotations

from staticflow._engine.ops import as_dtype
from staticflow._engine.program import Block, Operator, Parameter
from staticflow._engine.program.mode import MODE
from staticflow.fluid import core as core
from staticflow.fluid import unique_name as unique_name
from staticflow.static import (
    Program,
    Variable,
    cpu_places,
    default_main_program,
    default_startup_program,
    device_guard,
    ipu_shard_guard,
    name_scope,
    program_guard,
    set_ipu_shard,
)
from staticflow.static.flags import get_flags, set_flags
from staticflow.utils import require_version

__all__ = [
    "Block",
    "Operator",
    "Parameter",
    "Program",
    "Variable",
    "cpu_places",
    "default_main_program",
    "default_startup_program",
    "device_guard",
    "get_flags",
    "in_dygraph_mode",
    "ipu_shard_guard",
    "name_scope",
    "program_guard",
    "require_version",
    "set_flags",
    "set_ipu_shard",
]


def in_dygraph_mode() -> bool:
    """Return whether the script has shown that it is dynamic. Fluid starts out static."""
    return MODE.is_surely_dynamic


convert_np_dtype_to_dtype_ = as_dtype
