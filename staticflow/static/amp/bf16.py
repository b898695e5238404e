"""Paddle's separate names for bfloat16, which needs no loss scaling."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from staticflow._engine.graph import FLOAT32, Array, bfloat16
from staticflow._engine.program import Program, Scope, builder, name_scope
from staticflow.optimizer import Optimizer
from staticflow.static.amp.casting import as_program, cast_model, cast_parameters_to_fp16
from staticflow.static.amp.decorator import OptimizerWithMixedPrecision
from staticflow.static.amp.lists import AutoMixedPrecisionLists, Names, Policy, guard_name
from staticflow.static.amp.rewriting import rewrite

__all__ = [
    "AutoMixedPrecisionListsBF16",
    "bf16_guard",
    "cast_model_to_bf16",
    "cast_parameters_to_bf16",
    "convert_float_to_uint16",
    "decorate_bf16",
    "rewrite_program_bf16",
]


class AutoMixedPrecisionListsBF16(AutoMixedPrecisionLists):
    """`CustomOpLists` under the names `bf16_list`, `fp32_list` and `fp32_varnames`."""

    @builder
    def __init__(
        self,
        custom_bf16_list: Names = None,
        custom_fp32_list: Names = None,
        custom_fp32_varnames: Names = None,
    ) -> None:
        super().__init__(custom_bf16_list, custom_fp32_list, custom_fp32_varnames, "bfloat16")

    @property
    def bf16_list(self) -> set[str]:
        return self.white_list

    @property
    def fp32_list(self) -> set[str]:
        return self.black_list

    @property
    def fp32_varnames(self) -> set[str]:
        return self.black_varnames


Lists = AutoMixedPrecisionLists | None


def _policy(lists: Lists, is_pure: bool, is_guarded: bool) -> Policy:
    guards = [guard_name(bfloat16())] if is_guarded else []
    level = "O2" if is_pure else "O1"
    return Policy(bfloat16(), lists or AutoMixedPrecisionListsBF16(), level, guards)


@contextmanager
def bf16_guard() -> Iterator[None]:
    """Mark the ops made inside as those that a cast with `use_bf16_guard` may touch."""
    with name_scope(guard_name(bfloat16())):
        yield


@builder
def cast_model_to_bf16(
    program: Program,
    startup_prog: Program | None = None,
    amp_lists: Lists = None,
    use_bf16_guard: bool = True,
) -> set[str]:
    """Like `cast_model_to_fp16`. A `startup_prog` is made to round the parameters itself."""
    policy = _policy(amp_lists, True, use_bf16_guard)
    startups = [] if startup_prog is None else [as_program(startup_prog)]
    narrowed = cast_model(program, policy)
    for startup in startups:
        rewrite(startup, replace(policy, level="O0"), narrowed)
    return narrowed


@builder
def rewrite_program_bf16(main_prog: Program, amp_lists: Lists = None) -> None:
    """Run all ops but those of `fp32_list` in bfloat16. The parameters stay in float32."""
    cast_model(main_prog, _policy(amp_lists, False, False))


@builder
def cast_parameters_to_bf16(
    place: object, program: Program, scope: Scope | None = None, to_bf16_var_names: Names = None
) -> None:
    """Round the named parameters in the scope, after the startup program has run."""
    cast_parameters_to_fp16(place, program, scope, to_bf16_var_names, bfloat16())


@builder
def decorate_bf16(
    optimizer: Optimizer,
    amp_lists: Lists = None,
    use_pure_bf16: bool = False,
    use_bf16_guard: bool | None = None,
) -> OptimizerWithMixedPrecision:
    """Like `decorate`. With `use_pure_bf16` the parameters get 16 bits, and the guard is on."""
    is_guarded = use_pure_bf16 if use_bf16_guard is None else use_bf16_guard
    return _Bf16Optimizer(optimizer, _policy(amp_lists, use_pure_bf16, is_guarded))


class _Bf16Optimizer(OptimizerWithMixedPrecision):
    def amp_init(  # type: ignore[override]
        self,
        place: object,
        scope: Scope | None = None,
        test_program: Program | None = None,
        use_bf16_test: bool = False,
    ) -> None:
        super().amp_init(place, scope, test_program, use_bf16_test)


def convert_float_to_uint16(in_list: ArrayLike) -> Array:
    """Return the upper 16 bits of each float32, which a bfloat16 input takes as its own."""
    return (np.asarray(in_list, FLOAT32).view(np.uint32) >> 16).astype(np.uint16)
