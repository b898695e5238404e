"""Pictures in a tree of folders."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from staticflow._engine.formats.files import PathLike
from staticflow._engine.program.transaction import user_line
from staticflow.io import Dataset
from staticflow.vision.datasets._common import Transform
from staticflow.vision.image import get_image_backend, pillow

IMG_EXTENSIONS = (".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")


def _read_rgb(path: str) -> Any:
    with pillow().open(path) as image:
        rgb = image.convert("RGB")
    return np.array(rgb) if get_image_backend() == "cv2" else rgb


class _Folder(Dataset):
    def __init__(
        self,
        root: PathLike,
        loader: Callable[[str], Any] | None = None,
        extensions: Sequence[str] | None = None,
        transform: Transform = None,
        is_valid_file: Callable[[str], bool] | None = None,
    ) -> None:
        self.root, self.loader, self.transform = root, loader or _read_rgb, transform
        self.extensions = extensions or (("",) if is_valid_file else IMG_EXTENSIONS)
        if not os.path.isdir(top := os.path.expanduser(root)):
            raise FileNotFoundError(f"there is no folder '{top}' ({user_line()})")
        endings = tuple(x.lower() for x in np.atleast_1d(self.extensions))

        def files_in(folder: str) -> list[str]:
            walk = sorted(os.walk(folder, followlinks=True))
            paths = (os.path.join(place, x) for place, _, names in walk for x in sorted(names))
            return list(filter(is_valid_file, (x for x in paths if x.lower().endswith(endings))))

        self.samples = self._samples(top, files_in)
        if not self.samples:
            raise RuntimeError(
                f"{type(self).__name__} ({user_line()}) finds no samples under '{top}'"
                + ("" if is_valid_file else f"; it looks for {', '.join(endings)}")
            )

    def _samples(self, top: str, files_in: Callable[[str], list[str]]) -> list[Any]:
        return files_in(top)

    def _picture(self, path: str) -> Any:
        return self.loader(path) if self.transform is None else self.transform(self.loader(path))

    def __len__(self) -> int:
        return len(self.samples)


class ImageFolder(_Folder):
    """Every picture below `root`, each in a list of its own."""

    def __getitem__(self, index: int) -> list[Any]:
        return [self._picture(self.samples[index])]


class DatasetFolder(_Folder):
    """Pictures and their classes, which are the folders in `root` in the order of their names."""

    def _samples(self, top: str, files_in: Callable[[str], list[str]]) -> list[Any]:
        self.classes = sorted(x for x in os.listdir(top) if os.path.isdir(os.path.join(top, x)))
        self.class_to_idx = {name: number for number, name in enumerate(self.classes)}
        folders = [os.path.join(top, name) for name in self.classes]
        samples = [(path, number) for number, x in enumerate(folders) for path in files_in(x)]
        self.targets = [number for _, number in samples]
        return samples

    def __getitem__(self, index: int) -> tuple[Any, int]:
        path, number = self.samples[index]
        return self._picture(path), number
