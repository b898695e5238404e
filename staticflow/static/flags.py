"""Paddle's global flags. They tune its kernels and allocators, so here they are only kept."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from staticflow.tensor.arguments import reject_unsupported

_flags: dict[str, Any] = {"FLAGS_check_nan_inf": False}


def set_flags(flags: Mapping[str, Any]) -> None:
    """Record values by name. None changes a run, and `FLAGS_check_nan_inf` must stay off."""
    if not isinstance(flags, Mapping):
        raise TypeError(f"set_flags takes a dict, not {type(flags).__name__}")
    if wrong := [name for name in flags if not str(name).startswith("FLAGS_")]:
        raise ValueError(f"the name of a flag starts with FLAGS_, unlike {wrong}")
    reject_unsupported(FLAGS_check_nan_inf=flags.get("FLAGS_check_nan_inf"))
    _flags.update(flags)


def get_flags(flags: str | Sequence[str]) -> dict[str, Any]:
    """Return what `set_flags` recorded for one name, or for several."""
    names = [flags] if isinstance(flags, str) else flags
    if unset := [name for name in names if name not in _flags]:
        raise ValueError(f"{unset} have no value until set_flags gives them one")
    return {name: _flags[name] for name in names}
