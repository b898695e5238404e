"""The host's copy of a session's weights and optimizer state, and the model that saves them."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import onnx

from staticflow._engine.formats.files import PathLike, Replacement, as_path
from staticflow._engine.graph import Array, DType
from staticflow._engine.runtime.feeds import suggestion
from staticflow.frontends.onnx.weights import Model
from staticflow.popart._errors import popart_exception
from staticflow.popart._external import Place, is_external, rewrite
from staticflow.popart._models import copied, tensor_of
from staticflow.popart._tensors import TensorInfo, is_state


class HostWeights:
    def __init__(self, model: Model) -> None:
        """Take the optimizer's state out of the model."""
        self._model, weights, typed = model
        graph = self._model.graph
        self.arrays = {id: x for id, x in weights.items() if not is_state(id)}
        """They are replaced and never edited, so the device shares them until it trains."""
        self.resident: dict[str, str] = {}
        """The names of those that the scope holds too. The others cannot change."""
        self.saved_state = {id: x for id, x in weights.items() if is_state(id)}
        self.places = {x.name: Place.of(x) for x in graph.initializer if is_external(x)}
        self._raw = weights.keys() - typed
        for entries in graph.initializer, graph.input:
            for position in reversed(range(len(entries))):
                if is_state(entries[position].name):
                    del entries[position]

    def __getitem__(self, id: str) -> Array:
        if id not in self.arrays:
            raise popart_exception(f"'{id}' is no weight of the model{suggestion(id, self.arrays)}")
        return self.arrays[id]

    def write(self, arrays: Mapping[str, Array]) -> None:
        new = {}
        for id, given in arrays.items():
            old, array = self[id], np.array(given)
            if array.size != old.size:
                raise popart_exception(
                    f"the weight '{id}' has shape {list(old.shape)}, not {list(array.shape)}"
                )
            new[id] = as_dtype(f"the weight '{id}'", array, old.dtype).reshape(old.shape)
            if id not in self.resident and not np.array_equal(new[id], old):
                what = "zero between updates" if is_state(id) else "a small tensor of integers"
                raise popart_exception(f"'{id}' is {what}, which is compiled in and cannot change")
        self.arrays |= new

    def save(self, path: PathLike) -> None:
        """The state of a weight that has a file of its own goes to the end of that file."""
        places = {id: x for id, x in self.places.items() if id in self.arrays}
        for id in filter(is_state, self.arrays.keys() - places.keys()):
            if home := self.places.get(id.partition("___")[2]):
                places[id] = home._replace(offset=-1)
        model = copied(self._model)
        del model.graph.initializer[:]
        with Replacement() as replacement:
            ordered = {id: places[id] for id in self.arrays if id in places}
            places = rewrite(replacement, ordered, self.arrays)
            for id, array in self.arrays.items():
                model.graph.initializer.append(self._tensor(id, array, places.get(id)))
                if is_state(id):
                    model.graph.input.append(TensorInfo(array)._port(id))
            with replacement.writing(as_path(path)) as stream:
                stream.write(model.SerializeToString())
        self.places = places

    def _tensor(self, id: str, array: Array, place: Place | None) -> onnx.TensorProto:
        if place:
            return place.tensor(id, array)
        return (onnx.numpy_helper.from_array if id in self._raw else tensor_of)(array, id)


def as_dtype(what: str, array: Array, dtype: DType) -> Array:
    """Integers may have any width, as long as their values fit."""
    if array.dtype == dtype:
        return array
    are_integers = array.dtype.kind in "iu" and dtype.kind in "iu"
    if are_integers and np.array_equal(array.astype(dtype), array):
        return array.astype(dtype)
    raise popart_exception(f"{what} must be {dtype}, but is {array.dtype}; convert it with astype")
