"""The name counters, under their older module name."""

from staticflow._engine.program.names import UniqueNameGenerator, generate, guard, switch

__all__ = ["UniqueNameGenerator", "generate", "guard", "switch"]
