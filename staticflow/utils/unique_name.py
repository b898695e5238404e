"""The counters behind the names of layers, parameters and optimizer state."""

from staticflow._engine.program.names import generate, guard, switch

__all__ = ["generate", "guard", "switch"]
