"""Weights in files of their own. PopART names one absolutely, or from the working directory."""

from __future__ import annotations

import os
import shutil
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import onnx

from staticflow._engine.formats.files import PathLike, Replacement, as_path, replacing
from staticflow._engine.graph import Array
from staticflow.frontends.onnx.files import array_of
from staticflow.popart._errors import as_popart_errors, popart_exception


class Place(NamedTuple):
    location: str
    """As the user gave it."""
    path: str
    offset: int

    @staticmethod
    def of(tensor: onnx.TensorProto) -> Place:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = entries.get("location", "")
        return Place(location, os.path.abspath(location), int(entries.get("offset", 0)))

    def tensor(self, id: str, array: Array) -> onnx.TensorProto:
        """Return the initializer that says that the array lies here."""
        code = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        tensor = onnx.TensorProto(name=id, data_type=code, dims=array.shape)
        tensor.data_location = onnx.TensorProto.EXTERNAL
        entries = {"location": self.location, "length": array.nbytes, "offset": self.offset}
        for key, value in entries.items():
            tensor.external_data.add(key=key, value=str(value))
        return tensor


def is_external(tensor: onnx.TensorProto) -> bool:
    return bool(tensor.data_location == onnx.TensorProto.EXTERNAL)


def is_poparts_own(tensor: onnx.TensorProto, folder: str | None, by_popart: bool) -> bool:
    """Whether an external tensor lies where PopART looks, and not as in ONNX beside the model."""
    location, path, _ = Place.of(tensor)
    if folder is None or os.path.isabs(location):
        return True
    is_beside = os.path.isfile(os.path.join(folder, location))
    return os.path.isfile(path) and (by_popart or not is_beside)


def value_of(tensor: onnx.TensorProto) -> Array:
    """Read a tensor of the model itself, or one that lies where PopART looks."""
    if not is_external(tensor):
        return array_of(tensor)
    folder, name = os.path.split(Place.of(tensor).path)
    nearby = onnx.TensorProto()
    nearby.CopyFrom(tensor)
    nearby.external_data.add(key="location", value=name)  # The last entry of a key counts.
    return array_of(nearby, folder)


@as_popart_errors()
def save_externally(model: onnx.ModelProto, ids: Sequence[str], filename: PathLike) -> None:
    location, weights = as_path(filename), {x.name: x for x in model.graph.initializer}
    path = os.path.abspath(location)
    for id in ids:
        if id not in weights or is_external(weights[id]):
            raise popart_exception(
                f"'{id}' {'is saved externally already' if id in weights else 'is no initializer'}"
            )
    if not os.path.isdir(os.path.dirname(path)):
        raise popart_exception(f"cannot save to '{location}', whose folder does not exist")
    if held := [id for id, x in weights.items() if is_external(x) and Place.of(x).path == path]:
        raise popart_exception(f"'{location}' holds '{held[0]}', which would be lost")
    moved = {}
    with replacing(path) as stream:
        for id in dict.fromkeys(ids):
            array = array_of(weights[id])
            moved[id] = Place(location, path, stream.tell()).tensor(id, array)
            stream.write(array.tobytes())
    for id, tensor in moved.items():
        weights[id].CopyFrom(tensor)


def rewrite(
    replacement: Replacement, places: Mapping[str, Place], arrays: Mapping[str, Array]
) -> dict[str, Place]:
    """Put the arrays in their files, at the end for an offset of -1, and return where they are."""
    final = {}
    for path in dict.fromkeys(place.path for place in places.values()):
        with replacement.writing(path) as stream, open(path, "rb") as old:
            shutil.copyfileobj(old, stream)
            for id, place in places.items():
                if place.path == path:
                    at = stream.seek(0, os.SEEK_END) if place.offset < 0 else place.offset
                    stream.seek(at)
                    stream.write(arrays[id].tobytes())
                    final[id] = place._replace(offset=at)
    return final


def moved_on(places: Mapping[str, Place], old: PathLike, new: PathLike) -> dict[str, Place]:
    """Copy a file, and return the places with the copy in its stead."""
    source, location = os.path.abspath(as_path(old)), as_path(new)
    path = os.path.abspath(location)
    if all(place.path != source for place in places.values()):
        raise popart_exception(f"no initializer is saved in '{os.fspath(old)}'")
    if os.path.lexists(path):
        raise popart_exception(f"'{location}' exists already; name a new file")
    with replacing(path) as stream, open(source, "rb") as original:
        shutil.copyfileobj(original, stream)
    return {
        id: Place(location, path, x.offset) if x.path == source else x for id, x in places.items()
    }
