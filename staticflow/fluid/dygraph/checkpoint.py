"""A model's and an optimizer's state, in two files with one prefix."""

from __future__ import annotations

import os
from typing import Any

from staticflow._engine.program import Parameter, builder
from staticflow.static.objects import load, save

__all__ = ["load_dygraph", "save_dygraph"]

_SUFFIXES = ".pdparams", ".pdopt"


@builder
def save_dygraph(state_dict: dict[str, Any], model_path: str) -> None:
    """Write a layer's state to `model_path.pdparams`, or an optimizer's to `model_path.pdopt`."""
    is_of_layer = any(isinstance(x, Parameter) for x in state_dict.values())
    save(state_dict, os.fspath(model_path) + _SUFFIXES[not is_of_layer], protocol=2)


@builder
def load_dygraph(model_path: str, keep_name_table: bool = False) -> tuple[Any, Any]:
    """Return the layer's and the optimizer's state as arrays, or None for a missing file."""
    prefix = os.fspath(model_path).removesuffix(_SUFFIXES[0]).removesuffix(_SUFFIXES[1])
    paths = [prefix + suffix for suffix in _SUFFIXES]
    if not any(map(os.path.isfile, paths)):
        raise FileNotFoundError(f"neither {paths[0]} nor {paths[1]} exists")
    weights, state = (
        load(x, return_numpy=True, keep_name_table=keep_name_table) if os.path.isfile(x) else None
        for x in paths
    )
    return weights, state
