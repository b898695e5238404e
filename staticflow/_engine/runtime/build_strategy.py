"""Paddle's wrapper that asks for graph passes. Every Program is fused and planned here anyway."""

from __future__ import annotations

from dataclasses import dataclass

from staticflow._engine.program import Program
from staticflow._engine.strategy.numerics import Rewrites


@dataclass(slots=True, eq=False)
class BuildStrategy:
    """Switches for passes. Paddle's own change no run here; the last are as in IpuStrategy."""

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


@dataclass(slots=True, eq=False)
class ExecutionStrategy:
    """Settings of Paddle's scheduler of ops. None of them changes a run here."""

    allow_op_delay: bool = False
    num_iteration_per_drop_scope: int = 100
    num_threads: int = 0
    use_thread_barrier: bool = False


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


def program_of(compiled: CompiledProgram) -> Program:
    return compiled._program


def rewrites_of(compiled: CompiledProgram) -> Rewrites:
    return Rewrites(*[bool(getattr(compiled._switches, name)) for name in Rewrites._fields])
