"""Machine code on disk, by content. The cache may fail in any way without changing a result."""

from __future__ import annotations

import contextlib
import errno
import functools
import hashlib
import math
import os
import tempfile
import warnings
from pathlib import Path

from staticflow._system.files import Folder, private_folder, user_id

MAX_BYTES = 256 << 20
_SHELVES = 256
"""Each holds its share of the bytes, so a write need not look at the whole cache."""
_BLOCK_BYTES = 4096
_DIGEST_BYTES = 32
_warned = False


def directory() -> Path:
    """Raise OSError if there is none. A user without a home gets a temporary folder."""
    if chosen := os.environ.get("STATICFLOW_CACHE_DIR"):
        if (expanded := os.path.expanduser(chosen)).startswith("~"):
            raise FileNotFoundError(errno.ENOENT, "there is no such home directory", chosen)
        return Path(expanded)
    import platformdirs

    with contextlib.suppress(RuntimeError, KeyError):
        if (usual := platformdirs.user_cache_path("staticflow")).is_absolute():
            return usual
    return Path(tempfile.gettempdir(), f"staticflow-{user_id()}")


@functools.cache
def _generator_digest() -> bytes:
    """Identify the whole engine, so that no edit and no move can meet stale machine code."""
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.digest()


def name_for(*description: object) -> str:
    return hashlib.sha256(_generator_digest() + repr(description).encode()).hexdigest()[:40]


def _checksum(name: str, payload: bytes) -> bytes:
    return hashlib.sha256(name.encode() + payload).digest()


def _shelf_for(name: str, create: bool = False) -> contextlib.AbstractContextManager[Folder]:
    """Entries get executed, so they must lie where nobody else could have put them."""
    own = directory() / f"kernels-{user_id()}"
    return private_folder(own, f"{int(name, 16) % _SHELVES:02x}", create)


def read(name: str) -> bytes | None:
    """Return the entry, or None if it is absent, damaged or was written under another name."""
    try:
        with _shelf_for(name) as shelf:
            stored = shelf.read(name)
    except OSError:
        return None
    payload = stored[_DIGEST_BYTES:]
    return payload if stored[:_DIGEST_BYTES] == _checksum(name, payload) else None


def write(name: str, payload: bytes) -> None:
    global _warned
    try:
        with _shelf_for(name, create=True) as shelf:
            shelf.write(name, _checksum(name, payload) + payload)
            _trim(shelf)
    except OSError as error:
        if not _warned:
            _warned = True
            place = error.filename
            with contextlib.suppress(OSError):
                place = directory()
            warnings.warn(
                f"cannot write to the kernel cache in {place} ({error.strerror}), so kernels "
                "will be compiled again next time; set STATICFLOW_CACHE_DIR to a writable folder "
                "of your own",
                RuntimeWarning,
                stacklevel=2,
            )


def _trim(shelf: Folder) -> None:
    """Keep the entries that were used last. Another process may be doing the same."""
    found = {}
    for name in shelf.names():
        with contextlib.suppress(FileNotFoundError):
            found[name] = shelf.status(name)
    room = MAX_BYTES // _SHELVES
    for name in sorted(found, key=lambda name: -found[name].st_mtime_ns):
        room -= math.ceil(found[name].st_size / _BLOCK_BYTES) * _BLOCK_BYTES
        if room < 0:
            with contextlib.suppress(FileNotFoundError):
                shelf.remove(name)
