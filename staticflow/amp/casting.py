"""Casts the operands of ops as they are made, and the parameters of layers."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from numpy.typing import DTypeLike

from staticflow._engine.eager.recording import CONTEXT
from staticflow._engine.graph import FLOAT32, DType, Trait, is_half
from staticflow._engine.ops import as_dtype
from staticflow._engine.ops.registry import traits_of
from staticflow._engine.program import Parameter, Variable, builder
from staticflow._engine.program.mode import MODE
from staticflow._engine.program.structures import leaves, map_leaves
from staticflow.nn.layer import Layer, convert_layer
from staticflow.optimizer.base import set_multi_precision
from staticflow.static.amp.lists import AutoMixedPrecisionLists, Names, as_half, as_names
from staticflow.tensor.arguments import as_choice, reject_unsupported
from staticflow.tensor.creation import converted

_LEVELS = ("O0", "OD", "O1", "O2")
_OF_ANY_DTYPE = frozenset(["assign", "cast", "share_data", "shape", "size", "increment", "py_func"])
_NORMS = ("BatchNorm", "InstanceNorm", "LayerNorm", "SyncBatchNorm")
"""The layers whose names start so keep their float32 parameters."""


class _Caster:
    def __init__(
        self, level: str, dtype: DType, white: Names, black: Names, promotes: bool
    ) -> None:
        lists = AutoMixedPrecisionLists(white, black, dtype=dtype.name)
        self._level, self._half, self._promotes = level, dtype, promotes
        self._white = lists.white_list
        self._black = lists.unsupported_list | lists.black_list
        if level == "O2":
            self._black = lists.unsupported_list | as_names(black)

    def __call__(self, op_type: str, inputs: Mapping[str, Any]) -> Mapping[str, Any]:
        if op_type in _OF_ANY_DTYPE:
            return inputs
        is_norm = Trait.NORM in traits_of(op_type)
        castable = {slot: x for slot, x in inputs.items() if slot == "X" or not is_norm}
        floats = [x for x in leaves(castable) if _may_cast(x)]
        if not floats:
            return inputs
        dtype = self._dtype_for(op_type, floats)
        return {**inputs, **map_leaves(functools.partial(_cast, dtype), castable)}

    def _dtype_for(self, op_type: str, floats: list[Variable]) -> DType:
        if op_type in self._white:
            return self._half
        if op_type in self._black or self._level == "OD":
            return FLOAT32
        if self._level == "O2" and not self._promotes:
            return self._half
        data = [x for x in floats if not isinstance(x, Parameter)]  # A bias follows its product.
        return self._half if all(x.dtype == self._half for x in data or floats) else FLOAT32


def _may_cast(x: object) -> bool:
    return isinstance(x, Variable) and (x.dtype == FLOAT32 or is_half(x.dtype))


def _cast(dtype: DType, x: Any) -> Any:
    return converted(x, dtype) if _may_cast(x) else x


@contextmanager
def auto_cast(
    enable: bool = True,
    custom_white_list: Names = None,
    custom_black_list: Names = None,
    level: str = "O1",
    dtype: str = "float16",
    use_promote: bool = True,
) -> Iterator[None]:
    """Have the products inside run in 16 bits, and the ops that need the range in float32."""
    level = as_choice("level", str(level).upper(), _LEVELS)
    caster = _Caster(level, as_half(dtype), custom_white_list, custom_black_list, use_promote)
    if not MODE.is_static:
        MODE.show_dynamic()
    outer, CONTEXT.adapt = CONTEXT.adapt, caster if enable and level != "O0" else None
    try:
        yield
    finally:
        CONTEXT.adapt = outer


@builder
def decorate(
    models: Any,
    optimizers: Any = None,
    level: str = "O1",
    dtype: str = "float16",
    master_weight: bool | None = None,
    save_dtype: DTypeLike | None = None,
    master_grad: bool = False,
    excluded_layers: Any = None,
) -> Any:
    """At "O2", cast the parameters but those of norms, and give the optimizers master weights."""
    reject_unsupported(master_grad=master_grad)
    half = as_half(dtype)
    if as_choice("level", level, ("O1", "O2")) == "O2":
        excluded = leaves(excluded_layers or [])
        kinds = tuple(x for x in excluded if isinstance(x, type))
        for model in leaves(models):
            layers = model.sublayers(include_self=True)
            roots = [x for x in layers if isinstance(x, kinds) or x in excluded or _is_norm(x)]
            kept = {x for root in roots for x in root.sublayers(include_self=True)}
            for layer in layers:
                if layer not in kept:
                    convert_layer(layer, half)
            if save_dtype is not None:
                model.register_state_dict_hook(functools.partial(_saved_as, as_dtype(save_dtype)))
        for optimizer in leaves(optimizers or []):
            set_multi_precision(optimizer, master_weight is not False)
    return models if optimizers is None else (models, optimizers)


def _is_norm(layer: Layer) -> bool:
    return any(kind.__name__.lstrip("_").startswith(_NORMS) for kind in type(layer).__mro__)


def _saved_as(dtype: DType, state: dict[str, Variable]) -> None:
    for key, x in state.items():
        if _may_cast(x) and x.dtype != dtype:
            copy: Any = converted(x.detach(), dtype)
            copy.name, state[key] = x.name, copy
