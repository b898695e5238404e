"""Every IpuStrategy option and pattern, as data."""

from __future__ import annotations

import enum
from typing import Any, NamedTuple

from staticflow._engine.strategy.limits import MAX_IPUS, MAX_MICRO_BATCHES, MAX_ROWS, MAX_SLICES
from staticflow._engine.strategy.option_types import (
    LARGEST_INT,
    Count,
    Flag,
    Function,
    OptionType,
    OuterFragment,
    Real,
    Record,
    Text,
    TextList,
    TextMap,
    Whole,
    Word,
)

UNSET_SEED = LARGEST_INT

# Keys of the location options.
SHARDS = "use_replicated_tensor_sharding"
MIN_SHARDED = "min_elements_for_replicated_tensor_sharding"
GROUP_SIZES = "sharding_domain_with_consecutive", "sharding_domain_with_orthogonal"


class Schedule(enum.Enum):
    ONE_F_ONE_B = "1f1b"
    GPIPE = "gpipe"
    INTERLEAVED = "interleaved"
    ZERO_BUBBLE = "zero_bubble"


_SCHEDULES = Word(
    tuple(schedule.value for schedule in Schedule),
    {
        "one_f_one_b": "1f1b",
        "F-then-B": "gpipe",  # Paddle's fleet has this name, and the next.
        "VPP": "interleaved",
        "interleaved 1F1B": "interleaved",
        "ZB": "zero_bubble",
    },
)
_STATE_TYPES = Word(("FLOAT", "FLOAT16"), {"float32": "FLOAT", "half": "FLOAT16"})
PARTIALS = Word(("", "half", "float"), {"float16": "half", "float32": "float"})


class Option(NamedTuple):
    kind: OptionType
    default: Any


def _scalar(default: bool | float | str) -> Option:
    kinds: dict[type, OptionType] = {bool: Flag(), int: Whole(), float: Real(), str: Text()}
    return Option(kinds[type(default)], default)


def _enum(default: int, largest: int) -> Option:
    return Option(Whole(largest), default)


def _record(**fields: Option) -> Option:
    kinds = {key: field.kind for key, field in fields.items()}
    return Option(Record(kinds), {key: field.default for key, field in fields.items()})


def _location(*, on_chip: int, sharded: int) -> Option:
    return _record(
        use_replicated_tensor_sharding=_enum(sharded, largest=1),
        min_elements_for_replicated_tensor_sharding=_scalar(8192),
        sharding_domain_with_all=_scalar(0),
        sharding_domain_with_consecutive=_scalar(0),
        sharding_domain_with_orthogonal=_scalar(0),
        on_chip=_enum(on_chip, largest=1),
        min_elements_for_off_chip=_scalar(2),
        use_io_tiles_to_load=_enum(0, largest=1),
        use_io_tiles_to_store=_enum(0, largest=1),
    )


