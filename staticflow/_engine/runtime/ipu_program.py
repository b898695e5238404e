"""A compiled program, as users see it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from staticflow._engine.plan.simulator import diagram
from staticflow._engine.program import Program
from staticflow._engine.program.scaling_state import SKIPPED, part_of, types_among
from staticflow._engine.program.scope import (
    Scope,
    Tensor,
    global_scope,
    store_of,
)
from staticflow._engine.runtime.compilation import Compilation


class IpuProgram(Program):
    """What `IpuCompiledProgram.compile` returns. Each run takes B * A * R micro-batches."""

    org_program: Program
    """The Program that was compiled. A loaded plan has none."""

    def __init__(self, program: Program, compilation: Compilation) -> None:
        """Take `program` over."""
        vars(self).update(vars(program))
        for block in self.blocks:
            block.program = self
        self._compilation = compilation

    @property
    def feed_names(self) -> list[str]:
        """The inputs that each run needs."""
        return list(self._compilation.types)

    @property
    def fetch_names(self) -> list[str]:
        """What a run can fetch."""
        return list(self._compilation.fetches)

    @property
    def skipped_updates(self) -> int:
        """How many updates automatic loss scaling has left out, for gradients that overflowed."""
        scope, settings = self._compilation.scope, self._compilation.settings
        if not (settings.training and settings.numerics.automatic):
            return 0
        names = types_among(scope.local_var_names(), self.global_block().vars)
        counts = [store_of(scope).array(name) for name in names if part_of(name) == SKIPPED]
        return sum(int(count) for count in counts if count is not None)

    def state_dict(self, mode: str = "all", scope: Scope | None = None) -> dict[str, Tensor]:
        """As a Program's, but of the scope that it was compiled for unless another is given."""
        return super().state_dict(mode, scope or self._compilation.scope)

    def set_state_dict(self, state_dict: Mapping[str, Any], scope: Scope | None = None) -> None:
        """As a Program's, but in the scope that it was compiled for unless another is given."""
        super().set_state_dict(state_dict, scope or self._compilation.scope)

    def describe_schedule(self) -> str:
        """Return a diagram of what each virtual IPU does for one update."""
        return diagram(self._compilation.executable.plan)

    def describe_host_calls(self) -> list[str]:
        """Return the op, the user's line and the stage of each call that Python must serve."""
        calls = self._compilation.executable.plan.host_calls
        return [f"{x.origin}, {x.site.phase.name.lower()} on stage {x.site.stage}" for x in calls]


def compilation_of(program: IpuProgram) -> Compilation:
    return program._compilation


def own_scope(program: Program) -> Scope:
    """Return the scope that a Program runs in unless it is given another."""
    return program._compilation.scope if isinstance(program, IpuProgram) else global_scope()
