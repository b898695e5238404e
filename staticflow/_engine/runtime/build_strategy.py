"""Paddle's wrapper that asks for graph passes. Every Program is fused and planned here anyway."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from staticflow._engine.program import Program
from staticflow._engine.program.transaction import warn_user
from staticflow._engine.runtime.data_parallel import DataParallel
from staticflow._engine.runtime.places import as_place, default_count
from staticflow._engine.strategy.numerics import Rewrites

_Reduce = enum.IntEnum("_Reduce", ["AllReduce", "Reduce"], start=0)
_Scale = enum.IntEnum("_Scale", ["CoeffNumDevice", "One", "Customized"], start=0)


@dataclass(slots=True, eq=False)
class BuildStrategy:
    """Switches for passes. Paddle's fusions change nothing; the rewrites are as in IpuStrategy."""

    ReduceStrategy: ClassVar = _Reduce
    GradientScaleStrategy: ClassVar = _Scale

    build_cinn_pass: bool = False
    cache_runtime_context: bool = False
    debug_graphviz_path: str = ""
    enable_addto: bool = False
    enable_auto_fusion: bool = False
    enable_inplace: bool = True
    enable_sequential_execution: bool = False
    fix_op_run_order: bool = False
    fuse_adamw: bool = False
    fuse_all_optimizer_ops: bool = False
    fuse_all_reduce_ops: bool = False
    fuse_bn_act_ops: bool = False
    fuse_bn_add_act_ops: bool = False
    fuse_broadcast_ops: bool = False
    fuse_elewise_add_act_ops: bool = False
    fuse_gemm_epilogue: bool = False
    fuse_relu_depthwise_conv: bool = False
    fused_attention: bool = False
    fused_feedforward: bool = False
    memory_optimize: bool | None = None
    remove_unnecessary_lock: bool = True
    sequential_run: bool = False
    sync_batch_norm: bool = False
    enable_batch_norm_folding: bool = True
    enable_fused_attention: bool = True
    enable_winograd: bool = True
    reduce_strategy: int = _Reduce.AllReduce
    gradient_scale_strategy: int = _Scale.CoeffNumDevice
    """With `One`, the gradients of several places are added and not averaged."""
    num_trainers: int = 1
    trainer_id: int = 0


@dataclass(slots=True, eq=False)
class ExecutionStrategy:
    """Settings of Paddle's scheduler of ops. None of them changes a run here."""

    allow_op_delay: bool = False
    num_iteration_per_drop_scope: int = 100
    num_threads: int = 0
    use_thread_barrier: bool = False
    use_cuda: bool = False
    use_experimental_executor: bool = False


class CompiledProgram:
    """Stands for a Program in `Executor.run`, under the switches of a BuildStrategy."""

    def __init__(
        self, program_or_graph: Program, build_strategy: BuildStrategy | None = None
    ) -> None:
        if not isinstance(program_or_graph, Program):
            raise TypeError(
                f"CompiledProgram takes a Program, not {type(program_or_graph).__name__}"
            )
        if not isinstance(build_strategy, BuildStrategy | None):
            raise TypeError(f"expected a BuildStrategy, not {type(build_strategy).__name__}")
        self._program, self._switches = program_or_graph, build_strategy or BuildStrategy()
        self._parallel: DataParallel | None = None
        _warn_of_drawing(self._switches)

    def with_data_parallel(
        self,
        loss_name: str | None = None,
        build_strategy: BuildStrategy | None = None,
        exec_strategy: ExecutionStrategy | None = None,
        share_vars_from: CompiledProgram | None = None,
        places: Sequence[object] | object = None,
    ) -> CompiledProgram:
        """Share each batch out among replicas: one for each place, or the environment's CPU_NUM.

        All keep their state in the Scope of the run, so `share_vars_from` always holds.
        """
        switches = self._switches = build_strategy or self._switches
        _warn_of_drawing(switches)
        if loss_name is not None:
            self._program.global_block().var(loss_name)
        if switches.num_trainers != 1 or switches.gradient_scale_strategy == _Scale.Customized:
            raise NotImplementedError(
                "num_trainers and GradientScaleStrategy.Customized are not supported; "
                "leave them at their defaults"
            )
        given = places if isinstance(places, list | tuple) else [places]
        count = default_count() if places is None else len(list(map(as_place, given)))
        has_norm = any(op.type == "batch_norm" for op in self._program.global_block().ops)
        if switches.sync_batch_norm and has_norm and loss_name is not None and count > 1:
            raise NotImplementedError(
                "sync_batch_norm is not supported on several places; use one, which has all cores"
            )
        reduction = int(switches.gradient_scale_strategy != _Scale.One)
        options = {"accumulation_and_replication_reduction_type": reduction}
        options |= rewrites_of(self)._asdict()
        self._parallel = DataParallel(self._program, count, options) if count > 1 else None
        return self


def _warn_of_drawing(switches: BuildStrategy) -> None:
    if switches.debug_graphviz_path:
        warn_user("debug_graphviz_path writes no file; set STATICFLOW_DUMP_DIR to see each pass")


def program_of(compiled: CompiledProgram) -> Program:
    return compiled._program


def parallel_of(compiled: CompiledProgram) -> DataParallel | None:
    return compiled._parallel


def rewrites_of(compiled: CompiledProgram) -> Rewrites:
    return Rewrites(*[bool(getattr(compiled._switches, name)) for name in Rewrites._fields])
