"""Programs for several places."""

from __future__ import annotations

from typing import Any

from staticflow._engine.program import Program, Scope, builder, default_main_program
from staticflow._engine.program.transaction import warn_user
from staticflow._engine.runtime.places import default_count
from staticflow.fluid.core import CUDAPlace
from staticflow.static import (
    BuildStrategy,
    CompiledProgram,
    ExecutionStrategy,
    Executor,
    IpuCompiledProgram,
    IpuStrategy,
    global_scope,
)

__all__ = [
    "BuildStrategy",
    "CompiledProgram",
    "ExecutionStrategy",
    "IpuCompiledProgram",
    "IpuStrategy",
    "ParallelExecutor",
    "memory_optimize",
    "release_memory",
]


class ParallelExecutor:
    """An Executor for one Program `with_data_parallel`, on the environment's CPU_NUM places."""

    @builder
    def __init__(
        self,
        use_cuda: bool,
        loss_name: str | None = None,
        main_program: Program | None = None,
        share_vars_from: ParallelExecutor | None = None,
        exec_strategy: ExecutionStrategy | None = None,
        build_strategy: BuildStrategy | None = None,
        num_trainers: int = 1,
        trainer_id: int = 0,
        scope: Scope | None = None,
    ) -> None:
        if use_cuda:
            CUDAPlace(0)
        if num_trainers != 1:
            raise NotImplementedError("num_trainers is not supported; use fleet under mpiexec")
        shared = share_vars_from._scope if share_vars_from else None
        self._scope: Scope = shared or scope or global_scope()
        compiled = CompiledProgram(main_program or default_main_program())
        self._compiled = compiled.with_data_parallel(loss_name, build_strategy, exec_strategy)
        self.device_count = default_count()

    def run(
        self, fetch_list: Any, feed: Any = None, feed_dict: Any = None, return_numpy: bool = True
    ) -> list[Any]:
        """Run on one feed to share out, or on a list with one for each place."""
        how: dict[str, Any] = {"scope": self._scope, "return_numpy": return_numpy}
        return Executor().run(self._compiled, feed or feed_dict, fetch_list, **how)

    def drop_local_exe_scopes(self) -> None:
        """Do nothing: a run leaves no temporaries behind."""


def memory_optimize(input_program: Program, *options: object, **named: object) -> None:
    """Only warn, as Paddle 1.8 does: memory is always planned."""
    warn_user("this call has no effect, because memory is always planned; leave it out")


release_memory = memory_optimize
