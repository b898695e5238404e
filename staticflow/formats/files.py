"""Writing files so that a failure, or a kill, leaves each of them wholly old or wholly new."""

import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, TypeAlias

PathLike: TypeAlias = str | os.PathLike[str]


@contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """Yield a stream whose bytes replace the file `path` when the block ends without an error.

    Missing folders are made. A failure raises `OSError` with `path` and leaves the old file.
    """
    with Replacement() as replacement, replacement.writing(path) as stream:
        yield stream


class Replacement:
    """Several files, none of which is replaced until all are safely on the disk."""

    def __init__(self) -> None:
        self._cleanup = ExitStack()
        self._written: list[tuple[Path, Path]] = []

    def __enter__(self) -> "Replacement":
        return self

    @contextmanager
    def writing(self, path: PathLike) -> Iterator[BinaryIO]:
        """Yield the stream for `path`. Files are renamed in the order of these calls."""
        with _blaming(path):
            target = Path(os.path.realpath(path))  # Write through a link, as `open` does.
            if target.exists() and not target.is_file():
                with target.open("wb") as stream:  # A device or a pipe must not be renamed over.
                    yield stream
                return
            target.parent.mkdir(parents=True, exist_ok=True)
            temporary = target.with_name(f".{target.name[:40]}.{secrets.token_hex(6)}.tmp")
            with temporary.open("xb") as stream:
                self._cleanup.callback(temporary.unlink, missing_ok=True)
                with suppress(FileNotFoundError):
                    temporary.chmod(stat.S_IMODE(target.stat().st_mode))
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            self._written.append((temporary, target))

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        with self._cleanup:
            if kind is None:
                self._commit()

    def _commit(self) -> None:
        for temporary, target in self._written:
            with _blaming(target):
                os.replace(temporary, target)
        for folder in {target.parent for _, target in self._written}:
            with suppress(OSError):  # Not every file system can sync a folder.
                descriptor = os.open(folder, os.O_RDONLY)
                self._cleanup.callback(os.close, descriptor)
                os.fsync(descriptor)


@contextmanager
def _blaming(path: PathLike) -> Iterator[None]:
    """Make an `OSError` name the file that the user asked for, not a temporary or nothing."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from error
