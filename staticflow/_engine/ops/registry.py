"""Binds plain functions of primitives to Paddle's op types, slots and attributes."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import staticflow._engine.graph as g
from staticflow._engine.graph import Trait, Value, key_from_seed
from staticflow._engine.ops.dtypes import HALF_CODES, dtype_code, dtype_from_code
from staticflow._engine.ops.stand_ins import Attrs, Slots, StandIn, for_any_axes, read_stand_ins

Function = TypeVar("Function", bound=Callable[..., Any])

EFFECT = "Effect"
"""An output slot that gets no variable. Its bool is computed in every run, though none reads it."""

KEY_SLOT = "Key"
"""An input of any random op. With it, the op draws alike wherever it stands in a Program."""

DTYPE_ATTRIBUTES = ("dtype", "out_dtype")

Fed = Value | float
"""An attribute with this annotation may come as a scalar, from its `number_slot`."""


def number_slot(attribute: str) -> str:
    return f"{attribute}@Number"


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
    takes_halves: bool
    stand_ins: Mapping[str, StandIn]
    traits: Trait
    numbers: tuple[str, ...]
    """The attributes that are `Fed`."""

    def is_random(self, attrs: Attrs) -> bool:
        """Whether `apply` needs a key."""
        return self.draws is not None and self.draws(attrs) and not attrs.get("seed")

    def apply(self, inputs: Slots, attrs: Attrs, key: Value | None = None) -> Slots:
        accepted = {*self.inputs, *(slot for slots in self.stand_ins.values() for slot in slots)}
        accepted.update(map(number_slot, self.numbers))
        if self.draws is not None and KEY_SLOT in inputs:
            inputs = dict(inputs)
            key = g.fold_in(inputs.pop(KEY_SLOT)[0], 0)
        for slot, values in inputs.items():
            if values and slot not in accepted:
                raise NotImplementedError(f"the input {slot} is not supported yet")
        if not self.takes_halves and _involves_halves(inputs, attrs):
            return self._apply_widened(inputs, attrs, key)
        return self._apply(inputs, attrs, key)

    def _apply_widened(self, inputs: Slots, attrs: Attrs, key: Value | None) -> Slots:
        """The op as it is given decides on dtypes and errors, and its float32 twin on values."""
        with g.answering(None):
            typed = self._apply(inputs, attrs, key)
        given = [x for values in inputs.values() for x in values] + [*filter(None, [key])]
        wide = {x: g.widened(x) for x in given}
        narrow_attrs = [name for name in DTYPE_ATTRIBUTES if attrs.get(name) in HALF_CODES]
        outputs = self._apply(
            {slot: [wide[x] for x in values] for slot, values in inputs.items()},
            {**attrs, **dict.fromkeys(narrow_attrs, dtype_code(g.FLOAT32))},
            key,
        )
        pairs = [pair for slot in outputs for pair in zip(outputs[slot], typed[slot], strict=True)]
        dtypes = {x: like.dtype for x, like in pairs if x.type.is_float}
        results = g.rounded(wide, list(dtypes), list(dtypes.values())) if dtypes else []
        rounded = dict(zip(dtypes, results, strict=True))
        return {slot: [rounded.get(x, x) for x in values] for slot, values in outputs.items()}

    def _apply(self, inputs: Slots, attrs: Attrs, key: Value | None) -> Slots:
        operands = [_operand(slot, mark, inputs.get(slot)) for slot, mark in self.inputs.items()]
        keywords = {word: attrs[name] for name, word in self.attributes.items() if name in attrs}
        for name in self.numbers:
            for x in inputs.get(number_slot(name), ()):
                keywords[name] = g.cast(x, _working_dtype(operands, attrs))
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
        return {
            slot: result if isinstance(result, list) else [result]
            for slot, result in zip(self.outputs, results, strict=True)
        }


def _working_dtype(operands: list[Any], attrs: Attrs) -> g.DType:
    code = attrs.get("dtype", -1)
    dtype: g.DType = operands[0].dtype if code == -1 else dtype_from_code(code)
    return dtype


def _involves_halves(inputs: Slots, attrs: Attrs) -> bool:
    has_half_input = any(g.is_half(x.dtype) for values in inputs.values() for x in values)
    return has_half_input or any(attrs.get(name) in HALF_CODES for name in DTYPE_ATTRIBUTES)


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
    takes_halves: bool = False,
    traits: Trait = Trait.NONE,
    **stand_ins: str,
) -> Callable[[Function], Function]:
    """Define `op_type` by the decorated function.

    Its positional parameters are the slots in `inputs`, such as "X Bias?", and its keyword-only
    parameters are attributes. It returns a value, or a list of them, for each slot in `outputs`.
    An op that may draw random numbers says when with `draws`, and gets the keyword `key`.
    Unless it `takes_halves`, it computes in float32 where it is given 16-bit floats.
    Its `traits` tell the passes what kind of op it is.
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
            takes_halves,
            {name: StandIn(*slots.split()) for name, slots in stand_ins.items()},
            traits,
            tuple(p.name for p in parameters if p.annotation == "Fed"),
        )
        return function

    return register


def lookup(op_type: str) -> OpDef | None:
    return _DEFINITIONS.get(op_type)


def traits_of(op_type: str) -> Trait:
    definition = lookup(op_type)
    return definition.traits if definition else Trait.NONE


def op_types() -> list[str]:
    return sorted(_DEFINITIONS)
