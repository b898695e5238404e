"""Programs: the mutable lists of Paddle ops that the API builds. Internal."""

from staticflow._engine.program.backward import BACKWARD_OP, append_backward, gradients
from staticflow._engine.program.block import Block
from staticflow._engine.program.defaults import (
    default_main_program,
    default_startup_program,
    program_guard,
)
from staticflow._engine.program.labels import Role, ipu_shard_guard, name_scope, role_guard
from staticflow._engine.program.operator import Operator
from staticflow._engine.program.program import Program
from staticflow._engine.program.scope import Scope, global_scope, scope_guard
from staticflow._engine.program.transaction import atomic, builder, on_failure
from staticflow._engine.program.variable import Parameter, Variable

__all__ = [
    "BACKWARD_OP",
    "Block",
    "Operator",
    "Parameter",
    "Program",
    "Role",
    "Scope",
    "Variable",
    "append_backward",
    "atomic",
    "builder",
    "default_main_program",
    "default_startup_program",
    "global_scope",
    "gradients",
    "ipu_shard_guard",
    "name_scope",
    "on_failure",
    "program_guard",
    "role_guard",
    "scope_guard",
]
