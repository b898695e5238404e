"""Tensors whose size depends on data, such as `x[mask]`, in a Program of fixed sizes.

One axis of a selection has room for every element that could be chosen. The chosen ones come
first, and a count says how many they are. The rest is padding, which starts as copies of a chosen
row, so that it gives no NaN that the real rows do not. `selection_ops` says how each op treats it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch

from staticflow.frontends.aten import table
from staticflow.frontends.aten.calls import Call, traits_of
from staticflow.frontends.aten.counts import Count, as_operand
from staticflow.frontends.aten.rules.checks import require
from staticflow.frontends.aten.structures import Parts
from staticflow.frontends.aten.torch_internals import pytree
from staticflow.frontends.aten.tracer import Proceed, Tracer

Handler = Callable[["Selections", Call], Any]

HANDLERS: dict[str, Handler] = {}
"""By the op's name. "pointwise" serves the ops that PyTorch tags so."""

REFUSAL = "the size of its input depends on data"

_Tensor = torch.Tensor
_TAKE_SIZES = {
    *(_Tensor.view, _Tensor.reshape, _Tensor.expand, _Tensor.broadcast_to, torch.reshape),
    *(_Tensor.new_zeros, _Tensor.new_ones, _Tensor.new_empty, _Tensor.new_full),
    *(torch.zeros, torch.ones, torch.empty, torch.full, torch.rand, torch.randn),
}
_COUNT_ELEMENTS = {_Tensor.numel, _Tensor.nelement, torch.numel}


class Padding(NamedTuple):
    axis: int
    size: Count


class Selections:
    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        self._paddings: dict[int, Padding] = {}
        self._is_inside = False
        self.are_returned = False

    def __bool__(self) -> bool:
        return bool(self._paddings)

    def padding_of(self, x: object) -> Padding | None:
        return self._paddings.get(id(x))

    def padded(self, x: torch.Tensor, axis: int, size: Count) -> torch.Tensor:
        """Note that `x` is a selection, and return it."""
        self._paddings[id(x)] = Padding(axis, size)
        self._tracer.unreadable[id(x)] = "the size of a tensor depends on data"
        return x

    @contextmanager
    def whole(self) -> Iterator[None]:
        """Let the ops inside see the padding as elements."""
        outer, self._is_inside = self._is_inside, True
        try:
            yield
        finally:
            self._is_inside = outer

    def __call__(self, call: Call, proceed: Proceed) -> Any:
        is_source = call.op is torch.ops.aten.nonzero.default
        if self._is_inside or not (self._paddings or is_source):
            return proceed(call)
        if not any(map(self.padding_of, call.tensors())) and (
            not is_source or self._tracer.is_constant(call.args[0])
        ):
            return proceed(call)
        with self._tracer:
            if traits_of(call.op).is_mutating:
                return self._mutated(call)
            is_pointwise = torch.Tag.pointwise in call.op.tags
            handler = table.find(HANDLERS, call.op) or (is_pointwise and HANDLERS["pointwise"])
            if not handler:
                raise NotImplementedError(REFUSAL)
            with self.whole():
                return handler(self, call)

    def _mutated(self, call: Call) -> torch.Tensor:
        target, compute = call.args[0], call.without_mutation()
        if compute is None or traits_of(call.op).outs:
            raise NotImplementedError(REFUSAL)
        value = compute()
        own, new = self.padding_of(target), self.padding_of(value)
        with self.whole():
            if torch.Tag.inplace_view in call.op.tags and new:
                return self.padded(call.run(), *new)
            if new and not own:
                require(new.size.value == target.shape[new.axis])
                value = value.narrow(new.axis, 0, target.shape[new.axis])
            return target.copy_(self.aligned(value, *own) if own else value)

    def aligned(self, x: torch.Tensor, axis: int, size: Count) -> torch.Tensor:
        """Return `x` with room for `size` along `axis`, unless it broadcasts there."""
        own = self.padding_of(x)
        if own and own.axis != axis:
            raise NotImplementedError("two sizes of its result depend on data")
        if not own and (axis < 0 or x.shape[axis] == 1):
            return x
        if not own or own.size is not size:
            require(size.value == (own.size.value if own else x.shape[axis]))
        if x.shape[axis] != size.capacity:
            x = x.index_select(axis, torch.arange(size.capacity).clamp(max=x.shape[axis] - 1))
        return self.padded(x.view_as(x), axis, size)

    def filled(self, x: torch.Tensor, value: Any) -> torch.Tensor:
        """Return an ordinary tensor, with `value` in place of any padding."""
        if not (padding := self.padding_of(x)):
            return x
        with self.whole():
            return x.masked_fill(~padding.size.is_live(padding.axis, x.ndim), value)

    def as_result(self, x: torch.Tensor) -> Any:
        """A model returns the padding too, which the host then drops."""
        if not (padding := self.padding_of(x)):
            return x
        self.are_returned = True
        with self.whole():
            rows = [x.movedim(padding.axis, 0).clone(), padding.size.is_live()]
        return Parts.of("selection", rows, lambda y: y[0][y[1]].movedim(0, padding.axis))

    def call_function(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """Serve a Python function that gives or takes a selection's size, or decline."""
        if args and (padding := self.padding_of(args[0])):
            sizes = list(args[0].shape)
            if function in _COUNT_ELEMENTS:
                return padding.size.times(math.prod(sizes) // padding.size.capacity)
            sizes[padding.axis] = padding.size
            if function == _Tensor.shape.__get__ or function is _Tensor.size:
                axis = args[1] if len(args) > 1 else kwargs.get("dim")
                return tuple(sizes) if axis is None else sizes[axis]
            if function is _Tensor.__len__:
                return sizes[0]
            if function is torch.nn.functional.kl_div and kwargs.get("reduction") == "batchmean":
                return function(*args, **kwargs | {"reduction": "sum"}) / as_operand(sizes[0])
        given = pytree.tree_leaves((args, kwargs))
        if not (counts := [x for x in given if isinstance(x, Count)]):
            return NotImplemented
        if function is torch.arange and len(args) == 1 and args[0] is counts[0]:
            positions = torch.arange(counts[0].capacity, **kwargs)
            return self.padded(positions * counts[0].is_live(), 0, counts[0])
        if function in _TAKE_SIZES:
            return self._sized(function, args, kwargs, counts)
        args, kwargs = pytree.tree_map(as_operand, (args, kwargs))
        return function(*args, **kwargs)

    def _sized(self, function: Any, args: Any, kwargs: Any, counts: list[Count]) -> torch.Tensor:
        numbers = [x for x in args if not isinstance(x, torch.Tensor)]
        sizes = kwargs.get("size") or (
            numbers[0] if isinstance(numbers[0], list | tuple) else numbers
        )
        axes = [axis for axis, size in enumerate(sizes) if isinstance(size, Count)]
        if len(counts) != 1 or len(axes) != 1:
            counts[0].refuse()
        args, kwargs = pytree.tree_map_only(Count, lambda x: x.capacity, (args, kwargs))
        made = function(*args, **kwargs)
        with self.whole():
            if self.padding_of(made):
                return self.aligned(made, axes[0], counts[0])
            if isinstance(args[0], torch.Tensor) and not function.__name__.startswith("new_"):
                source, axis = args[0], axes[0] - made.ndim + args[0].ndim
                is_broadcast = function in (_Tensor.expand, _Tensor.broadcast_to)
                if not is_broadcast or (axis >= 0 and source.shape[axis] != 1):
                    require(counts[0].value == counts[0].capacity)
            return self.padded(made, axes[0], counts[0])
