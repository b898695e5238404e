"""What `distributed_optimizer` returns: it turns a DistributedStrategy into ops and options."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from staticflow._engine.eager.tensor import Tensor
from staticflow._engine.program import (
    BACKWARD_OP,
    Operator,
    Program,
    Variable,
    builder,
    program_guard,
)
from staticflow._engine.program.backward import Named, block_of
from staticflow._engine.program.feeding import is_sequence_op
from staticflow._engine.program.mode import MODE
from staticflow._engine.program.operator import desc_of
from staticflow._engine.program.program import set_own_options
from staticflow._engine.strategy.ipu_strategy import IpuStrategy
from staticflow._engine.strategy.numerics import Rewrites
from staticflow._launcher import get_world_size
from staticflow.distributed.fleet.merging import apply_merged
from staticflow.distributed.parallel import has_averaged_model
from staticflow.nn.clip import ParamsGrads
from staticflow.optimizer import Adam, Lamb, Optimizer
from staticflow.static import amp
from staticflow.tensor.arguments import as_choice, as_int

_SCHEDULES = {"1F1B": "1f1b", "F-then-B": "gpipe", "FThenB": "gpipe"}
_REDUCTIONS = {"sum": 0, "avg": 1}
_SWITCHES = "amp", "gradient_merge", "pipeline", "recompute"


class DistributedOptimizer:
    """Minimizes under a DistributedStrategy. Any other attribute is that of the optimizer."""

    ipu_strategy: IpuStrategy
    """After `minimize`, the strategy under which the Executor runs the Program."""

    def __init__(self, optimizer: Any, settings: Mapping[str, Any]) -> None:
        if not hasattr(optimizer, "apply_gradients"):
            raise TypeError(f"expected an Optimizer, not {type(optimizer).__name__}")
        if settings["lamb"]:
            optimizer = _as_lamb(optimizer, **settings["lamb_configs"])
        if settings["amp"]:
            optimizer = _decorated(optimizer, **settings["amp_configs"])
        vars(self).update(_optimizer=optimizer, _settings=settings)

    def __getattr__(self, name: str) -> Any:
        found = getattr(object.__getattribute__(self, "_optimizer"), name)
        if name in ("step", "backward", "apply_gradients", "apply_optimize"):
            self._refuse_to_bypass(name)
        return found

    def _refuse_to_bypass(self, way: str) -> None:
        settings, is_alone = self._settings, get_world_size() == 1
        is_summed = settings["gradient_scale_configs"]["scale_strategy"] != "avg"
        needs_program = MODE.is_static or is_summed or settings["sync_batch_norm"]
        if any(settings[x] for x in _SWITCHES) or (needs_program and not is_alone):
            raise NotImplementedError(
                f"{way} would pass over the strategy or the other ranks; minimize in static mode"
            )
        if not (is_alone or has_averaged_model()):
            raise ValueError(
                f"{way} would train this rank apart from the others; wrap the model with "
                "fleet.distributed_model"
            )

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._optimizer, name, value)

    @builder
    def minimize(
        self,
        loss: Variable,
        startup_program: Program | None = None,
        parameter_list: Named | None = None,
        no_grad_set: Named | None = None,
    ) -> tuple[list[Operator], ParamsGrads]:
        """Make the loss's Program train, under the strategy wherever it is run."""
        if isinstance(loss, Tensor) and MODE.journal is None:
            self._refuse_to_bypass("dynamic mode")
            updates, pairs = self._optimizer.minimize(loss, None, parameter_list, no_grad_set)
            return updates, pairs
        optimizer, settings, program = self._optimizer, self._settings, block_of(loss).program
        options, strategy = _ipu_options(settings, program), IpuStrategy()
        strategy.set_options(options)
        with program_guard(program, startup_program):
            pairs = optimizer.backward(loss, startup_program, parameter_list, no_grad_set)
            if settings["recompute"]:
                _keep_only(program, settings["recompute_configs"]["checkpoints"])
            runs, averages = map(settings["gradient_merge_configs"].get, ["k_steps", "avg"])
            if settings["gradient_merge"] and runs != 1:
                updates = apply_merged(optimizer.apply_gradients, pairs, runs, averages)
            else:
                updates = optimizer.apply_gradients(pairs)
        set_own_options(program, options)
        vars(self)["ipu_strategy"] = strategy
        return updates, pairs


