"""A Model's files: PREFIX.pdparams, PREFIX.pdopt and PREFIX.pdscaler."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from staticflow._engine.program.transaction import warn_user
from staticflow.nn.layer import Layer
from staticflow.static.objects import load, save


def write(prefix: str, network: Layer, optimizer: Any, scaler: Any) -> None:
    save(network.state_dict(), prefix + ".pdparams")
    for suffix, owner in ((".pdopt", optimizer), (".pdscaler", scaler)):
        if owner is not None and (state := owner.state_dict()):
            save(state, prefix + suffix)


def read(path: str, network: Layer, optimizer: Any, scaler: Any, skip_mismatch: bool) -> None:
    from staticflow._engine.formats.state_files import NAME_TABLE  # It loads protobuf.

    stem, suffix = os.path.splitext(path)
    prefix = stem if suffix in (".pdparams", ".pdopt", ".pdmodel") else path
    if not os.path.isfile(weights := prefix + ".pdparams"):
        raise FileNotFoundError(f"there is no '{weights}'")
    saved, own = load(weights, return_numpy=True, keep_name_table=True), network.state_dict()
    faults = {key: fault for key, x in own.items() if (fault := _misfit(key, x.shape, saved))}
    if faults and not skip_mismatch:
        raise ValueError(f"'{weights}' {next(iter(faults.values()))}; skip_mismatch=True skips it")
    for fault in faults.values():
        warn_user(f"'{weights}' {fault}, so that is skipped")
    network.set_state_dict({key: x if key in faults else saved[key] for key, x in own.items()})
    if optimizer is not None and not faults and os.path.isfile(prefix + ".pdopt"):
        names = {old: own[key].name for key, old in saved.get(NAME_TABLE, {}).items() if key in own}
        optimizer.set_state_dict(_renamed(load(prefix + ".pdopt", return_numpy=True), names))
    if scaler is not None and os.path.isfile(prefix + ".pdscaler"):
        scaler.load_state_dict(load(prefix + ".pdscaler", return_numpy=True))


def _misfit(key: str, shape: Any, saved: Mapping[str, Any]) -> str:
    if key not in saved:
        return f"lacks '{key}'"
    found = list(saved[key].shape)
    return "" if found == list(shape) else f"has '{key}' of shape {found}, not {list(shape)}"


def _renamed(state: Mapping[str, Any], names: Mapping[str, str]) -> dict[str, Any]:
    """An accumulator's key starts with its parameter's name, which depends on the process."""

    def new_key(key: str) -> str:
        owner = key
        while owner and owner not in names:
            owner = owner.rpartition("_")[0]
        return names[owner] + key[len(owner) :] if owner else key

    return {
        new_key(key): _renamed(x, names) if isinstance(x, dict) else x for key, x in state.items()
    }
