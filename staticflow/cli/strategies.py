"""The strategy that a file and the flags describe together."""

from __future__ import annotations

import argparse
import json
import re
import sys
from pathlib import Path
from typing import Any

from staticflow._engine.formats.files import replacing
from staticflow._engine.strategy.data import as_meant, strategy_from
from staticflow._engine.strategy.options import OPTIONS

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_SECTIONS = {"graph_config", "pipelining_config", "precision_config", "options"}
"""Tables named after IpuStrategy's setters. Their options may also stand at the top."""


def given_options(arguments: argparse.Namespace) -> dict[str, Any]:
    flags = {name: x for name, x in vars(arguments).items() if name in OPTIONS and x is not None}
    flags |= dict(as_meant(*pair) for pair in arguments.set)
    stored = read_options(Path(arguments.strategy)) if arguments.strategy else {}
    options = stored | dict(_switches(flags)) | flags
    if "replicated_graph_count" in flags:
        options.setdefault("num_ipus", flags["replicated_graph_count"])
    return options


def _switches(flags: dict[str, Any]) -> list[tuple[str, bool]]:
    """Return the options that the flags would be useless without."""
    needs = {
        "replicated_graph_count": "enable_replicated_graphs",
        "accumulation_factor": "enable_gradient_accumulation",
    }
    switches = [(switch, flags[count] != 1) for count, switch in needs.items() if count in flags]
    shards = flags.get("enable_pipelining") or flags.get("need_avg_shard")
    return switches + ([("enable_manual_shard", True)] if shards else [])


def read_options(path: Path) -> dict[str, Any]:
    raw = path.read_bytes()
    try:
        text = raw.decode(json.detect_encoding(raw))
        if not text.strip():
            raise ValueError("the file is empty")
        if text.lstrip().startswith("{") or path.suffix.lower() == ".json":
            tables = json.loads(text, object_pairs_hook=_without_repeats)
        else:
            tables = tomllib.loads(text)
        options = _flattened(tables) if isinstance(tables, dict) else tables
        strategy_from(options)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"cannot read the strategy in {path}: {error}") from None
    return options


def write_options(path: Path, options: dict[str, Any]) -> None:
    if path.suffix.lower() == ".json":
        lines = [json.dumps(options, indent=2)]
    else:
        lines = [_toml_pair(name, value) for name, value in options.items()]
    with replacing(path) as stream:
        stream.write("".join(f"{line}\n" for line in lines).encode())


def _toml_pair(key: object, value: object) -> str:
    name = str(key) if re.fullmatch(r"\w+", str(key), re.ASCII) else _toml(str(key))
    return f"{name} = {_toml(value)}"


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return f"{{{', '.join(_toml_pair(*pair) for pair in value.items())}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(_toml, value))}]"
    if isinstance(value, str):
        return json.dumps(value, ensure_ascii=False).replace("\x7f", r"\u007f")
    return repr(value).lower()


def _flattened(tables: dict[str, Any]) -> dict[str, Any]:
    """Open the sections, and restore names with a dot, which TOML takes for tables."""
    pairs: list[tuple[str, Any]] = []
    for name, value in tables.items():
        if isinstance(value, dict) and name in _SECTIONS:
            pairs += _flattened(value).items()
        elif isinstance(value, dict) and any(option.startswith(f"{name}.") for option in OPTIONS):
            pairs += _flattened({f"{name}.{key}": item for key, item in value.items()}).items()
        else:
            pairs.append(as_meant(name, value))
    return _without_repeats(pairs)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    table: dict[str, Any] = {}
    for name, value in pairs:
        if name in table:
            raise ValueError(f"{name!r} is set twice")
        table[name] = value
    return table
