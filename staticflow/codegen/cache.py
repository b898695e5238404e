"""Machine code on disk, by content. The cache may fail in any way without changing a result."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import warnings
from pathlib import Path

_DIGEST_BYTES = 32
_warned = False


def directory() -> Path:
    if chosen := os.environ.get("STATICFLOW_CACHE_DIR"):
        return Path(chosen).expanduser()
    import platformdirs

    return platformdirs.user_cache_path("staticflow")


@functools.cache
def _generator_digest() -> bytes:
    """Identify the code that writes the machine code, so that any edit to it misses."""
    package = Path(__file__).parent.parent
    digest = hashlib.sha256()
    for folder in ("graph", "codegen"):
        for path in sorted((package / folder).rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.digest()


def name_for(*description: object) -> str:
    return hashlib.sha256(_generator_digest() + repr(description).encode()).hexdigest()[:40]


def _checksum(name: str, payload: bytes) -> bytes:
    return hashlib.sha256(name.encode() + payload).digest()


def read(name: str) -> bytes | None:
    """Return the entry, or None if it is absent, damaged or was written under another name."""
    try:
        stored = (directory() / name).read_bytes()
    except OSError:
        return None
    payload = stored[_DIGEST_BYTES:]
    return payload if stored[:_DIGEST_BYTES] == _checksum(name, payload) else None


def write(name: str, payload: bytes) -> None:
    global _warned
    folder = directory()
    temporary = folder / f"{name}.{os.getpid()}.tmp"
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        temporary.write_bytes(_checksum(name, payload) + payload)
        temporary.replace(folder / name)
    except OSError as error:
        with contextlib.suppress(OSError):
            temporary.unlink()
        if not _warned:
            _warned = True
            warnings.warn(
                f"cannot write to the kernel cache in {folder} ({error.strerror}), so kernels will "
                "be compiled again next time; set STATICFLOW_CACHE_DIR to a writable folder",
                RuntimeWarning,
                stacklevel=2,
            )
