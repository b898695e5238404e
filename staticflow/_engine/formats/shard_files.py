"""The files of a checkpoint in shards: a manifest, and a folder with a part from each rank.

Every save has a new folder, so replacing the manifest is the one step that makes it valid.
"""

from __future__ import annotations

import errno
import hashlib
import json
import os
import re
import secrets
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from staticflow._engine.formats import pickles
from staticflow._engine.formats.files import Reader, file_within, reading, replacing
from staticflow._engine.formats.records import raw_bytes
from staticflow._engine.formats.state_files import SAFETENSORS_DTYPES, read_state
from staticflow._engine.graph import Array, DType, TensorType, bfloat16

MANIFEST, FORMAT, VERSION = "shards.json", "staticflow checkpoint in shards", 1
DATA = "data.pickle"
"""The part for what is no tensor of the Program: the schedulers' state and the user's own."""

_SAVE_FOLDER = re.compile(r"save-[0-9a-f]{16}")
_DTYPE_NAMES = {np.dtype(code).name: name for name, code in SAFETENSORS_DTYPES.items()}
_PIECE_BYTES = 1 << 20


class Entry(NamedTuple):
    """Where a tensor lies."""

    part: str
    offset: int
    dtype: str
    """As safetensors spells it."""
    shape: list[int]
    sha256: str
    is_parameter: bool = False

    @property
    def type(self) -> TensorType:
        dtype = bfloat16() if self.dtype == "BF16" else np.dtype(SAFETENSORS_DTYPES[self.dtype])
        return TensorType(tuple(self.shape), dtype)


@dataclass(frozen=True)
class Shards:
    """One save. It opens a part only while it reads from it."""

    path: str
    folder: str
    parts: Mapping[str, int]
    """Each file's bytes."""
    tensors: Mapping[str, Entry]
    data_sha256: str
    random_key: int

    def path_of(self, part: str) -> str:
        return file_within(os.path.join(self.path, self.folder), part)

    def check_sizes(self) -> None:
        for part in self.parts:
            with self._reading(part):
                pass

    def tensor(self, name: str) -> Array:
        entry = self.tensors[name]
        with self._reading(entry.part, entry.offset) as reader:
            array = reader.read_array(entry.type)
            _compare(hashlib.sha256(raw_bytes(array)).hexdigest(), entry.sha256, f"'{name}'")
        return array

    def verify(self, name: str) -> None:
        """Raise if `tensor` would, without taking its memory."""
        entry, digest = self.tensors[name], hashlib.sha256()
        with self._reading(entry.part, entry.offset) as reader:
            for left in range(entry.type.nbytes, 0, -_PIECE_BYTES):
                digest.update(reader.read(min(left, _PIECE_BYTES)))
            _compare(digest.hexdigest(), entry.sha256, f"'{name}'")

    def data(self) -> Any:
        with self._reading(DATA) as reader:
            _compare(hashlib.sha256(reader.read()).hexdigest(), self.data_sha256, "it")
            reader.stream.seek(0)
            return read_state(reader)

    @contextmanager
    def _reading(self, part: str, offset: int = 0) -> Iterator[Reader]:
        if not os.path.isfile(path := self.path_of(part)):
            raise ValueError(
                f"the checkpoint '{self.path}' is incomplete: '{path}' is missing. All ranks must "
                "share the folder, and a copy needs all of it"
            )
        with reading(path) as reader:
            if reader.remaining != self.parts[part]:
                raise ValueError(
                    f"it is cut short or damaged: it has {reader.remaining} bytes, "
                    f"and was saved with {self.parts[part]}"
                )
            reader.stream.seek(reader.require(offset))
            yield reader


def _compare(found: str, recorded: object, subject: str) -> None:
    if found != recorded:
        raise ValueError(f"{subject} does not match its checksum, so the file is damaged")


def new_folder_name() -> str:
    return f"save-{secrets.token_hex(8)}"


def part_name(rank: int) -> str:
    return f"rank-{rank:05}.safetensors"


