"""Oxford's 102 flowers, from their archive and their two MATLAB files."""

from __future__ import annotations

import io
import tarfile

import numpy as np

from staticflow._engine.formats.files import PathLike
from staticflow._engine.graph import Array
from staticflow._engine.program import builder
from staticflow.tensor.arguments import as_choice
from staticflow.vision.datasets._common import Pictures, Transform, blaming, located
from staticflow.vision.image import pillow

_SPLITS = {"train": "tstid", "test": "trnid", "valid": "valid"}
"""Paddle trains on the larger part, which the authors meant for testing."""


def _row(path: str, name: str) -> Array:
    from scipy.io import loadmat, matlab

    try:
        return np.asarray(loadmat(path)[name][0], np.int64)
    except (KeyError, ValueError, matlab.MatReadError) as error:
        raise ValueError(f"'{path}' is no MATLAB file with '{name}'") from error


class Flowers(Pictures):
    """Photographs of flowers with labels from 1 to 102, for "train", "valid" or "test"."""

    @builder
    def __init__(
        self,
        data_file: PathLike | None = None,
        label_file: PathLike | None = None,
        setid_file: PathLike | None = None,
        mode: str = "train",
        transform: Transform = None,
        download: bool = True,
        backend: str | None = None,
    ) -> None:
        super().__init__(transform, backend)
        split = _SPLITS[as_choice("mode", mode.lower(), _SPLITS)]
        path = located(data_file, "data_file", "flowers", "102flowers.tgz")
        self.indexes = _row(located(setid_file, "setid_file", "flowers", "setid.mat"), split)
        labels = _row(located(label_file, "label_file", "flowers", "imagelabels.mat"), "labels")
        self.labels = labels[self.indexes - 1, None]
        names = [f"jpg/image_{number:05}.jpg" for number in self.indexes]
        files = dict.fromkeys(names, b"")
        with blaming(path, "the flowers"), tarfile.open(path) as archive:
            for member in archive:
                if member.name in files and (stream := archive.extractfile(member)):
                    files[member.name] = stream.read()
            if missing := [name for name in names if not files[name]]:
                raise ValueError(f"it lacks {missing[0]}")
        self._files = [files[name] for name in names]

    def _pixels(self, index: int) -> Array:
        return np.asarray(pillow().open(io.BytesIO(self._files[index])))
