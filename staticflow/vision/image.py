"""Reading pictures from files, with Pillow."""

from __future__ import annotations

import importlib
from typing import Any

import numpy as np

from staticflow._engine.eager.tensor import tensor_of
from staticflow._engine.formats.files import PathLike
from staticflow._extras import require
from staticflow.tensor.arguments import as_choice

_BACKENDS = ("pil", "cv2", "tensor")
_backend = "pil"


def pillow(module: str = "Image") -> Any:
    """Return one of Pillow's modules."""
    try:
        return importlib.import_module(f"PIL.{module}")
    except ModuleNotFoundError:
        require("vision", "The image backend 'pil', like reading a picture's file,")
        raise


def set_image_backend(backend: str) -> None:
    """Choose what pictures are read as: "pil" images, "cv2" for NumPy arrays, or "tensor"."""
    global _backend
    _backend = as_choice("backend", backend, _BACKENDS)


def get_image_backend() -> str:
    """Return the choice of `set_image_backend`, at first "pil"."""
    return _backend


def image_load(path: PathLike, backend: str | None = None) -> Any:
    """Read a picture. An array is HWC with blue first, as in OpenCV, and a tensor CHW in RGB."""
    backend = as_choice("backend", backend or _backend, _BACKENDS)
    if backend == "pil":
        return pillow().open(path)
    with pillow().open(path) as image:
        rgb = np.asarray(pillow("ImageOps").exif_transpose(image).convert("RGB"))
    return rgb[..., ::-1].copy() if backend == "cv2" else tensor_of(rgb.transpose(2, 0, 1).copy())
