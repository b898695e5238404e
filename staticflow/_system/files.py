"""Files that reach the disk whole, and folders that only their owner can write."""

from __future__ import annotations

import errno
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

_SECONDS_BEFORE_EACH_RETRY = (0.01, 0.03, 0.1, 0.3, 0.6) if sys.platform == "win32" else ()


def sync_file(stream: BinaryIO) -> None:
    """Return once what was written would survive a power cut."""
    stream.flush()
    if sys.platform == "darwin":  # Its fsync leaves the data in the drive's own cache.
        import fcntl

        with suppress(OSError):  # Not every file system has this.
            fcntl.fcntl(stream, fcntl.F_FULLFSYNC)
            return
    os.fsync(stream.fileno())


def sync_folder(path: Path) -> None:
    """Do the same for the names in a folder, where the system can."""
    with suppress(OSError), _descriptor(path, os.O_RDONLY) as folder:
        os.fsync(folder)


def replace(source: Path, target: Path) -> None:
    """Rename in one step. Windows refuses while a file is open, as a virus scanner's is briefly."""
    for seconds in _SECONDS_BEFORE_EACH_RETRY:
        with suppress(PermissionError):
            return os.replace(source, target)
        time.sleep(seconds)
    os.replace(source, target)


def user_id() -> str:
    return os.environ.get("USERNAME", "user") if sys.platform == "win32" else str(os.geteuid())


class Folder(NamedTuple):
    """An open folder, which stays the same one whatever happens to its path.

    Windows cannot hold one open, so there it is only a path.
    """

    descriptor: int | None
    path: Path = Path()

    def names(self) -> list[str]:
        return os.listdir(self.path if self.descriptor is None else self.descriptor)

    def status(self, name: str) -> os.stat_result:
        return os.stat(self.path / name, dir_fd=self.descriptor)

    def read(self, name: str) -> bytes:
        """Read a file, and make now the time of its last change."""
        with open(name, "rb", opener=self._open) as file:
            content = file.read()
        with suppress(OSError):
            os.utime(self.path / name, dir_fd=self.descriptor)
        return content

    def write(self, name: str, content: bytes) -> None:
        """Readers see the whole file or none. It is not synced."""
        temporary, at = f"{name}.{os.getpid()}.tmp", self.descriptor
        try:
            with open(temporary, "wb", opener=self._open) as file:
                file.write(content)
            if at is None:
                replace(self.path / temporary, self.path / name)
            else:
                os.replace(temporary, name, src_dir_fd=at, dst_dir_fd=at)
        finally:
            with suppress(OSError):
                self.remove(temporary)

    def remove(self, name: str) -> None:
        os.unlink(self.path / name, dir_fd=self.descriptor)

    def _open(self, name: str, flags: int) -> int:
        return os.open(self.path / name, flags, 0o600, dir_fd=self.descriptor)


@contextmanager
def private_folder(parent: Path, name: str, create: bool) -> Iterator[Folder]:
    """Open `parent / name`, or raise OSError if another user could have written in `parent`.

    On Windows a new `parent` is private too, but the rights to an old one are not examined.
    """
    if create:
        parent.mkdir(0o700, parents=True, exist_ok=True)
    if sys.platform == "win32":
        if create:
            (parent / name).mkdir(exist_ok=True)
        yield Folder(None, parent / name)
        return
    flags = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
    with _descriptor(parent, flags) as outer:
        status = os.fstat(outer)
        if status.st_uid != os.geteuid() or status.st_mode & 0o077:
            raise PermissionError(errno.EACCES, f"other users have access to {parent.name}")
        if create:
            with suppress(FileExistsError):
                os.mkdir(name, 0o700, dir_fd=outer)
        with _descriptor(name, flags, outer) as inner:
            yield Folder(inner)


@contextmanager
def _descriptor(path: Path | str, flags: int, parent: int | None = None) -> Iterator[int]:
    descriptor = os.open(path, flags, dir_fd=parent)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
