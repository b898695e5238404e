"""How dynamic tensors enter and leave a collective."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from staticflow._engine.eager.recording import record_with_gradient
from staticflow._engine.eager.running import array_of
from staticflow._engine.eager.state import set_contents
from staticflow._engine.eager.tensor import Tensor, tensor_of
from staticflow._engine.eager.views import overwrite
from staticflow._engine.graph import Array, TensorType
from staticflow._engine.program import Variable
from staticflow._engine.program.mode import MODE
from staticflow._engine.program.variable import type_of
from staticflow.autograd import enable_grad


class Task:
    """What a collective returns. Only one that moves a message between two ranks may be pending."""

    def __init__(
        self, is_done: Callable[[], bool] = lambda: True, finish: Callable[[], object] | None = None
    ) -> None:
        self._is_done, self._finish = is_done, finish

    def wait(self) -> bool:
        """Return True once the result is in its tensor."""
        if self._finish:
            self._finish()
            self._finish = None
        return True

    synchronize = wait

    def is_completed(self) -> bool:
        return self._finish is None or (self._is_done() and self.wait())


def as_dynamic(name: str, given: object) -> Tensor:
    if isinstance(given, Tensor):
        MODE.show_dynamic()
        return given
    if isinstance(given, Variable):
        raise NotImplementedError(
            "a Program has no ops for collectives; train it under fleet, and combine what it "
            "fetches with fleet.util"
        )
    raise TypeError(f"{name} must be a Tensor, not {type(given).__name__}")


def read(name: str, given: object) -> Array:
    return array_of(as_dynamic(name, given))


def read_each(name: str, given: object, count: int) -> list[Array]:
    """Return an array for each rank, from a list of tensors or from equal runs of one's rows."""
    if isinstance(given, list | tuple):
        if len(given) != count:
            raise ValueError(f"{name} has {len(given)} tensor(s), but there are {count} rank(s)")
        return [read(f"an entry of {name}", x) for x in given]
    whole = read(name, given)
    if not whole.ndim or len(whole) % count:
        raise ValueError(f"{name} has shape {list(whole.shape)}, which {count} ranks cannot share")
    return np.split(whole, count)


def as_list(name: str, given: object) -> list[object]:
    if not isinstance(given, list):
        raise TypeError(f"{name} must be a list, not {type(given).__name__}")
    return given


def write(tensor: Tensor, array: Array) -> None:
    """Give the tensor new contents. As in Paddle, its gradient goes where it went before."""
    if (found := TensorType(array.shape, array.dtype)) != (own := type_of(tensor)):
        raise ValueError(f"the result is {found}, but the tensor that is to take it is {own}")
    if tensor.is_leaf or tensor.stop_gradient:
        set_contents(tensor, array)
        return
    with enable_grad():
        overwrite(tensor, *record_with_gradient([tensor_of(array.copy())], [tensor], list))
