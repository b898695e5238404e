"""Writes that leave each file wholly old or wholly new, and reads that distrust the file."""

import errno
import io
import os
import secrets
import stat
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, TypeAlias

from staticflow._engine.graph import Array, TensorType
from staticflow._engine.program.store import aligned_empty
from staticflow._system.files import replace, sync_file, sync_folder

PathLike: TypeAlias = str | os.PathLike[str]

_PIECE_BYTES = 1 << 18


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
            if target.exists() and not os.access(target, os.W_OK):  # A rename would not ask.
                raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
            target.parent.mkdir(parents=True, exist_ok=True)
            temporary = target.with_name(f".{target.name[:40]}.{secrets.token_hex(6)}.tmp")
            with temporary.open("xb") as stream:
                self._cleanup.callback(temporary.unlink, missing_ok=True)
                with suppress(FileNotFoundError):
                    temporary.chmod(stat.S_IMODE(target.stat().st_mode))
                yield stream
                sync_file(stream)
            self._written.append((temporary, target))

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        with self._cleanup:
            if kind is None:
                self._commit()

    def _commit(self) -> None:
        for temporary, target in self._written:
            with _blaming(target):
                replace(temporary, target)
        for folder in {target.parent for _, target in self._written}:
            sync_folder(folder)


@contextmanager
def _blaming(path: PathLike) -> Iterator[None]:
    """Make an `OSError` name the file that the user asked for, not a temporary or nothing."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from error


def as_path(given: object) -> str:
    """Return a path that names a file, or the prefix of several, and not only a folder."""
    if not isinstance(given, str | os.PathLike):
        raise TypeError(f"a path must be a string or a Path, not {type(given).__name__}")
    path = os.fsdecode(given)
    if not os.path.basename(path):
        raise ValueError(f"the path {path!r} must end in a name, as 'folder/model' does")
    return path


def file_within(folder: str, name: str) -> str:
    """Return the path for a variable's name, which may have slashes but cannot leave the folder."""
    if Path(name).anchor or os.pardir in Path(name).parts:
        raise ValueError(f"the name {name!r} would lead out of the folder '{folder}'")
    return os.path.join(folder, name)


def first_file(candidates: Iterable[str]) -> str:
    tried = list(dict.fromkeys(candidates))
    for path in tried:
        if os.path.isfile(path):
            return path
    others = f" (also tried {', '.join(map(repr, tried[1:]))})" if tried[1:] else ""
    raise FileNotFoundError(errno.ENOENT, f"No such file{others}", tried[0])


class Reader:
    """A stream that refuses a length beyond its end, before anything is allocated for it."""

    def __init__(self, stream: BinaryIO) -> None:
        self.stream = stream
        start = stream.tell()
        self._end = stream.seek(0, os.SEEK_END)
        stream.seek(start)
        self.readline = stream.readline

    @property
    def remaining(self) -> int:
        return self._end - self.stream.tell()

    def require(self, count: int) -> int:
        if not 0 <= count <= self.remaining:
            raise ValueError(
                f"it is cut short or damaged: {count} bytes are needed at byte "
                f"{self.stream.tell()}, but {self.remaining} are left"
            )
        return count

    def read(self, count: int | None = None) -> bytes:
        return self.stream.read(self.remaining if count is None else self.require(count))

    def read_array(self, type: TensorType) -> Array:
        """Read into memory that a Scope can keep as it is."""
        self.require(type.nbytes)
        array = aligned_empty(type)
        memory = array.reshape(-1).view("uint8")
        for start in range(0, type.nbytes, _PIECE_BYTES):
            piece = memory[start : start + _PIECE_BYTES]
            piece.data[:] = self.stream.read(len(piece))
        return array

    def peek(self, count: int) -> bytes:
        head = self.stream.read(count)
        self.stream.seek(-len(head), os.SEEK_CUR)
        return head


@contextmanager
def reading(source: str | bytes | BinaryIO) -> Iterator[Reader]:
    """Read a file, bytes or a stream. A complaint about the contents says which it was."""
    with ExitStack() as stack:
        if isinstance(source, str):
            name, reader = f"'{source}'", Reader(stack.enter_context(open(source, "rb")))
        else:
            reader = Reader(io.BytesIO(source) if isinstance(source, bytes) else source)
            name = f"these {reader.remaining} bytes"
        try:
            if not reader.remaining and isinstance(source, str):
                raise ValueError("it is empty")
            yield reader
        except (ValueError, NotImplementedError) as error:
            kind = ValueError if isinstance(error, ValueError) else NotImplementedError
            raise kind(f"cannot load {name}: {error}") from error
