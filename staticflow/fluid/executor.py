"""The Executor and its scopes."""

from staticflow.fluid.core import Scope
from staticflow.static import Executor, global_scope, scope_guard

__all__ = ["Executor", "Scope", "global_scope", "scope_guard"]
