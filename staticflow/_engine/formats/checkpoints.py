"""Checkpoints: `.pdparams`, `.pdopt` and the Program, under one prefix."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Collection, Mapping

from staticflow._engine.formats import pickles, program_desc, records, shard_files
from staticflow._engine.formats.files import Replacement, file_within, first_file, reading
from staticflow._engine.formats.state_files import Content, content_of, read_arrays, scope_arrays
from staticflow._engine.graph import Array, TensorType, as_bits
from staticflow._engine.program import Parameter, Program, Scope, Variable
from staticflow._engine.program.program import host_values_of
from staticflow._engine.program.scaling_state import part_of, types_among
from staticflow._engine.program.scope import (
    fitted_arrays,
    lock_of,
)
from staticflow._engine.program.variable import is_tensor_array, type_of

PARAMETERS, OPTIMIZER, PROGRAM = ".pdparams", ".pdopt", ".pdmodel"


def state_of(program: Program) -> list[Variable]:
    """Return what a file must hold. The state of loss scaling is optional."""
    kept = [
        x for x in program.list_vars() if x.persistable and not x.is_data and not is_tensor_array(x)
    ]
    return [x for x in kept if not part_of(x.name)]


def save(program: Program, prefix: str, scope: Scope, protocol: int) -> None:
    names: dict[str, list[str]] = {PARAMETERS: [], OPTIMIZER: []}
    for variable in state_of(program):
        names[PARAMETERS if isinstance(variable, Parameter) else OPTIMIZER].append(variable.name)
    names[OPTIMIZER] += types_among(scope.local_var_names(), program.global_block().vars)
    with Replacement() as replacement, lock_of(scope):
        for values in host_values_of(program):
            values.write(scope)
        parameters, others = (scope_arrays(own, scope) for own in names.values())
        write_pair(replacement, prefix, parameters, others, protocol)
        with replacement.writing(prefix + PROGRAM) as stream:
            stream.write(program_desc.serialize(program))


def write_pair(
    replacement: Replacement,
    prefix: str,
    parameters: Mapping[str, Array],
    others: Mapping[str, Array],
    protocol: int,
) -> None:
    """Both pickles bear one stamp, by which `load` knows damage and pairs from different saves."""
    state, stamp = {PARAMETERS: parameters, OPTIMIZER: others}, _digest(parameters, others)
    # Only stamped parameters are checked against their partner, and so they are renamed first.
    # But in a first save they come last, lest they be taken for a checkpoint without an optimizer.
    for suffix in state if os.path.exists(prefix + PARAMETERS) else reversed(state):
        with replacement.writing(prefix + suffix) as stream:
            pickles.dump(state[suffix], stream, protocol, stamp)


def _digest(*groups: Mapping[str, Array]) -> str:
    digest = hashlib.sha256()
    for name, array in (pair for arrays in groups for pair in arrays.items()):
        digest.update(f"{name!a} {as_bits(array).dtype}{array.shape}".encode())
        digest.update(records.raw_bytes(array))
    return digest.hexdigest()


def prefix_of(path: str) -> str:
    stem, suffix = os.path.splitext(path)
    return stem if suffix in (PARAMETERS, OPTIMIZER, PROGRAM) else path


def read(
    path: str, wanted: Collection[Variable] | None, listed: Collection[Variable] | None
) -> dict[str, Array]:
    """Return the arrays that fit `wanted`, or all that there are.

    `listed` names the tensors in files that hold no names, and narrows `wanted` to those.
    """
    prefix = prefix_of(path)
    if os.path.isfile(prefix + PARAMETERS):
        return _read_pair(prefix, wanted)
    wanted = wanted if listed is None else listed
    if shard_files.has_saves(path):
        return _fitted(path, _read_shards(path, wanted), wanted)
    if os.path.isdir(path):
        return _fitted(path, _read_folder(path, wanted), wanted)
    with reading(first_file([prefix + PARAMETERS, path])) as reader:
        if content_of(reader) is not Content.RECORDS:
            arrays = read_arrays(reader)
        elif wanted is None:
            raise ValueError("its tensors have no names; give the variables as var_list")
        else:
            arrays = records.read_named(reader, [x.name for x in wanted])
    return _fitted(path, arrays, wanted)


def _read_pair(prefix: str, wanted: Collection[Variable] | None) -> dict[str, Array]:
    paths = [prefix + PARAMETERS]
    if wanted is None:
        paths += filter(os.path.exists, [prefix + OPTIMIZER])
    elif not all(isinstance(x, Parameter) for x in wanted):
        paths.append(prefix + OPTIMIZER)
    parts, stamps = [], []
    for path in paths:
        with reading(path) as reader:
            stamps.append(pickles.stamp_of(reader))
            parts.append(read_arrays(reader))
    both, arrays = "' and '".join(paths), parts[0] | parts[-1]
    parameters = {x.name for x in wanted or () if isinstance(x, Parameter)}
    if parameters.isdisjoint(parts[0]) and parameters.intersection(parts[-1]):
        raise ValueError(f"'{both}' are swapped: the second holds the parameters")
    fitted = _fitted(both, arrays, wanted)
    if stamps[0] and stamps[0] != stamps[-1]:
        raise ValueError(
            f"'{both}' come from different saves, as when one is interrupted; "
            "use another checkpoint, or take the parameters alone with paddle.load"
        )
    if stamps[0] and parts[1:] and stamps[0] != _digest(arrays):
        raise ValueError(f"'{both}' do not match their checksum, so one is damaged")
    return fitted


def _read_shards(folder: str, wanted: Collection[Variable] | None) -> dict[str, Array]:
    shards = shard_files.read_manifest(folder)
    names = shards.tensors if wanted is None else {x.name for x in wanted}
    return {x: shards.tensor(x) for x in shards.tensors if x in names or part_of(x)}


def _read_folder(folder: str, wanted: Collection[Variable] | None) -> dict[str, Array]:
    """Paddle 1 wrote a file for each variable. Nothing outside the folder is opened."""
    arrays: dict[str, Array] = {}
    for name in sorted(os.listdir(folder) if wanted is None else [x.name for x in wanted]):
        path = file_within(folder, name)
        if os.path.isfile(path) and (wanted is not None or os.path.getsize(path)):
            with reading(path) as reader:
                if wanted is not None or content_of(reader) is Content.RECORDS:
                    arrays |= records.read_named(reader, [name])
    if not arrays:
        first_file([folder + PARAMETERS])
    return arrays


def _fitted(
    path: str, arrays: dict[str, Array], wanted: Collection[Variable] | None
) -> dict[str, Array]:
    try:
        if wanted is None:
            return arrays
        variables = next((x.block.program.global_block().vars for x in wanted), {})
        return fitted_arrays(types_of(wanted) | types_among(arrays, variables), arrays)
    except ValueError as error:
        raise ValueError(f"cannot load '{path}': {error}") from error


def types_of(variables: Collection[Variable]) -> dict[str, TensorType]:
    return {x.name: type_of(x) for x in variables}
