"""What all transforms share."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Sequence
from typing import Any

from staticflow._engine.eager.tensor import Tensor
from staticflow._engine.program import Variable, builder
from staticflow._engine.program.mode import MODE
from staticflow.tensor.arguments import as_float

Keys = Sequence[str] | None
Range = float | Sequence[float]


class Compose:
    """Applies each of `transforms` in turn."""

    def __init__(self, transforms: Sequence[Callable[[Any], Any]]) -> None:
        self.transforms = transforms

    def __call__(self, data: Any) -> Any:
        for transform in self.transforms:
            data = transform(data)
        return data

    def __repr__(self) -> str:
        return f"Compose({list(self.transforms)})"


class BaseTransform:
    """Takes a picture, or a tuple whose first entries `keys` names.

    A subclass defines `_apply_KEY` for each key, and may return from `_get_params(inputs)` what
    those share as `self.params`.
    """

    @builder
    def __init__(self, keys: Keys = None) -> None:
        self.keys = ("image",) if keys is None else keys
        self.params: Any = None
        if missing := [key for key in self.keys if not hasattr(self, f"_apply_{key}")]:
            raise NotImplementedError(f"{type(self).__name__} has no _apply_{missing[0]}")

    def __call__(self, inputs: Any) -> Any:
        fields = inputs if isinstance(inputs, tuple) else (inputs,)
        tensors = [x for x in fields if isinstance(x, Variable)] if MODE.is_static else []
        if tensors and all(isinstance(x, Tensor) and x.stop_gradient for x in tensors):
            with MODE.dynamic():  # A loader's samples must have values.
                return BaseTransform.__call__(self, inputs)
        self.params = self._get_params(fields)
        done = [getattr(self, f"_apply_{k}")(x) for k, x in zip(self.keys, fields, strict=False)]
        return done[0] if len(fields) == 1 else (*done, *fields[len(done) :])

    def _get_params(self, inputs: tuple[Any, ...]) -> Any:
        return None

    def _apply_image(self, image: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define _apply_image")


class _Random(BaseTransform):
    """It draws from `random` and `numpy.random` in Paddle's order, so that seeds carry over."""

    @builder
    def __call__(self, inputs: Any) -> Any:
        for x in inputs if isinstance(inputs, tuple) else (inputs,):
            if isinstance(x, Variable) and not isinstance(x, Tensor):
                raise NotImplementedError(
                    "a Program would repeat one draw for ever; transform the data that it is fed"
                )
        return super().__call__(inputs)


def as_range(
    name: str, given: Any, low: float = -float("inf"), high: float = float("inf"), middle: float = 0
) -> tuple[float, float]:
    """Accept the two ends, or how far they are from `middle`."""
    if isinstance(given, numbers.Real):
        reach = as_float(name, given, 0, high - middle)
        return max(middle - reach, low), middle + reach
    ends = [as_float(name, x, low, high) for x in given]
    if len(ends) != 2 or ends[0] > ends[1]:
        raise ValueError(f"{name} must be a number, or a low and a high end, not {given!r}")
    return ends[0], ends[1]
