"""The functions that end in `_`, item assignment, and the views that such changes reach."""

from __future__ import annotations

import functools
import inspect
import numbers
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from staticflow._engine.eager.state import write_part
from staticflow._engine.eager.tensor import Tensor
from staticflow._engine.eager.views import (
    Step,
    is_view,
    note_view,
    overwrite,
    part_from_views,
    rearrange,
)
from staticflow._engine.program import Variable, builder
from staticflow._engine.program.mode import MODE
from staticflow._engine.program.transaction import warn_user
from staticflow._engine.program.variable import type_of
from staticflow.tensor.attributes import sizes
from staticflow.tensor.building import emit
from staticflow.tensor.creation import converted, full_like, to_tensor
from staticflow.tensor.elementwise import select
from staticflow.tensor.grad_mode import is_grad_enabled
from staticflow.tensor.indexing import getitem, setitem
from staticflow.tensor.manipulation import reshape, transpose
from staticflow.tensor.math import log1p
from staticflow.tensor.random import randn, uniform

Function = Callable[..., Any]

_AT_TOP_LEVEL = """
    abs acos addmm atan bitwise_and bitwise_not bitwise_or bitwise_xor cast cos cumprod cumsum
    digamma divide equal erf expm1 flatten floor_divide floor_mod frac greater_equal greater_than
    hypot index_add index_fill index_put ldexp less_equal less_than lgamma log log10 log2
    logical_and logical_not logical_or logit masked_fill mod multiply nan_to_num neg polygamma pow
    remainder reshape scatter sin sinh square squeeze t tan tanh transpose tril triu trunc
    unsqueeze where
"""
_ONLY_METHODS = """
    acosh add asin asinh atanh ceil clip cosh erfinv exp floor lerp log1p logical_xor not_equal
    put_along_axis reciprocal round rsqrt scale sigmoid sqrt subtract
"""
_LEAST_TABLE, _LEAST_SHARE = 1 << 12, 8
"""A tensor of so many elements takes a part that is so many times smaller in its own memory."""
_RESHAPINGS = ("reshape", "squeeze", "unsqueeze", "flatten")
_RETYPINGS = ("cast", "t", "transpose")
"""They may change the shape or the dtype, which all the others keep."""


