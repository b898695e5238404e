"""The counters behind the names of layers, parameters and optimizer state."""

from staticflow.program.names import generate, guard, switch

__all__ = ["generate", "guard", "switch"]
