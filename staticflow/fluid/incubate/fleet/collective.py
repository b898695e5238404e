"""Paddle 1's collective fleet, as other names for `paddle.distributed.fleet`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from staticflow._engine.program import (
    Operator,
    Program,
    Variable,
    builder,
    default_startup_program,
)
from staticflow._engine.program.backward import Named
from staticflow.distributed import fleet as current
from staticflow.distributed.fleet.base.distributed_strategy import settings_of
from staticflow.distributed.fleet.optimizer import DistributedOptimizer
from staticflow.fluid import io
from staticflow.nn.clip import ParamsGrads
from staticflow.static import BuildStrategy, ExecutionStrategy
from staticflow.utils.namespaces import refused

__all__ = ["Collective", "CollectiveOptimizer", "DistributedStrategy", "fleet"]


@dataclass(slots=True, eq=False)
class DistributedStrategy(BuildStrategy):
    """A BuildStrategy with switches for recomputation and mixed precision, and hints for NCCL."""

    forward_recompute: bool = False
    recompute_checkpoints: list[Variable | str] = field(default_factory=list)
    use_amp: bool = False
    amp_loss_scaling: float = 2.0**15
    mode: str = "nccl2"
    collective_mode: str | None = None
    use_local_sgd: bool = False
    use_dist_fc: bool = False
    dist_fc_config: None = None
    exec_strategy: ExecutionStrategy = field(default_factory=ExecutionStrategy)
    nccl_comm_num: int = 1
    use_hierarchical_allreduce: bool = False
    hierarchical_allreduce_inter_nranks: int = 0
    enable_backward_optimizer_op_deps: bool = True


def _translated(old: DistributedStrategy) -> current.DistributedStrategy:
    if not isinstance(old, DistributedStrategy):
        raise TypeError(f"expected fluid's DistributedStrategy, not {type(old).__name__}")
    if old.mode not in ("nccl2", "collective"):
        raise ValueError(f"mode must be 'nccl2' or 'collective', not {old.mode!r}")
    if old.use_local_sgd or old.use_dist_fc or old.collective_mode not in (None, "grad_allreduce"):
        raise NotImplementedError(
            "local SGD and use_dist_fc are not supported: each rank holds the whole model, and "
            "they exchange whole gradients for each update"
        )
    scalings: dict[int, str] = {
        old.GradientScaleStrategy.CoeffNumDevice: "avg",
        old.GradientScaleStrategy.One: "sum",
    }
    if old.gradient_scale_strategy not in scalings:
        raise NotImplementedError("GradientScaleStrategy.Customized is not supported")
    new = current.DistributedStrategy()
    new.build_strategy = old
    new.gradient_scale_configs = {"scale_strategy": scalings[old.gradient_scale_strategy]}
    new.recompute, new.amp = old.forward_recompute, old.use_amp
    new.recompute_configs = {"checkpoints": old.recompute_checkpoints}
    new.amp_configs = {"init_loss_scaling": old.amp_loss_scaling}
    return new


class CollectiveOptimizer(DistributedOptimizer):
    """Its `minimize` also sets the Programs of `fleet`."""

    @builder
    def __init__(self, optimizer: Any, strategy: DistributedStrategy | None = None) -> None:
        super().__init__(optimizer, settings_of(_translated(strategy or DistributedStrategy())))

    @builder
    def minimize(
        self,
        loss: Variable,
        startup_program: Program | None = None,
        parameter_list: Named | None = None,
        no_grad_set: Named | None = None,
    ) -> tuple[list[Operator], ParamsGrads]:
        result = super().minimize(loss, startup_program, parameter_list, no_grad_set)
        fleet.main_program = fleet._origin_program = loss.block.program
        fleet.startup_program = startup_program or default_startup_program()
        return result


class Collective(current.base.role_maker.RoleMakerBase):
    """The class of `fleet`."""

    main_program: Program | None = None
    startup_program: Program | None = None
    _origin_program: Program | None = None

    distributed_optimizer = CollectiveOptimizer
    split_files = staticmethod(current.util.get_file_shard)
    barrier_worker = staticmethod(current.barrier_worker)
    init_worker = stop_worker = staticmethod(current.init_worker)
    init_server, run_server = staticmethod(current.init_server), staticmethod(current.run_server)
    save_check_point, load_check_point = (
        staticmethod(refused(f"fleet.{x}_check_point", f"use paddle.distributed.{x}_checkpoint"))
        for x in ("save", "load")
    )

    @builder
    def init(self, role_maker: current.base.role_maker.RoleMakerBase | None = None) -> None:
        """Check this process's role."""
        current.init(role_maker, is_collective=True)

    @builder
    def save_persistables(
        self,
        executor: Any,
        dirname: str,
        main_program: Program | None = None,
        filename: str | None = None,
    ) -> None:
        """Do `fluid.io.save_persistables`, by default for the Program that was minimized."""
        io.save_persistables(executor, dirname, main_program or self.main_program, filename)

    @builder
    def save_inference_model(
        self,
        executor: Any,
        dirname: str,
        feeded_var_names: Sequence[str],
        target_vars: Sequence[Variable],
        main_program: Program | None = None,
        export_for_deployment: bool = True,
    ) -> None:
        """Do `fluid.io.save_inference_model`, by default for the Program that was minimized."""
        given = dirname, feeded_var_names, target_vars, executor, main_program or self.main_program
        io.save_inference_model(*given, export_for_deployment=export_for_deployment)


fleet = Collective()
