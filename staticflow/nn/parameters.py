"""State: a variable that the main program uses and the startup program initialises."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from numpy.typing import DTypeLike

from staticflow._engine.eager.journal import note_parameter
from staticflow._engine.eager.state import first_value
from staticflow._engine.eager.tensor import EagerParameter, keep_in_cell
from staticflow._engine.graph import TensorType
from staticflow._engine.ops import as_dtype
from staticflow._engine.program import (
    Parameter,
    Variable,
    builder,
    default_main_program,
    default_startup_program,
    names,
)
from staticflow._engine.program.block import add_variable, declare_variable, is_written
from staticflow._engine.program.mode import MODE
from staticflow._engine.program.variable import type_of
from staticflow.nn.initializer import (
    Constant,
    Initializer,
    Normal,
    XavierUniform,
    global_initializer,
    op_of,
)
from staticflow.regularizer import WeightDecayRegularizer
from staticflow.tensor.arguments import as_float, as_int, as_ints

State = TypeVar("State", bound=Variable)


@dataclass(eq=False)
class ParamAttr:
    """How to make a parameter. Parameters of one name share their value.

    `learning_rate` multiplies the optimizer's, and `regularizer` replaces the optimizer's.
    """

    name: str | None = None
    initializer: Initializer | None = None
    learning_rate: float = 1.0
    regularizer: WeightDecayRegularizer | None = None
    trainable: bool = True
    do_model_average: bool = True
    need_clip: bool = True

    def __post_init__(self) -> None:
        self.learning_rate = as_float("learning_rate", self.learning_rate)
        kinds = {"name": str, "initializer": Initializer, "regularizer": WeightDecayRegularizer}
        for field, kind in kinds.items():
            given = getattr(self, field)
            if given is not None and not isinstance(given, kind):
                raise TypeError(f"ParamAttr's {field} must be a {kind.__name__}, not {given!r}")


AttrLike = ParamAttr | str | Initializer | WeightDecayRegularizer | bool | None
"""A ParamAttr or one of its fields. False asks for no parameter."""


def as_attr(attr: AttrLike) -> ParamAttr:
    match attr:
        case ParamAttr():
            return attr
        case None | True:
            return ParamAttr()
        case str():
            return ParamAttr(name=attr)
        case Initializer():
            return ParamAttr(initializer=attr)
        case WeightDecayRegularizer():
            return ParamAttr(regularizer=attr)
    raise TypeError(f"this parameter needs a ParamAttr, a name or an initializer, not {attr!r}")


def _state_name(stem: str) -> str:
    """Pass over the names of a loaded model, which the startup program does not know.

    Any other name that comes up again, under `unique_name.guard`, is meant to share its value.
    """
    if not MODE.is_static:
        return names.generate(stem)
    main, startup = default_main_program().global_block(), default_startup_program().global_block()
    while main.has_var(name := names.generate(stem)) and not startup.has_var(name):
        pass
    return name


def declare_state(variable: State, initializer: Initializer) -> State:
    """Declare `variable` in its block, and initialise it at startup unless that is seen to."""
    startup = default_startup_program().global_block()
    twin = copy.copy(variable)
    twin.block = startup
    variable, twin = declare_variable(variable.block, variable), declare_variable(startup, twin)
    if not is_written(startup, twin.name):
        initializer(twin)
    return variable


def make_parameter(
    owner: str,
    shape: Sequence[int],
    dtype: DTypeLike | None,
    attr: AttrLike = None,
    default_initializer: Initializer | None = None,
    is_bias: bool = False,
) -> Parameter:
    """Make a parameter, by default named `owner.w_0` or `owner.b_0`."""
    attr = as_attr(attr)
    make = (
        partial(Parameter, default_main_program().global_block())
        if MODE.is_static
        else EagerParameter
    )
    parameter = make(
        attr.name or _state_name(f"{owner}.{'b' if is_bias else 'w'}"),
        TensorType(tuple(as_ints("a parameter's size", shape, at_least=1)), as_dtype(dtype)),
        trainable=attr.trainable,
        learning_rate=attr.learning_rate,
        regularizer=attr.regularizer,
        need_clip=attr.need_clip,
        do_model_average=attr.do_model_average,
    )
    initializer = attr.initializer or global_initializer(is_bias) or default_initializer
    if initializer is None:
        initializer = Constant() if is_bias or not type_of(parameter).is_float else XavierUniform()
    elif not isinstance(initializer, Initializer):
        raise TypeError(f"expected one of nn.initializer's classes, not {initializer!r}")
    if not isinstance(parameter, EagerParameter):
        return declare_state(parameter, initializer)
    op_type, attrs = op_of(initializer, parameter)
    keep_in_cell(parameter, first_value(op_type, attrs))
    note_parameter(parameter, op_type, attrs)
    return parameter


def make_bias(owner: str, size: int, dtype: DTypeLike, attr: AttrLike) -> Parameter | None:
    return None if attr is False else make_parameter(owner, [size], dtype, attr, is_bias=True)


def make_scale(owner: str, size: int, dtype: DTypeLike, attr: AttrLike) -> Parameter | None:
    return None if attr is False else make_parameter(owner, [size], dtype, attr, Constant(1))


def make_statistic(
    owner: str, size: int, dtype: DTypeLike, name: str | None, start: float
) -> Parameter:
    return make_parameter(owner, [size], dtype, ParamAttr(name, Constant(start), trainable=False))


def make_or_fix(
    owner: str,
    shape: Sequence[int],
    dtype: DTypeLike,
    attr: AttrLike,
    initializer: Initializer,
    is_bias: bool = False,
) -> Parameter:
    """Make a parameter even for `attr=False`: then it stays at 1, or at 0 if it is a bias."""
    if attr is not False:
        return make_parameter(owner, shape, dtype, attr, initializer, is_bias)
    parameter = make_parameter(owner, shape, dtype, Constant(0 if is_bias else 1), None, is_bias)
    parameter.stop_gradient = True
    return parameter


def make_filter(
    owner: str,
    channels: tuple[int, int],
    taps: Sequence[int],
    groups: int,
    dtype: DTypeLike,
    attr: AttrLike,
    transposed: bool = False,
) -> Parameter:
    """Make the filter of a convolution from `channels[0]` to `channels[1]`."""
    inputs, outputs = as_ints("the number of channels", channels, at_least=1)
    if inputs % as_int("groups", groups, at_least=1) or outputs % groups:
        raise ValueError(f"{inputs} and {outputs} channels do not both divide into {groups} groups")
    if transposed:
        return make_parameter(owner, [inputs, outputs // groups, *taps], dtype, attr)
    initializer = Normal(0, math.sqrt(2 / (inputs * math.prod(taps))))
    return make_parameter(owner, [outputs, inputs // groups, *taps], dtype, attr, initializer)


@builder
def create_parameter(
    shape: Sequence[int],
    dtype: DTypeLike,
    name: str | None = None,
    attr: AttrLike = None,
    is_bias: bool = False,
    default_initializer: Initializer | None = None,
) -> Parameter:
    """Make a parameter. Unless told otherwise, a bias starts at 0 and a weight by Xavier's rule."""
    owner = name or names.generate("create_parameter")
    attr = ParamAttr(name) if attr is None else attr
    return make_parameter(owner, shape, dtype, attr, default_initializer, is_bias)


@builder
def create_global_var(
    shape: Sequence[int],
    value: float,
    dtype: DTypeLike,
    persistable: bool = False,
    force_cpu: bool = False,
    name: str | None = None,
) -> Variable:
    """Make a variable that starts at `value`: once if it is persistable, else in every run."""
    variable = Variable(
        default_main_program().global_block(),
        name or _state_name("_generated_var"),
        TensorType(tuple(as_ints("shape", shape, at_least=0)), as_dtype(dtype)),
        persistable=bool(persistable),
        stop_gradient=True,
    )
    if persistable:
        return declare_state(variable, Constant(value))
    Constant(value)(add_variable(variable.block, variable))
    return variable