def write_safetensors(
    stream: BinaryIO, part: str, types: Mapping[str, TensorType], array_of: Callable[[str], Array]
) -> dict[str, Entry]:
    """Hold one tensor at a time, where the library would hold a copy of them all."""
    if "__metadata__" in types:
        raise ValueError("safetensors reserves the name '__metadata__'; rename that tensor")
    header: dict[str, dict[str, Any]] = {}
    end = 0
    for name in sorted(types, key=lambda x: (-types[x].dtype.itemsize, x)):  # Keeps each aligned.
        shape, dtype = types[name]
        span = [end, end := end + types[name].nbytes]
        header[name] = {"dtype": _dtype_name(dtype), "shape": list(shape), "data_offsets": span}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    start = stream.write(len(text).to_bytes(8, "little") + text)

    def written(name: str) -> str:
        stream.write(elements := raw_bytes(array_of(name)))
        return hashlib.sha256(elements).hexdigest()

    return {
        name: Entry(part, start + x["data_offsets"][0], x["dtype"], x["shape"], written(name))
        for name, x in header.items()
    }


def _dtype_name(dtype: DType) -> str:
    return "BF16" if dtype.name == "bfloat16" else _DTYPE_NAMES[dtype.name]


def write_data(path: str, data: object) -> str:
    """Return the file's SHA-256."""
    with replacing(path) as stream:
        pickles.dump(data, stream, protocol=4)
    with reading(path) as reader:
        return hashlib.sha256(reader.read()).hexdigest()


def commit(shards: Shards) -> None:
    """Make this the save that its path stands for."""
    fields = {
        "format": FORMAT,
        "version": VERSION,
        "folder": shards.folder,
        "parts": shards.parts,
        "tensors": {name: entry._asdict() for name, entry in shards.tensors.items()},
        "data_sha256": shards.data_sha256,
        "random_key": shards.random_key,
    }
    with replacing(os.path.join(shards.path, MANIFEST)) as stream:
        stream.write(json.dumps(fields | {"sha256": _digest(fields)}, indent=1).encode() + b"\n")


def _digest(fields: Mapping[str, object]) -> str:
    return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()


def has_manifest(path: str) -> bool:
    return os.path.isfile(os.path.join(path, MANIFEST))


def has_saves(path: str) -> bool:
    """Return whether a save has begun in this folder, even one that never ended."""
    return has_manifest(path) or bool(_save_folders(path))


def _save_folders(path: str) -> list[str]:
    return list(filter(_SAVE_FOLDER.fullmatch, os.listdir(path))) if os.path.isdir(path) else []


def remove_saves(path: str, kept: list[str]) -> None:
    for folder in _save_folders(path):
        if folder not in kept:
            shutil.rmtree(os.path.join(path, folder), ignore_errors=True)
    for unfinished in Path(path).glob(f".{MANIFEST}.*.tmp"):
        with suppress(OSError):
            unfinished.unlink()


def read_manifest(path: str) -> Shards:
    manifest = os.path.join(path, MANIFEST)
    if not has_manifest(path):
        reason = "No save has finished" if has_saves(path) else "No checkpoint in shards"
        raise FileNotFoundError(errno.ENOENT, f"{reason}, since this file is missing", manifest)
    with reading(manifest) as reader:
        try:
            return _decoded(path, json.loads(reader.read()))
        except (
            json.JSONDecodeError,
            UnicodeError,
            LookupError,
            TypeError,
            RecursionError,
        ) as error:
            raise ValueError(f"it is cut short or damaged ({error!r})") from error


def _decoded(path: str, fields: Any) -> Shards:
    if not isinstance(fields, dict) or fields.get("format") != FORMAT:
        raise ValueError("it is not the manifest of a checkpoint in shards")
    if fields["version"] > VERSION:
        raise ValueError(
            f"its version is {fields['version']}, and this staticflow reads up to {VERSION}"
        )
    recorded = fields.pop("sha256")
    _compare(_digest(fields), recorded, "it")
    parts = dict(fields["parts"])
    tensors = {name: Entry(**entry) for name, entry in dict(fields["tensors"]).items()}
    numbers = [fields["random_key"], *parts.values()]
    numbers += [x for entry in tensors.values() for x in (entry.offset, *entry.type.shape)]
    if not all(isinstance(x, int) and x >= 0 for x in numbers):
        raise TypeError("sizes must be natural numbers")
    if unlisted := {DATA, *(entry.part for entry in tensors.values())} - parts.keys():
        raise KeyError(*unlisted)
    if not _SAVE_FOLDER.fullmatch(fields["folder"]):
        raise KeyError(fields["folder"])
    return Shards(
        path, fields["folder"], parts, tensors, fields["data_sha256"], fields["random_key"]
    )
