"""Binds plain functions of primitives to Paddle's op types, slots and attributes."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from staticflow.graph import Value, key_from_seed
from staticflow.ops.stand_ins import Attrs, Slots, StandIn, for_any_axes, read_stand_ins

Function = TypeVar("Function", bound=Callable[..., Any])

EFFECT = "Effect"
"""An output slot that gets no variable. Its bool is computed in every run, though none reads it."""

_FLOAT16 = np.dtype("float16")


@dataclass(frozen=True)
class OpDef:
    """What an op computes. Applied to placeholders, it is also the op's shape rule."""

    function: Callable[..., Any]
    inputs: Mapping[str, str]
    """Each slot with its mark: "" for one tensor, "?" for at most one, "*" for a list, or "*?"."""
    outputs: tuple[str, ...]
    attributes: Mapping[str, str]
    """Each attribute with its keyword, which ends in "_" if Python reserves the name."""
    draws: Callable[[Attrs], bool] | None
    stores_half: bool
    stand_ins: Mapping[str, StandIn]

    def is_random(self, attrs: Attrs) -> bool:
        """Whether `apply` needs a key."""
        return self.draws is not None and self.draws(attrs) and not attrs.get("seed")

    def apply(self, inputs: Slots, attrs: Attrs, key: Value | None = None) -> Slots:
        accepted = {*self.inputs, *(slot for slots in self.stand_ins.values() for slot in slots)}
        for slot, values in inputs.items():
            if values and slot not in accepted:
                raise NotImplementedError(f"the input {slot} is not supported yet")
            self._check_precision(values)
        operands = [_operand(slot, mark, inputs.get(slot)) for slot, mark in self.inputs.items()]
        keywords = {word: attrs[name] for name, word in self.attributes.items() if name in attrs}
        if self.draws is not None:
            keywords["key"] = key_from_seed(attrs["seed"]) if attrs.get("seed") else key
        if not self.stand_ins:
            return self._outputs(operands, keywords)
        keywords |= read_stand_ins(self.stand_ins, inputs, attrs)
        return for_any_axes(functools.partial(self._outputs, operands), keywords)

    def _outputs(self, operands: list[Any], keywords: Attrs) -> Slots:
        results = self.function(*operands, **keywords)
        if len(self.outputs) == 1:
            results = (results,)
        outputs = {
            slot: result if isinstance(result, list) else [result]
            for slot, result in zip(self.outputs, results, strict=True)
        }
        for values in outputs.values():
            self._check_precision(values)
        return outputs

    def _check_precision(self, values: Iterable[Value]) -> None:
        if not self.stores_half and any(value.dtype == _FLOAT16 for value in values):
            raise NotImplementedError("computing in float16 is not supported yet; use float32")


def _operand(slot: str, mark: str, values: list[Value] | None) -> Value | list[Value] | None:
    if not values:
        if "?" in mark:
            return None
        raise ValueError(f"the input {slot} needs a tensor")
    if "*" not in mark and len(values) > 1:
        raise ValueError(f"the input {slot} takes one tensor, not {len(values)}")
    return values if "*" in mark else values[0]


_DEFINITIONS: dict[str, OpDef] = {}


def op(
    op_type: str,
    inputs: str = "X",
    outputs: str = "Out",
    draws: Callable[[Attrs], bool] | None = None,
    stores_half: bool = False,
    **stand_ins: str,
) -> Callable[[Function], Function]:
    """Define `op_type` by the decorated function.

    Its positional parameters are the slots in `inputs`, such as "X Bias?", and its keyword-only
    parameters are attributes. It returns a value, or a list of them, for each slot in `outputs`.
    An op that may draw random numbers says when with `draws`, and gets the keyword `key`.
    Only an op that `stores_half`, and does no arithmetic in it, may see float16.
    Any other keyword names an integer attribute, and the slots of a `StandIn` for it.
    """

    def register(function: Function) -> Function:
        assert op_type not in _DEFINITIONS, f"{op_type} is defined twice"
        parameters = inspect.signature(function).parameters.values()
        _DEFINITIONS[op_type] = OpDef(
            function,
            {slot.rstrip("?*"): slot.removeprefix(slot.rstrip("?*")) for slot in inputs.split()},
            tuple(outputs.split()),
            {p.name.rstrip("_"): p.name for p in parameters if p.kind is p.KEYWORD_ONLY},
            draws,
            stores_half,
            {name: StandIn(*slots.split()) for name, slots in stand_ins.items()},
        )
        return function

    return register


def lookup(op_type: str) -> OpDef | None:
    return _DEFINITIONS.get(op_type)


def op_types() -> list[str]:
    return sorted(_DEFINITIONS)
