"""Where data sets are kept, and how they get there."""

from __future__ import annotations

import os
from pathlib import Path

from staticflow.utils.download import fetch, file_name, md5file

__all__ = ["DATA_HOME", "download", "md5file"]

DATA_HOME = os.path.expanduser("~/.cache/paddle/dataset")


def download(url: str, module_name: str, md5sum: str | None, save_name: str | None = None) -> str:
    """Download into a folder of `DATA_HOME` unless the file is there, and return its path."""
    name = file_name(url)
    return str(fetch(url, Path(DATA_HOME, module_name, save_name or name), md5sum))