# Options that decide what a compiled program computes.
SEMANTIC: dict[str, Option] = {
    "is_training": _scalar(True),
    "num_ipus": Option(Count(MAX_IPUS), 1),
    "micro_batch_size": Option(Count(MAX_ROWS), 1),
    "batches_per_step": Option(Count(MAX_MICRO_BATCHES), 1),
    "enable_gradient_accumulation": _scalar(False),
    "accumulation_factor": Option(Count(MAX_MICRO_BATCHES), 1),
    "enable_replicated_graphs": _scalar(False),
    "replicated_graph_count": Option(Count(MAX_IPUS), 1),
    "virtual_graph_mode": _enum(0, largest=3),
    "enable_manual_shard": _scalar(False),
    "enable_pipelining": _scalar(False),
    "need_avg_shard": _scalar(False),
    "accumulation_and_replication_reduction_type": _enum(1, largest=2),
    "mean_accumulation_and_replication_reduction_strategy": _enum(1, largest=1),
    "enable_distribution": _scalar(False),
    "enable_distributed_replicated_graphs": _scalar(False),
    "global_replication_factor": Option(Count(MAX_IPUS), 1),
    "global_replica_offset": _scalar(0),
    "pipeline_schedule": Option(_SCHEDULES, Schedule.ONE_F_ONE_B.value),
    "auto_recomputation": _enum(0, largest=4),
    "device_memory_limit": _scalar(0),
    "random_seed": _scalar(UNSET_SEED),
    "runtime_options.enable_eval": _scalar(False),
    "automatic_loss_scaling_settings.enabled": _scalar(False),
    "automatic_loss_scaling_settings.bin_edge_location": _scalar(0.125),
    "automatic_loss_scaling_settings.threshold_upper_count_proportion": _scalar(1e-7),
    "automatic_loss_scaling_settings.update_period": _scalar(1),
    "automatic_loss_scaling_settings.to_track_tensors": Option(TextList(), []),
    "automatic_loss_scaling_settings.gradient_tensor_tracking_method": _enum(0, largest=2),
    "loss_scaling": _scalar(1.0),
    "enable_fp16": _scalar(False),
    "enable_stochastic_rounding": _scalar(False),
    "partials_type_matmuls": Option(PARTIALS, ""),
    "enable_half_partial": _scalar(False),
    "accl1_type": Option(_STATE_TYPES, "FLOAT"),
    "accl2_type": Option(_STATE_TYPES, "FLOAT"),
    "accl3_type": Option(_STATE_TYPES, "FLOAT"),
    "use_no_bias_optimizer": _scalar(False),
    "scaled_optimizer_state": _scalar(False),
    "max_weight_norm": _scalar(65504.0),
    "weight_decay_mode": Option(Word(("", "decay", "l2_regularization")), ""),
    "lr": _scalar(0.0),
    "is_dynamic": _scalar(False),
    "enable_serialized_matmuls": _scalar(True),
    "enable_batch_norm_folding": _scalar(True),
    "enable_fused_attention": _scalar(True),
    "enable_winograd": _scalar(True),
    "enable_stable_norm": _scalar(False),
    "enable_non_stable_softmax": _scalar(False),
    "group_norm_strided_channel_grouping": _scalar(False),
    "enable_floating_point_checks": _scalar(False),
    "enable_model_runtime_executor": _scalar(False),
    "timeout_ms": _scalar(0.0),
    "synthetic_data_mode": _enum(0, largest=3),
    "batch_serialization_settings.factor": Option(Count(MAX_SLICES), 0),
    "location_optimizer": _location(on_chip=0, sharded=1),
    "location_weight": _location(on_chip=1, sharded=0),
    "location_accumulator": _location(on_chip=1, sharded=0),
    "location_activation": _location(on_chip=1, sharded=0),
    "replicated_collectives_settings": _record(
        prepare_schedule_for_merging_collectives=_scalar(False),
        merge_all_reduce_collectives=_scalar(False),
    ),
    "custom_op": Option(
        Record({"paddle_op": Text(), "popart_op": Text(), "domain": Text(), "version": Whole()}), {}
    ),
    "compilation_progress_logger": Option(Function(), None),
}

