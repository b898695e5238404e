"""NumPy's `.npz` files, with any names and without pickles."""

from __future__ import annotations

import tokenize
import zipfile
import zlib
from collections.abc import Mapping

import numpy as np

from staticflow._engine.formats.files import replacing
from staticflow._engine.graph import Array, as_bits

_DAMAGE = ValueError, EOFError, NotImplementedError, RuntimeError, OverflowError, MemoryError
_DAMAGE_TO_PARTS = zipfile.BadZipFile, zlib.error, tokenize.TokenError, SyntaxError, TypeError


def read_npz(path: str) -> dict[str, Array]:
    with open(path, "rb") as stream:
        try:
            with zipfile.ZipFile(stream) as archive:
                return {
                    name.removesuffix(".npy"): np.lib.format.read_array(archive.open(name))
                    for name in archive.namelist()
                }
        except (OSError, *_DAMAGE, *_DAMAGE_TO_PARTS) as error:
            raise ValueError(
                f"cannot read arrays from {path} ({error}); write it with "
                "numpy.savez(path, name=array)"
            ) from None


def write_npz(path: str, arrays: Mapping[str, Array]) -> None:
    """`numpy.savez` takes names as keyword arguments, and so cannot store one called "file"."""
    with replacing(path) as stream, zipfile.ZipFile(stream, "w") as archive:
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, as_bits(np.asarray(array)))
