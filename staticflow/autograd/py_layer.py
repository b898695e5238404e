"""Ops whose gradient the user writes in Python."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from staticflow._engine.eager.autograd import filled
from staticflow._engine.eager.recording import CONTEXT, record_with_gradient
from staticflow._engine.eager.tensor import Tensor
from staticflow._engine.graph import TensorType
from staticflow._engine.program import Variable, default_main_program
from staticflow._engine.program.mode import MODE
from staticflow._engine.program.structures import leaves, map_leaves
from staticflow._engine.program.variable import type_of
from staticflow.static.custom import append_custom_op
from staticflow.tensor.grad_mode import no_grad


class PyLayerContext:
    """What `forward` leaves for `backward`. It takes any attribute."""

    def __init__(self) -> None:
        self._saved: tuple[Any, ...] = ()
        self._constants: tuple[Any, ...] = ()
        self._materializes = True

    def save_for_backward(self, *tensors: Any) -> None:
        """Keep these for `saved_tensor`."""
        self._saved = tensors

    def saved_tensor(self) -> tuple[Any, ...]:
        """Return what `save_for_backward` was given."""
        return self._saved

    def mark_non_differentiable(self, *args: Tensor) -> None:
        """Have these results stop gradients."""
        self._constants = args

    def mark_not_inplace(self, *args: Tensor) -> None:
        """Say that an input which is returned has not changed. A result is always a new tensor."""

    def set_materialize_grads(self, value: bool) -> None:
        """With False, `backward` gets None, and not zeros, for a result without a gradient."""
        self._materializes = bool(value)


class PyLayer:
    """Subclass it with the static methods `forward(ctx, ...)` and `backward(ctx, *gradients)`.

    `backward` returns a gradient, or None, for each tensor that `forward` was given.
    """

    @staticmethod
    def forward(ctx: PyLayerContext, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError("a PyLayer must define forward")

    @staticmethod
    def backward(ctx: PyLayerContext, *args: Any) -> Any:
        raise NotImplementedError("a PyLayer must define backward")

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        """Return what `forward` does, with gradients that come from `backward`."""
        context, operands = PyLayerContext(), _tensors_in([*args, *kwargs.values()])
        if MODE.is_static or not all(isinstance(x, Tensor) for x in operands):
            return _appended(cls, context, operands, args, kwargs)
        MODE.show_dynamic()
        with no_grad():
            returned = cls.forward(context, *args, **kwargs)
        results = _tensors_in(returned)
        types = [type_of(x) for x in results]

        def pull_back(grads: Sequence[Tensor | None]) -> list[Any]:
            return _gradients(cls, context, grads, types, len(operands))

        outputs = record_with_gradient(results, operands, pull_back)
        for result, output in zip(results, outputs, strict=True):
            output.stop_gradient |= any(result is x for x in context._constants)
        remaining = iter(outputs)
        return map_leaves(lambda x: next(remaining) if isinstance(x, Variable) else x, returned)


def _tensors_in(structure: Any) -> list[Any]:
    return [x for x in leaves(structure) if isinstance(x, Variable)]


def _gradients(
    layer: type[PyLayer],
    context: PyLayerContext,
    grads: Sequence[Tensor | None],
    types: Sequence[TensorType],
    count: int,
) -> list[Any]:
    given = [
        filled(type, 0) if grad is None and context._materializes else grad
        for grad, type in zip(grads, types, strict=True)
    ]
    found = leaves(layer.backward(context, *given))
    if len(found) != count:
        raise ValueError(
            f"{layer.__name__}.backward must return a gradient for each of the {count} tensors "
            f"that forward took, not {len(found)}"
        )
    return found


def _appended(
    layer: type[PyLayer], context: PyLayerContext, operands: list[Any], args: Any, kwargs: Any
) -> Any:
    """In a Program it is a custom op, whose results include what it keeps for `backward`."""
    kept: list[Variable] = []

    def forward() -> tuple[Any, list[Variable]]:
        method = CONTEXT.convert(layer.forward) if CONTEXT.convert else layer.forward
        returned, block = method(context, *args, **kwargs), default_main_program().current_block()
        own = [
            x for x in _tensors_in(vars(context)) if not isinstance(x, Tensor) and x.block is block
        ]
        kept.extend({id(x): x for x in own}.values())
        return returned, kept

    def backward(grad: Any, out: Any) -> list[Any]:
        results = dict(zip(map(id, kept), out[1], strict=True))
        vars(context).update(map_leaves(lambda x: results.get(id(x), x), vars(context)))
        grads = leaves(grad[0])
        return _gradients(layer, context, grads, list(map(type_of, grads)), len(operands))

    return append_custom_op(layer.__name__, forward, operands, backward)[0]
