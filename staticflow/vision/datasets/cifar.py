"""CIFAR-10 and CIFAR-100, from their archives of pickles."""

from __future__ import annotations

import io
import tarfile
from pathlib import PurePosixPath

import numpy as np

from staticflow._engine.formats import pickles
from staticflow._engine.formats.files import PathLike, reading
from staticflow._engine.graph import Array
from staticflow._engine.program import builder
from staticflow.tensor.arguments import as_choice
from staticflow.vision.datasets._common import Pictures, Transform, blaming, located


def _batch(data: bytes, label_key: str) -> tuple[Array, Array]:
    with reading(io.BytesIO(data)) as reader:
        loaded = pickles.load(reader)
    items = loaded.items() if isinstance(loaded, dict) else ()
    fields = {key.decode() if isinstance(key, bytes) else key: x for key, x in items}
    pixels, labels = fields.get("data"), fields.get(label_key, fields.get("labels"))
    if not (isinstance(pixels, np.ndarray) and isinstance(labels, list | np.ndarray)):
        raise ValueError(f"a batch lacks 'data' or '{label_key}'")
    if not all(isinstance(x, int | np.integer) for x in labels):
        raise ValueError("a label is no integer")
    return pixels.reshape(len(labels), 3, 32, 32), np.array(labels, np.int64)


class Cifar10(Pictures):
    """Colour pictures of 32 by 32 in ten classes, from `data_file` or from Paddle's cache."""

    _ARCHIVE, _LABELS = "cifar-10-python.tar.gz", "labels"
    _TRAINING, _TESTING = "data_batch", "test_batch"

    @builder
    def __init__(
        self,
        data_file: PathLike | None = None,
        mode: str = "train",
        transform: Transform = None,
        download: bool = True,
        backend: str | None = None,
    ) -> None:
        super().__init__(transform, backend)
        self.mode = as_choice("mode", mode.lower(), ("train", "test"))
        self.data_file = located(data_file, "data_file", "cifar", self._ARCHIVE)
        stem, batches = self._TRAINING if self.mode == "train" else self._TESTING, {}
        with blaming(self.data_file, self._ARCHIVE), tarfile.open(self.data_file) as archive:
            for member in archive:
                is_wanted = member.isfile() and PurePosixPath(member.name).name.startswith(stem)
                if is_wanted and (stream := archive.extractfile(member)):
                    batches[member.name] = _batch(stream.read(), self._LABELS)
            if not batches:
                raise ValueError(f"no file's name starts with '{stem}'")
        parts = zip(*(batches[name] for name in sorted(batches)), strict=True)
        self._planes, self.labels = map(np.concatenate, parts)

    def _pixels(self, index: int) -> Array:
        return np.asarray(self._planes[index]).transpose(1, 2, 0)


class Cifar100(Cifar10):
    """Pictures like those of `Cifar10`, in a hundred classes."""

    _ARCHIVE, _LABELS = "cifar-100-python.tar.gz", "fine_labels"
    _TRAINING, _TESTING = "train", "test"
