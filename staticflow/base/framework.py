"""Programs and their parts, under their older module name."""

from staticflow._engine.eager.tensor import EagerParameter as EagerParamBase
from staticflow._engine.program import (
    Block,
    Operator,
    Parameter,
    Program,
    Variable,
    default_main_program,
    default_startup_program,
    name_scope,
    program_guard,
)
from staticflow.static.mode import in_dynamic_mode

__all__ = [
    "Block",
    "EagerParamBase",
    "Operator",
    "Parameter",
    "Program",
    "Variable",
    "default_main_program",
    "default_startup_program",
    "in_dynamic_mode",
    "name_scope",
    "program_guard",
]
