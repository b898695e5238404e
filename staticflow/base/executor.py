"""The Executor, under its older module name."""

from staticflow.static import Executor, global_scope, scope_guard

__all__ = ["Executor", "global_scope", "scope_guard"]
