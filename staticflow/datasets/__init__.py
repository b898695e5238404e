"""Real data that ships with the package, for examples. NOTICE gives its credit and licence."""

from __future__ import annotations

from importlib import resources

import numpy as np
from numpy.typing import NDArray

__all__ = ["load_digits"]

_FULL_INK = 16


def load_digits() -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    """Return 1,797 handwritten digits: images [1797, 1, 8, 8] from 0 to 1, and labels [1797].

    They are E. Alpaydin and C. Kaynak's, from the UCI Machine Learning Repository (CC BY 4.0).
    """
    with (resources.files(__name__) / "digits.npz").open("rb") as file, np.load(file) as digits:
        images = digits["images"][:, np.newaxis].astype(np.float32) / _FULL_INK
        return images, digits["labels"].astype(np.int64)