def _as_lamb(adam: Any, lamb_weight_decay: float, exclude_from_weight_decay: list[str]) -> Lamb:
    if not isinstance(adam, Adam):
        raise TypeError(f"lamb takes the place of Adam, and not of {type(adam).__name__}")
    values = adam.get_hyperparameters()
    lamb = Lamb(
        values["learning_rate"],
        lamb_weight_decay,
        *(values[name] for name in ("beta1", "beta2", "epsilon")),
    )
    lamb._parameter_list, lamb._grad_clip = adam._parameter_list, adam._grad_clip
    lamb.regularization, endings = adam.regularization, tuple(exclude_from_weight_decay)
    lamb._exclude_from_weight_decay_fn = lambda parameter: parameter.name.endswith(endings)
    return lamb


def _decorated(
    optimizer: Optimizer, use_pure_bf16: bool, use_optimizer_fp16: bool, **settings: Any
) -> Any:
    names = [settings.pop(f"custom_{x}") for x in ("white_list", "black_list", "black_varnames")]
    settings["use_fp16_guard"] &= settings["use_pure_fp16"]
    settings["use_pure_fp16"] |= use_pure_bf16
    return amp.decorate(optimizer, amp.CustomOpLists(*names), use_bf16=use_pure_bf16, **settings)


def _keep_only(program: Program, checkpoints: list[Variable | str]) -> None:
    block = program.global_block()
    names = [block.var(x if isinstance(x, str) else x.name).name for x in checkpoints]
    if not names:
        raise ValueError("recompute needs the 'checkpoints' of recompute_configs")
    for op in [op for op in block.ops if op.type == BACKWARD_OP][-1:]:
        op._set_attr("checkpoints", names)


def _ipu_options(settings: Mapping[str, Any], program: Program) -> dict[str, Any]:
    """Return the options of an IpuStrategy, or none if a plain run will do."""
    build = settings["build_strategy"]
    options = {name: False for name in Rewrites._fields if not getattr(build, name)}
    if settings["pipeline"]:
        options |= _pipeline_options(settings["pipeline_configs"], program)
    scaling = settings["gradient_scale_configs"]["scale_strategy"]
    reduction = _REDUCTIONS[as_choice("scale_strategy", scaling, _REDUCTIONS)]
    if settings["hybrid_configs"]["dp_degree"] not in (-1, ranks := get_world_size()):
        raise ValueError(f"dp_degree must be the number of ranks, which is {ranks}")
    if ranks > 1:
        if settings["sync_batch_norm"] or build.sync_batch_norm:
            raise NotImplementedError("sync_batch_norm is not supported on several ranks")
        options["enable_distributed_replicated_graphs"] = True
    return options and options | {"accumulation_and_replication_reduction_type": reduction}


def _pipeline_options(configs: Mapping[str, Any], program: Program) -> dict[str, Any]:
    labels = [desc_of(op).attrs.get("ipu_index", 0) for x in program.blocks for op in x.ops]
    stages = max(labels, default=0) + 1
    if any(map(is_sequence_op, program.global_block().ops)):
        raise NotImplementedError("fleet cannot pipeline LoD sequences; use IpuCompiledProgram")
    steps = as_int("accumulate_steps", configs["accumulate_steps"], at_least=1)
    schedule = as_choice("schedule_mode", configs["schedule_mode"], _SCHEDULES)
    return {
        "num_ipus": stages,
        "enable_manual_shard": stages > 1,
        "enable_pipelining": stages > 1 and steps >= stages,
        "pipeline_schedule": _SCHEDULES[schedule],
        "micro_batch_size": configs["micro_batch_size"],
        "enable_gradient_accumulation": steps > 1,
        "accumulation_factor": steps,
    }
