"""fleet's strategy. Each field works, is a hint that changes no result, or is refused when set."""

from __future__ import annotations

import copy
import difflib
from collections.abc import Iterable, Mapping
from typing import Any

from staticflow._engine.program import builder
from staticflow._engine.runtime.build_strategy import BuildStrategy, ExecutionStrategy
from staticflow.distributed.fleet.base.role_maker import NO_SERVERS

__all__ = ["DistributedStrategy"]

WORKING: dict[str, Any] = {
    "amp": False,
    "amp_configs": {
        "init_loss_scaling": 32768.0,
        "incr_every_n_steps": 1000,
        "decr_every_n_nan_or_inf": 2,
        "incr_ratio": 2.0,
        "decr_ratio": 0.8,
        "use_dynamic_loss_scaling": True,
        "use_pure_fp16": False,
        "use_fp16_guard": True,
        "use_pure_bf16": False,
        "custom_white_list": [],
        "custom_black_list": [],
        "custom_black_varnames": [],
    },
    "gradient_merge": False,
    "gradient_merge_configs": {"k_steps": 1, "avg": True},
    "gradient_scale_configs": {"scale_strategy": "avg"},
    "lamb": False,
    "lamb_configs": {"lamb_weight_decay": 0.01, "exclude_from_weight_decay": []},
    "pipeline": False,
    "pipeline_configs": {"micro_batch_size": 1, "accumulate_steps": 1, "schedule_mode": "1F1B"},
    "recompute": False,
    "recompute_configs": {"checkpoints": []},
    "sync_batch_norm": False,
    "hybrid_configs": {"dp_degree": -1},
    "build_strategy": BuildStrategy(),
}

HINTS: dict[str, Any] = {
    "execution_strategy": ExecutionStrategy(),
    "a_sync": True,  # Paddle reads it only with parameter servers.
    "conv_workspace_size_limit": 512,
    "cudnn_batchnorm_spatial_persistent": False,
    "cudnn_exhaustive_search": False,
    "find_unused_parameters": False,
    "fuse_all_reduce_ops": True,
    "fuse_grad_merge": False,
    "fuse_grad_size_in_MB": 32,
    "fuse_grad_size_in_num": 8,
    "hierarchical_allreduce_inter_nranks": 1,
    "last_comm_group_size_MB": 1.0,
    "nccl_comm_num": 1,
    "sync_nccl_allreduce": True,
    "use_hierarchical_allreduce": False,
    "without_graph_optimization": True,
    "pipeline_configs": {"p2p_cache_shape": True, "enable_partial_send_recv": True},
    "recompute_configs": {"enable_offload": False, "checkpoint_shape": []},
    "sharding": False,  # Ranks always share the optimizer's state out.
    "sharding_configs": {
        "sharding_segment_strategy": "segment_broadcast_MB",
        "segment_broadcast_MB": 32.0,
        "segment_anchors": [],
        "sharding_degree": 8,
        "dp_degree": 1,
        "hybrid_dp": False,
        "stage": 1,
        "optimize_offload": False,
        "optimize_cast": False,
    },
}

_ONE_MODEL = "a rank holds the whole model; for stages, use pipeline and device_guard"
REFUSED: dict[str, dict[str, Any]] = {
    NO_SERVERS: {
        **dict.fromkeys(["adam_d2sum", "is_fl_ps_mode", "is_with_coordinator"], False),
        **{f"{x}_configs": {} for x in ("a_sync", "trainer_desc", "sparse_table", "fleet_desc")},
        "fs_client_param": {},
    },
    "ranks exchange whole gradients for each update": {
        **dict.fromkeys(["dgc", "localsgd", "adaptive_localsgd", "fp16_allreduce"], False),
        **{f"{x}_configs": {} for x in ("dgc", "localsgd", "adaptive_localsgd")},
        **dict.fromkeys(["elastic", "heter_ccl_mode"], False),
        "gradient_scale_configs": {"scale_gradient": False},
    },
    _ONE_MODEL: {
        **dict.fromkeys(["auto", "semi_auto", "auto_search", "tensor_parallel"], False),
        "split_data": True,
        "tensor_parallel_configs": {"tensor_parallel_degree": 1, "tensor_init_seed": -1},
        "hybrid_configs": {f"{x}_degree": 1 for x in ("mp", "pp", "sharding", "sep")},
        "sharding_configs": {"mp_degree": 1, "pp_degree": 1},
    },
    "use gradient_merge": {"sharding_configs": {"gradient_merge_acc_step": 1}},
    "train without it": {
        **dict.fromkeys(["asp", "qat", "lars"], False),
        **{f"{x}_configs": {} for x in ("qat", "lars")},
        "amp_configs": {"use_optimizer_fp16": False},
    },
}
"""By what to do instead, the fields and keys that must keep these values."""


def _defaults() -> dict[str, Any]:
    values: dict[str, Any] = {}
    for table in WORKING, HINTS, *REFUSED.values():
        for name, default in copy.deepcopy(table).items():
            values[name] = values[name] | default if name in values else default
    return values


class DistributedStrategy:
    """Paddle's switches, with a dict of settings for each. Assigning a dict merges it in."""

    def __init__(self) -> None:
        vars(self).update(_defaults())

    @builder
    def __setattr__(self, name: str, value: Any) -> None:
        vars(self)[name] = checked(name, value, vars(self))

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(_unknown("DistributedStrategy", name, vars(self)))

    def __repr__(self) -> str:
        defaults = _defaults()
        changed = {x: y for x, y in vars(self).items() if repr(y) != repr(defaults[x])}
        return f"DistributedStrategy({changed or ''})"


def settings_of(strategy: DistributedStrategy) -> dict[str, Any]:
    """Return a copy of the fields. They are checked again, since a dict may have been edited."""
    if not isinstance(strategy, DistributedStrategy):
        raise TypeError(f"expected a DistributedStrategy, not {type(strategy).__name__}")
    defaults = _defaults()
    return {name: checked(name, value, defaults) for name, value in vars(strategy).items()}


def checked(name: str, value: Any, fields: Mapping[str, Any]) -> Any:
    if name not in fields:
        raise ValueError(_unknown("DistributedStrategy", name, fields))
    for remedy, table in REFUSED.items():
        if name in table and (setting := _departure(name, value, table[name])):
            raise NotImplementedError(f"{setting} is not supported: {remedy}")
    if not isinstance(old := fields[name], dict):
        return _like(old, name, value)
    for key in (given := _like(old, name, value)).keys() - old.keys():
        raise ValueError(_unknown(name, key, old))
    return old | {key: _like(old[key], f"{name}[{key!r}]", x) for key, x in given.items()}


def _departure(name: str, value: Any, required: Any) -> str | None:
    if required and isinstance(required, dict) and isinstance(value, dict):
        wrong = [key for key in required if value.get(key, required[key]) != required[key]]
        return f"{name}[{wrong[0]!r}]={value[wrong[0]]!r}" if wrong else None
    return f"{name}={value!r}" if value != required else None


def _like(default: Any, name: str, value: Any) -> Any:
    kinds: dict[type, Any] = {float: int | float, list: list | tuple | set}
    if not isinstance(value, kinds.get(type(default), type(default))):
        raise TypeError(f"{name} must be a {type(default).__name__}, not {value!r}")
    return list(value) if isinstance(default, list) else value


def _unknown(owner: str, name: str, known: Iterable[str]) -> str:
    nearest = difflib.get_close_matches(str(name), list(known), n=1)
    return f"{owner} has no {name!r}" + (f" (is {nearest[0]!r} meant?)" if nearest else "")
