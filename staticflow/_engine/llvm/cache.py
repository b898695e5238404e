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
from collections.abc import Callable, Iterator
from pathlib import Path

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
    return Path(tempfile.gettempdir(), f"staticflow-{os.geteuid()}")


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


def _shelf(name: str) -> str:
    return f"{int(name, 16) % _SHELVES:02x}"


@contextlib.contextmanager
def _opened(path: Path | str, parent: int | None = None) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def _shelf_for(name: str, create: bool = False) -> Iterator[int]:
    """Entries get executed, so they must lie where nobody else could have put them."""
    own = directory() / f"kernels-{os.geteuid()}"
    if create:
        own.mkdir(0o700, parents=True, exist_ok=True)
    with _opened(own) as folder:
        status = os.fstat(folder)
        if status.st_uid != os.geteuid() or status.st_mode & 0o077:
            raise PermissionError(errno.EACCES, f"other users have access to {own.name}")
        if create:
            with contextlib.suppress(FileExistsError):
                os.mkdir(_shelf(name), 0o700, dir_fd=folder)
        with _opened(_shelf(name), folder) as shelf:
            yield shelf


def _opener(shelf: int) -> Callable[[str, int], int]:
    return functools.partial(os.open, mode=0o600, dir_fd=shelf)


def read(name: str) -> bytes | None:
    """Return the entry, or None if it is absent, damaged or was written under another name."""
    try:
        with _shelf_for(name) as shelf, open(name, "rb", opener=_opener(shelf)) as file:
            stored = file.read()
            with contextlib.suppress(OSError):
                os.utime(file.fileno())
    except OSError:
        return None
    payload = stored[_DIGEST_BYTES:]
    return payload if stored[:_DIGEST_BYTES] == _checksum(name, payload) else None


def write(name: str, payload: bytes) -> None:
    global _warned
    try:
        with _shelf_for(name, create=True) as shelf:
            _put(shelf, name, _checksum(name, payload) + payload)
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


def _put(shelf: int, name: str, content: bytes) -> None:
    temporary = f"{name}.{os.getpid()}.tmp"
    try:
        with open(temporary, "wb", opener=_opener(shelf)) as file:
            file.write(content)
        os.replace(temporary, name, src_dir_fd=shelf, dst_dir_fd=shelf)
    finally:
        with contextlib.suppress(OSError):
            os.unlink(temporary, dir_fd=shelf)


def _trim(shelf: int) -> None:
    """Keep the entries that were used last. Another process may be doing the same."""
    found = {}
    for name in os.listdir(shelf):
        with contextlib.suppress(FileNotFoundError):
            found[name] = os.stat(name, dir_fd=shelf)
    room = MAX_BYTES // _SHELVES
    for name in sorted(found, key=lambda name: -found[name].st_mtime_ns):
        room -= math.ceil(found[name].st_size / _BLOCK_BYTES) * _BLOCK_BYTES
        if room < 0:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(name, dir_fd=shelf)
