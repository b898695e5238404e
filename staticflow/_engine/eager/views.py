"""In-place changes, which reach the tensors that share memory in Paddle, such as a row.

Values never change, so a view only remembers how it follows from its base, and how to write back.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from staticflow._engine.eager.recording import CONTEXT
from staticflow._engine.eager.tensor import Tensor, replace_value
from staticflow._engine.eager.values import LEDGER
from staticflow._engine.program.mode import MODE


class Step(NamedTuple):
    take: Callable[[Any], Any]
    """From a whole to its view."""
    put: Callable[[Any, Any], Any]
    """From the old whole and the new view to the new whole."""


class View(NamedTuple):
    base: weakref.ref[Tensor]
    """Once it is gone, nobody can see it change."""
    steps: tuple[Step, ...]


def note_view(view: Tensor, whole: Tensor, step: Step) -> None:
    outer = whole._view
    base = outer and outer.base()
    if outer and base is not None:
        view._view = View(outer.base, (*outer.steps, step))
    else:
        base, view._view = whole, View(weakref.ref(whole), (step,))
    views = base._views = base._views or []
    views.append(weakref.ref(view))
    if len(views) & 63 == 0 and views[-2]() is None:
        views[:] = [x for x in views if x() is not None]


def is_view(tensor: Tensor) -> bool:
    return tensor._view is not None and tensor._view.base() is not None


def overwrite(tensor: Tensor, result: Any) -> None:
    """Give the tensor the value of `result`, which nobody else may hold."""
    with LEDGER:
        MODE.show_dynamic()
        view = tensor._view
        base = view and view.base()
        if view and base is not None:
            with _gradients_if(not (result.stop_gradient and _is_trained_leaf(base))):
                _take_over(base, _written_back(base, view.steps, result))
        _take_over(tensor, result)
        refresh_views(tensor if base is None else base, skipped=tensor)


def rearrange(tensor: Tensor, result: Tensor, step: Step) -> None:
    """Change the tensor's shape in place. That changes no element, so nothing is written back."""
    MODE.show_dynamic()
    view = tensor._view
    part_from_views(tensor)
    tensor._view = view and View(view.base, (*view.steps, step))
    _take_over(tensor, result)


def part_from_views(tensor: Tensor) -> None:
    for reference in tensor._views or ():
        if (view := reference()) is not None:
            view._view = None
    tensor._view = tensor._views = None


def _is_trained_leaf(tensor: Tensor) -> bool:
    return not (tensor.stop_gradient or tensor._value.is_derived)


def _take_over(tensor: Tensor, result: Tensor) -> None:
    if result._value.is_derived and _is_trained_leaf(tensor):
        raise ValueError(
            "a leaf that takes gradients cannot be changed in place; do it under no_grad()"
        )
    if tensor._stored:
        result._value.is_derived = False
    elif result._value.is_derived:
        tensor.stop_gradient = False
    replace_value(tensor, result._value)


def _written_back(whole: Tensor, steps: tuple[Step, ...], part: Tensor) -> Any:
    first, rest = steps[0], steps[1:]
    return first.put(whole, _written_back(first.take(whole), rest, part) if rest else part)


def refresh_views(base: Tensor, skipped: Tensor | None = None) -> None:
    """Have the views of a tensor that has changed follow it."""
    views = [x for reference in base._views or () if (x := reference()) is not None]
    base._views = [weakref.ref(x) for x in views if x._view] or None
    for view in views:
        if view is not skipped and view._view:
            value = base
            with _gradients_if(view._value.is_derived or base._value.is_derived):
                for step in view._view.steps:
                    value = step.take(value)
            view.stop_gradient = view.stop_gradient and value.stop_gradient
            replace_value(view, value._value)


@contextmanager
def _gradients_if(may_pass: bool) -> Iterator[None]:
    outer = CONTEXT.is_grad_enabled
    CONTEXT.is_grad_enabled = outer and may_pass
    try:
        yield
    finally:
        CONTEXT.is_grad_enabled = outer