# Options that tune a chip or its compiler: validated, stored and read back, with no effect.
HARDWARE_HINTS: dict[str, Option] = {
    "compile_engine": _scalar(True),
    "constant_weights": _scalar(True),
    "delay_var_updates": _scalar(True),
    "enable_fully_connected_pass": _scalar(True),
    "enable_merge_exchange": _scalar(True),
    "enable_outlining": _scalar(True),
    "enable_outlining_copy_cost_pruning": _scalar(True),
    "enable_prefetch_datastreams": _scalar(True),
    "enable_supported_data_type_casting": _scalar(True),
    "rearrange_anchors_on_host": _scalar(True),
    "separate_call_op_pdfs": _scalar(True),
    "strict_op_versions": _scalar(True),
    "batch_serialization_settings.concat_on_virtual_graph_change": _scalar(True),
    "batch_serialization_settings.concat_on_execution_phase_change": _scalar(True),
    "batch_serialization_settings.concat_on_pipeline_stage_change": _scalar(True),
    "alias_zero_copy": _scalar(False),
    "decompose_grad_sum": _scalar(False),
    "disable_grad_accumulation_tensor_streams": _scalar(False),
    "dot_op_names": _scalar(False),
    "enable_engine_caching": _scalar(False),
    "enable_explicit_main_loops": _scalar(False),
    "explicit_recomputation": _scalar(False),
    "export_poplar_computation_graph": _scalar(False),
    "export_poplar_vertex_graph": _scalar(False),
    "group_host_sync": _scalar(False),
    "instrument_with_hardware_cycle_counter": _scalar(False),
    "opx_alias_checking": _scalar(False),
    "opx_modify_checking": _scalar(False),
    "schedule_non_weight_update_gradient_consumers_early": _scalar(False),
    "use_host_copy_ops": _scalar(False),
    "tiles_per_ipu": _scalar(4),
    "num_buffers": _scalar(10),
    "num_io_tiles": _scalar(0),
    "first_dot_op": _scalar(0),
    "final_dot_op": _scalar(10_000),
    "merge_var_update_mem_threshold": _scalar(1_000_000),
    "loose_threshold_at_peak": _scalar(8000),
    "swap_limit_scheduler": _scalar(10**9),
    "default_prefetch_buffering_depth": _scalar(111122),
    "compilation_progress_total": _scalar(100),
    "transitive_closure_optimization_threshold": _scalar(100_000),
    "execution_phase_settings.phases": _scalar(0),
    "execution_phase_settings.stages": _scalar(2),
    "merge_var_update": _enum(0, largest=3),
    "subgraph_copying_strategy": _enum(0, largest=1),
    "autodiff_settings.stitch_strategy": _enum(1, largest=3),
    "batch_serialization_settings.transform_context": _enum(0, largest=1),
    "batch_serialization_settings.method": _enum(0, largest=2),
    "batch_serialization_settings.batch_schedule": _enum(1, largest=3),
    "available_memory_proportion": _scalar(0.0),
    "outline_threshold": _scalar(1.0),
    "outline_sequence_break_cost": _scalar(10000.0),
    "time_limit_scheduler": _scalar(1e9),
    "cache_path": _scalar("session_cache"),
    "kahn_tie_breaker": _scalar("greedy"),
    "log_dir": _scalar(""),
    "onnx_dump_path": _scalar(""),
    "custom_codelet_compile_flags": _scalar(""),
    "serialized_poprithms_shift_graphs_dir": _scalar(""),
    "dot_checks": Option(TextList(("Fwd0", "Fwd1", "Bwd0", "PreAlias", "Final")), []),
    "hardware_instrumentations": Option(TextList(), ["0"]),
    "custom_codelets": Option(TextList(), []),
    "engine_options": Option(TextMap(), {}),
    "report_options": Option(TextMap(), {}),
    "convolution_options": Option(TextMap(), {}),  # Its key "partialsType" is semantic.
    "lstm_options": Option(TextMap(), {}),
    "gcl_options": Option(TextMap(), {}),
    "accumulate_outer_fragment": Option(OuterFragment(), {1: []}),
}

OPTIONS = SEMANTIC | HARDWARE_HINTS

# Patterns name the graph rewrites of a chip's compiler. They are hints too.
PATTERNS_OFF = (
    "LSTMOp", "Slice2SliceSubsample", "SplitGather", "TiedGather", "TiedGatherAccumulate",
)  # fmt: skip
PATTERNS_ON = (
    "ConvFlipWeightsDoubleFlip", "DecomposeBinaryConstScalar", "ExpandCast", "InitAccumulate",
    "InPlace", "LambSerialisedWeight", "NegativeOneScale", "NlllWithSoftmaxGradDirect",
    "OpToIdentity", "PackedDataBlock", "PadSum", "PostNRepl", "PreUniRepl",
    "RemoveUnnecessaryLossGradCast", "SoftmaxGradDirect", "SplitGradOpToConcat", "SplitOp",
    "SumToAdd", "TransposeToIdentityOrReshapePattern", "UpdateInplacePrioritiesForIpu",
    "UpsampleToResize",
)  # fmt: skip
PATTERNS_MANDATORY = (
    "AllReduceToIdentity", "ConvDataGrad", "ConvTranspose", "CoshOp", "LoopScanOut", "MatMulOp",
    "ScanToLoop",
    "RandomNormalLikeOpPattern", "RandomUniformLikeOpPattern", "ZerosLikeOpPattern",
    "AbsGradOp", "Atan2Arg0GradOp", "Atan2Arg1GradOp", "ConvFlipWeightsGradOp", "CosGradOp",
    "DivArg0GradOp", "DivArg1GradOp", "ExpGradOp", "Expm1GradOp", "FmodArg0GradOp", "LogGradOp",
    "Log1pGradOp", "MatMulLhsGradOp", "MatMulRhsGradOp", "MulArgGradOp", "PowArg0GradOp",
    "PowArg1GradOp", "ReciprocalGradOp", "SinGradOp", "SqrtGradOp", "SubtractArg1GradOp",
)  # fmt: skip
PATTERNS = PATTERNS_OFF + PATTERNS_ON + PATTERNS_MANDATORY
