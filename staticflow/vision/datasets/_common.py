"""What the data sets in archives share."""

from __future__ import annotations

import contextlib
import gzip
import os
import tarfile
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from staticflow._engine.formats.files import PathLike
from staticflow._engine.graph import Array
from staticflow._engine.ops import as_dtype
from staticflow._engine.program import Variable
from staticflow._engine.program.transaction import user_line
from staticflow.dataset import common
from staticflow.io import Dataset
from staticflow.tensor.arguments import as_choice
from staticflow.vision.image import get_image_backend, pillow

Transform = Callable[[Any], Any] | None


def located(given: PathLike | None, argument: str, folder: str, name: str) -> str:
    """Return the given path, or else that of the file in Paddle's cache."""
    path = os.path.expanduser(given or os.path.join(common.DATA_HOME, folder, name))
    if not os.path.isfile(path):
        raise FileNotFoundError(
            f"there is no '{path}' ({user_line()}). Data sets are not downloaded: "
            f"put {name} there, or give its path as {argument}"
        )
    return path


@contextlib.contextmanager
def blaming(path: str, contents: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, EOFError, gzip.BadGzipFile, tarfile.TarError, zlib.error) as error:
        raise ValueError(f"'{path}' does not hold {contents}: {error}") from error


class Pictures(Dataset):
    """A sample is a transformed picture and an int64 label."""

    labels: Array

    def __init__(self, transform: Transform, backend: str | None) -> None:
        self.backend = as_choice("backend", backend or get_image_backend(), ("pil", "cv2"))
        self.transform, self.dtype = transform, as_dtype(None)

    def _pixels(self, index: int) -> Array:
        raise NotImplementedError

    def __getitem__(self, idx: int) -> tuple[Any, Array]:
        image: Any = np.array(self._pixels(idx))
        if self.backend == "pil":
            image = pillow().fromarray(image.astype(np.uint8))
        if self.transform is not None:
            image = self.transform(image)
        if self.backend == "cv2" and not (
            isinstance(image, Variable) and image.dtype == self.dtype
        ):
            image = image.astype(self.dtype)
        return image, np.array(self.labels[idx], np.int64)

    def __len__(self) -> int:
        return len(self.labels)
