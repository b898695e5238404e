"""Comparisons, with their older signatures. Each writes its result to `cond`, if that is given."""

from __future__ import annotations

from collections.abc import Callable

from staticflow import tensor
from staticflow._engine.program import Variable, builder

__all__ = ["equal", "greater_equal", "greater_than", "less_equal", "less_than", "not_equal"]


def _writing(compare: Callable[..., Variable]) -> Callable[..., Variable]:
    def layer(
        x: Variable, y: Variable, cond: Variable | None = None, name: str | None = None
    ) -> Variable:
        result = compare(x, y, name)
        return result if cond is None else tensor.assign(result, cond)

    layer.__name__ = layer.__qualname__ = compare.__name__
    layer.__doc__ = f"Do `paddle.{compare.__name__}`, into `cond` if that is given."
    return builder(layer)


equal, not_equal = _writing(tensor.equal), _writing(tensor.not_equal)
less_than, less_equal = _writing(tensor.less_than), _writing(tensor.less_equal)
greater_than, greater_equal = _writing(tensor.greater_than), _writing(tensor.greater_equal)
