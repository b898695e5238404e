"""Fetches a file once, and keeps it."""

from __future__ import annotations

import hashlib
import os
import shutil
import tarfile
import tempfile
import urllib.parse
import urllib.request
import zipfile
from pathlib import Path

from staticflow._engine.formats.files import PathLike

__all__ = ["get_path_from_url", "get_weights_path_from_url"]

WEIGHTS_HOME = os.path.expanduser("~/.cache/paddle/hapi/weights")
_SECONDS_OF_SILENCE = 60


def is_url(path: str) -> bool:
    return path.startswith(("http://", "https://"))


def get_weights_path_from_url(url: str, md5sum: str | None = None) -> str:
    """Do `get_path_from_url` into the folder where Paddle keeps weights."""
    return get_path_from_url(url, WEIGHTS_HOME, md5sum)


def get_path_from_url(
    url: str,
    root_dir: PathLike,
    md5sum: str | None = None,
    check_exist: bool = True,
    decompress: bool = True,
    method: str = "get",
) -> str:
    """Download into `root_dir` unless the file is there, and return its path.

    For a tar or zip archive, the result is what it unpacks to.
    """
    if method not in ("get", "wget"):
        raise ValueError(f"method must be 'get' or 'wget', not {method!r}")
    path = fetch(url, Path(root_dir, file_name(url)), md5sum, check_exist)
    is_archive = tarfile.is_tarfile(path) or zipfile.is_zipfile(path)
    return str(_unpacked(path) if decompress and is_archive else path)


def md5file(fname: PathLike) -> str:
    """Return the MD5 sum of a file, in hexadecimal digits."""
    digest = hashlib.md5(usedforsecurity=False)
    with open(fname, "rb") as stream:
        while chunk := stream.read(1 << 20):
            digest.update(chunk)
    return digest.hexdigest()


def file_name(url: str) -> str:
    name = Path(urllib.parse.urlsplit(url).path).name
    if not is_url(url) or name in ("", ".."):
        raise ValueError(f"expected the http or https address of a file, not {url!r}")
    return name


def fetch(url: str, path: Path, md5sum: str | None, may_keep: bool = True) -> Path:
    """Have a whole and correct copy at `path`, or raise and leave what is there."""
    if may_keep and path.exists() and md5sum in (None, md5sum and md5file(path)):
        return path
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        partial = Path(folder, path.name)
        try:
            with urllib.request.urlopen(url, timeout=_SECONDS_OF_SILENCE) as source:
                with partial.open("wb") as target:
                    shutil.copyfileobj(source, target)
                if source.length:
                    raise OSError(f"the last {source.length} bytes did not arrive")
        except OSError as error:
            raise RuntimeError(f"cannot download {url} ({error}); put it at '{path}'") from error
        if md5sum is not None and (found := md5file(partial)) != md5sum:
            raise RuntimeError(f"{url} has the MD5 sum {found}, and not {md5sum}")
        partial.replace(path)
    return path


def _unpacked(archive: Path) -> Path:
    """An archive with one entry at its top unpacks beside itself, and any other into a folder."""
    with tempfile.TemporaryDirectory(dir=archive.parent) as temporary:
        folder = Path(temporary, archive.stem if archive.suffix else f"{archive.name}_files")
        folder.mkdir()
        if tarfile.is_tarfile(archive):
            with tarfile.open(archive) as tar:
                tar.extractall(folder, filter="data")
        else:
            with zipfile.ZipFile(archive) as zipped:
                zipped.extractall(folder)
        tops = list(folder.iterdir())
        made = tops[0] if len(tops) == 1 and tops[0].name != archive.name else folder
        target = archive.with_name(made.name)
        if made.is_dir() and target.is_dir():
            shutil.copytree(made, target, dirs_exist_ok=True)
        else:
            made.replace(target)
    return target
