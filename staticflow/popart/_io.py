"""How arrays reach a session, and leave it."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np

from staticflow._engine.graph import Array
from staticflow.popart._errors import popart_exception


def check(what: str, target: Array, values: Array) -> None:
    """The user's array needs the right number and kind of elements, and may have any shape."""
    if not isinstance(target, np.ndarray) or not target.flags.writeable:
        raise popart_exception(f"{what} must be a NumPy array that can be written")
    if target.size != values.size or (target.dtype.kind in "biu") != (values.dtype.kind in "biu"):
        raise popart_exception(
            f"{what} has {values.size} elements of {values.dtype}, "
            f"but its array has {target.size} of {target.dtype}"
        )


def fill(what: str, target: Array, values: Array) -> None:
    check(what, target, values)
    target[...] = values.reshape(target.shape)


class PyStepIO:
    """The inputs of one run, and the arrays that it fills with the anchors."""

    def __init__(self, inputs: Mapping[str, Array], outputs: Mapping[str, Array]) -> None:
        self._inputs, self._outputs = dict(inputs), dict(outputs)
        self._is_checked = True
        self._positions = dict.fromkeys(self._inputs, 0)

    def enableRuntimeAsserts(self, enable: bool) -> None:
        """Without them, an input may hold any number of micro-batches, and is read in a circle."""
        self._is_checked = bool(enable)

    def _input(self, id: str, count: int, size: int) -> Array:
        """Return `count` micro-batches of `size` elements."""
        if id not in self._inputs:
            raise popart_exception(f"the PyStepIO has no input '{id}', only {list(self._inputs)}")
        array = np.asarray(self._inputs[id])
        if self._is_checked or not array.size or array.size % size or array.size == count * size:
            return array
        first, self._positions[id] = self._positions[id], self._positions[id] + count
        return array.reshape(-1, size).take(range(first, first + count), 0, mode="wrap")

    def _check_output(self, id: str, like: Array) -> None:
        if id not in self._outputs:
            raise popart_exception(
                f"the PyStepIO has no array for the anchor '{id}'; use initAnchorArrays"
            )
        check(f"the anchor '{id}'", self._outputs[id], like)

    def _output(self, id: str, values: Array) -> None:
        """`values` has a row for each micro-batch that is returned."""
        fill(f"the anchor '{id}'", self._outputs[id], values)


class PyStepIOCallback:
    """Functions that give and take one micro-batch. All inputs are asked for before the run."""

    def __init__(
        self,
        input_callback: Callable[[str, bool], Array],
        input_complete_callback: Callable[[str], object],
        output_callback: Callable[[str], Array],
        output_complete_callback: Callable[[str], object],
    ) -> None:
        self._give, self._given = input_callback, input_complete_callback
        self._take, self._taken = output_callback, output_complete_callback

    def _input(self, id: str, count: int, size: int) -> Array:
        rows = []
        for _ in range(count):
            rows.append(np.array(self._give(id, False)).ravel())
            self._given(id)
        return np.concatenate(rows)

    def _check_output(self, id: str, like: Array) -> None:
        """The arrays are not known yet."""

    def _output(self, id: str, values: Array) -> None:
        for row in values:
            fill(f"the anchor '{id}'", self._take(id), np.asarray(row))
            self._taken(id)


class PyWeightsIO:
    """Arrays by the ids of weights, to read into or to write from."""

    def __init__(self, weights: Mapping[str, Array]) -> None:
        self._arrays = dict(weights)
