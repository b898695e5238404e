"""Calls the setters of Options as a JSON object or a file says."""

from __future__ import annotations

import functools
import json
import os
import sys
from pathlib import Path

import torch

from staticflow.poptorch._errors import ConfigFileError


def apply_json(options: object, text: str, source: str) -> None:
    try:
        calls = json.loads(text)
    except ValueError as error:
        raise ValueError(f"{source} is no JSON: {error}") from None
    if not isinstance(calls, dict):
        raise ValueError(f"{source} must be a JSON object of setters and their arguments")
    for path, value in calls.items():
        try:
            setter = functools.reduce(getattr, path.split("."), options)
            if not callable(setter) or "__" in path:
                raise TypeError("that is no setter")
            setter(*(value if isinstance(value, list) else [value]))
        except (AttributeError, TypeError, ValueError) as error:
            raise ValueError(f"{source} cannot set '{path}': {error}") from error


def apply_file(options: object, path: str | os.PathLike[str]) -> None:
    scope = {"options": options, "poptorch": sys.modules[__package__], "torch": torch}
    lines = Path(path).read_text("utf-8-sig").split("\n")
    for number, line in enumerate(map(str.strip, lines), 1):
        try:
            if line and not line.startswith("#"):
                exec(f"options.{line}", scope)
        except Exception as error:
            raise ConfigFileError(f"{os.fspath(path)}, line {number}: {line}: {error}") from error
