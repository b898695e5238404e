"""MNIST and Fashion-MNIST, from their IDX files."""

from __future__ import annotations

import gzip
import math
from pathlib import Path

import numpy as np

from staticflow._engine.formats.files import PathLike
from staticflow._engine.graph import Array
from staticflow._engine.program import builder
from staticflow.tensor.arguments import as_choice
from staticflow.vision.datasets._common import Pictures, Transform, blaming, located


def _read_idx(path: str, rank: int) -> Array:
    with blaming(path, f"an IDX array of bytes with {rank} axes"):
        data = Path(path).read_bytes()
        data = gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data
        if data[:4] != bytes([0, 0, 8, rank]):
            raise ValueError(f"it starts with {data[:4]!r}")
        shape, body = np.frombuffer(data, ">u4", rank, 4).tolist(), memoryview(data)[4 * rank + 4 :]
        if len(body) != math.prod(shape):
            raise ValueError(f"{len(body)} bytes are no array of shape {shape}")
        return np.frombuffer(body, np.uint8).reshape(shape)


class MNIST(Pictures):
    """Handwritten digits in grey, 28 by 28, from the given files or from Paddle's cache."""

    NAME = "mnist"

    @builder
    def __init__(
        self,
        image_path: PathLike | None = None,
        label_path: PathLike | None = None,
        mode: str = "train",
        transform: Transform = None,
        download: bool = True,
        backend: str | None = None,
    ) -> None:
        super().__init__(transform, backend)
        self.mode = as_choice("mode", mode.lower(), ("train", "test"))
        part = "train" if self.mode == "train" else "t10k"
        images, labels = f"{part}-images-idx3-ubyte.gz", f"{part}-labels-idx1-ubyte.gz"
        self.image_path = located(image_path, "image_path", self.NAME, images)
        self.label_path = located(label_path, "label_path", self.NAME, labels)
        pictures = _read_idx(self.image_path, 3)
        self._shape = pictures.shape[1:]
        self.images = pictures.reshape(len(pictures), math.prod(self._shape))
        self.labels = _read_idx(self.label_path, 1).astype(np.int64)[:, None]
        if len(self.images) != len(self.labels):
            raise ValueError(f"{len(self.images)} pictures cannot have {len(self.labels)} labels")

    def _pixels(self, index: int) -> Array:
        return np.asarray(self.images[index], np.float32).reshape(self._shape)


class FashionMNIST(MNIST):
    """Clothes of ten kinds, in the form of `MNIST`."""

    NAME = "fashion-mnist"