def in_place(function: Function, target: int = 0) -> Function:
    """Return the form of a function that writes its result to one of its arguments."""
    name, target_name = function.__name__, list(inspect.signature(function).parameters)[target]

    @functools.wraps(function)
    def apply(*args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        x = args[target] if len(args) > target else kwargs[target_name]
        if not (isinstance(x, Tensor) and isinstance(result, Tensor)):
            warn_user(
                f"in static mode, {name}_ is {name}: use its result, as the input is unchanged"
            )
            return result
        if name in _RESHAPINGS:
            rearrange(x, result, _reshaping(result))
        elif name in _RETYPINGS:
            part_from_views(x)
            overwrite(x, result)
        elif result.shape != x.shape:
            raise ValueError(f"cannot write shape {result.shape} in the place of {x.shape}")
        else:
            overwrite(x, converted(result, x.dtype))
        return x

    apply.__name__ = apply.__qualname__ = f"{name}_"
    apply.__doc__ = f"Do `{name}` in place. In static mode, only return its result."
    return builder(apply)


def fill(x: Variable, value: float) -> Variable:
    if not isinstance(value, numbers.Real | np.bool_):
        raise TypeError(f"the value must be a number, not {value!r}")
    filled = full_like(x, value)
    is_derived = isinstance(x, Tensor) and not x.is_leaf  # Its gradient is then zero, not absent.
    return select(to_tensor(True), filled, x) if is_derived else filled


def zero(x: Variable) -> Variable:
    return fill(x, 0)


def fill_diagonal(
    x: Variable, value: float, offset: int = 0, wrap: bool = False, name: None = None
) -> Variable:
    marks = np.zeros(x.shape, bool)
    if offset and x.ndim == 2:
        marks = np.eye(x.shape[0], x.shape[1], offset, dtype=bool)
    else:
        np.fill_diagonal(marks, True, wrap)
    return select(to_tensor(marks), value, x)


def _uniform(
    x: Variable, min: float = -1.0, max: float = 1.0, seed: int = 0, name: None = None
) -> Variable:
    return uniform(x.shape, x.dtype, min, max, seed)


def normal(x: Variable, mean: float = 0.0, std: float = 1.0, name: None = None) -> Variable:
    return randn(x.shape, x.dtype) * std + mean


def exponential(x: Variable, lam: float = 1.0, name: None = None) -> Variable:
    return log1p(-uniform(x.shape, x.dtype, 0, 1)) / -lam


def copy(x: Variable, other: Variable, blocking: bool = True) -> Variable:
    return to_tensor(other, x.dtype)


_uniform.__name__ = "uniform"


def _is_large_data(x: Tensor, value: Any) -> bool:
    """If so, a new value for each assignment would make filling it take quadratic time."""
    if x.size < _LEAST_TABLE or MODE.is_static or is_view(x) or not x.is_leaf:
        return False
    is_trained = is_grad_enabled() and not (
        x.stop_gradient and getattr(value, "stop_gradient", True)
    )
    return not is_trained and (isinstance(value, Tensor) or not isinstance(value, Variable))


def _as_plain_index(index: Any) -> tuple[Any, ...] | None:
    """Return it for NumPy, if it has only integers and forward slices, or only integer tensors."""
    entries = index if isinstance(index, tuple) else (index,)
    arrays = [x for x in entries if isinstance(x, Tensor) and x.dtype.kind == "i"]
    if len(arrays) == len(entries):
        return tuple(map(np.array, arrays))
    entries = tuple(int(x) if any(x is y for y in arrays) and not x.ndim else x for x in entries)
    is_forward = all(
        _is_basic(x) and not (isinstance(x, slice) and (x.step or 1) < 0) for x in entries
    )
    return entries if is_forward else None


def _assign(x: Tensor, index: Any, value: Any) -> None:
    if _is_large_data(x, value) and (rows := _as_plain_index(index)) is not None:
        part = to_tensor(value, x.dtype)
        if type_of(part).size * _LEAST_SHARE <= x.size:
            return write_part(x, rows, np.array(part))
    result = setitem(x, index, value)
    if not isinstance(result, Tensor):
        raise RuntimeError("a Program cannot change it in place; write x = static.setitem(x, ...)")
    overwrite(x, result)


def _reshaping(result: Variable) -> Step:
    shape = type_of(result).shape
    return Step(lambda x: _shaped(x, shape), lambda x, part: _shaped(part, type_of(x).shape))


def _shaped(x: Variable, shape: tuple[int, ...]) -> Variable:
    return reshape(x, shape) if all(shape) else full_like(to_tensor(np.empty(shape)), 0, x.dtype)


def _transposing(x: Variable, perm: Any, name: None = None) -> Step:
    order = [axis % x.ndim for axis in perm]
    return Step(
        lambda y: transpose(y, order), lambda _, y: transpose(y, np.argsort(order).tolist())
    )


def _is_basic(entry: object) -> bool:
    if isinstance(entry, slice):
        return not any(isinstance(x, Variable) for x in (entry.start, entry.stop, entry.step))
    return (
        entry is None
        or entry is ...
        or (type(entry) is not bool and isinstance(entry, numbers.Integral))
    )


def _indexing(x: Variable, index: Any) -> Step | None:
    if not all(map(_is_basic, index if isinstance(index, tuple) else [index])):
        return None
    return Step(lambda y: getitem(y, index), lambda y, part: setitem(y, index, part))


def _indexed(x: Variable, index: Any) -> Variable:
    return Variable.__getitem__(x, index)  # Importing fluid replaces it.


def _detached(x: Variable) -> Variable:
    return emit("share_data", {"X": x})


_DETACHING = Step(_detached, lambda _, part: _detached(part))


def _viewing(function: Function, step_of: Callable[..., Step | None] | None = None) -> Function:
    """Return `function`, noting for a dynamic tensor that its result is a view."""

    @functools.wraps(function)
    def apply(x: Any, *args: Any, **kwargs: Any) -> Any:
        result = function(x, *args, **kwargs)
        if isinstance(result, Tensor) and isinstance(x, Tensor):
            step = _reshaping(result) if step_of is None else step_of(x, *args, **kwargs)
            if step:
                note_view(result, x, step)
        return result

    return apply


def _detach_in_place(self: Tensor) -> Tensor:
    """Make it a leaf that stops gradients."""
    part_from_views(self)
    overwrite(self, _detached(self))
    self.stop_gradient = True
    return self


@builder
def view(x: Variable, shape_or_dtype: Any, name: str | None = None) -> Variable:
    """Do `reshape`. A view as another dtype is not supported."""
    if not isinstance(shape_or_dtype, list | tuple):
        raise NotImplementedError("a view as another dtype is not supported; use x.numpy().view")
    return reshape(x, shape_or_dtype, name)


@builder
def view_as(x: Variable, other: Variable, name: str | None = None) -> Variable:
    """Do `reshape`, to the shape of `other`."""
    return reshape(x, sizes(other), name)


def _set_data(x: Tensor, value: Tensor) -> None:
    overwrite(x, to_tensor(value))


def attach_in_place_forms(
    functions: Mapping[str, Function],
) -> tuple[dict[str, Function], set[str]]:
    """Return the forms that `paddle.tensor` gains or replaces, and those that `paddle` lacks."""
    forms = {
        f"{name}_": in_place(functions[name], target=int(name == "where"))
        for name in (_AT_TOP_LEVEL + _ONLY_METHODS).split()
    }
    own: Iterable[Function] = fill, zero, fill_diagonal, _uniform, normal, exponential, copy
    forms |= {form.__name__: form for form in map(in_place, own)}
    hidden = forms.keys() - {f"{name}_" for name in [*_AT_TOP_LEVEL.split(), "normal"]}
    forms |= {name: _viewing(functions[name]) for name in _RESHAPINGS}
    forms |= {"view": _viewing(view), "view_as": _viewing(view_as)}
    forms["transpose"] = _viewing(transpose, _transposing)
    for name, form in forms.items():
        setattr(Variable, name, form)
    detach = _viewing(vars(Variable)["detach"], lambda _: _DETACHING)
    methods: dict[str, Any] = {
        "__getitem__": _viewing(_indexed, _indexing),
        "__setitem__": builder(_assign),
        "detach": detach,
        "detach_": _detach_in_place,
        "data": property(detach, _set_data),
        "T": property(lambda x: forms["transpose"](x, range(x.ndim)[::-1])),
    }
    methods["__setitem__"].__qualname__ = "Tensor.__setitem__"
    for name, method in methods.items():
        setattr(Tensor, name, method)
    return forms, hidden
