"""Casts a finished Program, and the parameters in its scope."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np
from numpy.typing import DTypeLike

from staticflow._engine.graph import FLOAT16, FLOAT32
from staticflow._engine.program import Program, Scope, Variable, builder, global_scope, name_scope
from staticflow._engine.program.scope import store_of
from staticflow._engine.program.transaction import warn_user
from staticflow._engine.runtime.feeds import ProgramWithDefaults
from staticflow._engine.runtime.ipu_program import IpuProgram
from staticflow.static.amp.lists import (
    AutoMixedPrecisionLists,
    Names,
    Policy,
    as_half,
    as_names,
    guard_name,
)
from staticflow.static.amp.rewriting import narrow_parameters, rewrite


@contextmanager
def fp16_guard() -> Iterator[None]:
    """Mark the ops made inside as those that a cast with `use_fp16_guard` may touch."""
    with name_scope(guard_name(FLOAT16)):
        yield


@builder
def cast_model_to_fp16(
    program: Program,
    amp_lists: AutoMixedPrecisionLists | None = None,
    use_fp16_guard: bool = True,
    dest_type: DTypeLike = "float16",
    level: str = "O2",
    use_promote: bool = False,
) -> set[str]:
    """Make the forward ops of `program` 16-bit, before or after `minimize`.

    Return the names of the variables that changed their dtype, for `cast_parameters_to_fp16`.
    """
    guards = [guard_name(FLOAT16)] if use_fp16_guard else []
    lists = amp_lists or AutoMixedPrecisionLists()
    policy = Policy(as_half(dest_type), lists, level, guards, use_promote)
    return cast_model(program, policy, with_norms=policy.dtype == FLOAT16)


def cast_model(program: Program, policy: Policy, with_norms: bool = False) -> set[str]:
    parameters = narrow_parameters(as_program(program), policy, with_norms)
    narrowed = rewrite(program, policy, parameters)
    if policy.guards and not any(policy.admits(op) for x in program.blocks for op in x.ops):
        warn_user("no op is inside the guard, so none is cast; use the guard, or turn it off")
    return narrowed


@builder
def cast_parameters_to_fp16(
    place: object,
    program: Program,
    scope: Scope | None = None,
    to_fp16_var_names: Names = None,
    dest_type: DTypeLike = "float16",
    rewrite_master_weight: bool = False,
    master_weights: Mapping[str, Variable] | None = None,
) -> None:
    """Round the named parameters in the scope, after the startup program has run.

    With `rewrite_master_weight`, each one's entry in `master_weights` takes its old value.
    """
    dtype, names, scope = as_half(dest_type), as_names(to_fp16_var_names), scope or global_scope()
    arrays = {}
    for name in (x.name for x in as_program(program).all_parameters() if x.name in names):
        if (value := store_of(scope).array(name)) is None:
            raise ValueError(f"the scope has no value for '{name}'; run the startup program first")
        with np.errstate(over="ignore"):
            arrays[name] = value.astype(dtype)
        if lost := value[np.isfinite(value) & ~np.isfinite(arrays[name])].tolist():
            raise ValueError(
                f"'{name}' holds {lost[0]}, which {dtype} cannot; keep it in float32 with "
                "custom_black_varnames"
            )
        if rewrite_master_weight and master_weights and name in master_weights:
            arrays[master_weights[name].name] = value.astype(FLOAT32)
    store_of(scope).set_all(arrays)


def as_program(given: object) -> Program:
    if not isinstance(given, Program):
        raise TypeError(f"expected a Program, not {type(given).__name__}")
    if isinstance(given, IpuProgram | ProgramWithDefaults):
        raise TypeError("a compiled program is fixed; cast the Program before you compile it")
    return given
