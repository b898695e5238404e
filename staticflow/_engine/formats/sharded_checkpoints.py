"""Saves, resumes and merges checkpoints that no process holds whole."""

from __future__ import annotations

import enum
import os
import shutil
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np

from staticflow._engine.formats import checkpoints, shard_files
from staticflow._engine.formats.files import Replacement, replacing
from staticflow._engine.formats.shard_files import DATA, Entry, Shards
from staticflow._engine.formats.state_files import as_arrays, scope_arrays
from staticflow._engine.graph import FLOAT32, Array, TensorType, is_half
from staticflow._engine.program import Parameter, Program, Scope
from staticflow._engine.program.program import host_values_of
from staticflow._engine.program.random_stream import RandomStream
from staticflow._engine.program.scaling_state import types_among
from staticflow._engine.program.scope import lock_of, require_fit, store_of
from staticflow._engine.program.store import Absent, Cell, RankStatus
from staticflow._engine.runtime.deferral import LARGE_BYTES
from staticflow._engine.runtime.team import Team


@runtime_checkable
class _Scheduler(Protocol):
    def state_dict(self) -> dict[str, Any]: ...

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None: ...


class _Claim(enum.IntEnum):
    """Why a rank should be the one to write a tensor. The least wins, as it does before a run."""

    SET = 0
    INITIAL = 1
    TO_BE_MADE = 2
    HELD = 3
    READABLE = 4
    NONE = 5

    @staticmethod
    def of(cell: Cell | None) -> _Claim:
        if cell is None or cell.type is None:
            return _Claim.NONE
        if cell.rank_status is RankStatus.AGREED:
            return _Claim.READABLE if cell.absent else _Claim.HELD
        if cell.absent:
            return _Claim.TO_BE_MADE
        return _Claim.SET if cell.rank_status is RankStatus.SET else _Claim.INITIAL


@dataclass(frozen=True)
class _Unread:
    """A tensor that stays in its part until this rank needs it."""

    shards: Shards
    name: str
    type: TensorType

    def __call__(self) -> Array:
        return self.shards.tensor(self.name).astype(self.type.dtype, copy=False)

    def put_into(self, cell: Cell) -> None:
        cell.adopt(Absent(self.type, self), None, RankStatus.AGREED)


def save(
    program: Program, scope: Scope, stream: RandomStream, extra: object, path: str, team: Team
) -> None:
    store, variables = store_of(scope), checkpoints.state_of(program)
    types = checkpoints.types_of(variables)
    types |= types_among(sorted(scope.local_var_names()), program.global_block().vars)
    with lock_of(scope), team.meeting(f"save {len(types)} tensors to '{path}'"):
        claims = [_Claim.of(store.cells.get(name)) for name in types]
        folder = team.shared(shard_files.new_folder_name())[0]
        all_claims, place = np.array(team.shared(claims)), os.path.join(path, folder)
        with ExitStack() as undo:
            undo.callback(shutil.rmtree, place, ignore_errors=True)
            with team.together():
                for values in host_values_of(program):
                    values.write(scope)
                if team.rank == 0:
                    _clear_up(path, folder)
                report = _write_part(scope, _writers(types, all_claims), place, team.rank)
                if team.rank == 0:
                    report |= _write_data(program, scope, stream, extra, place)
            undo.pop_all()
        parameters = {x.name for x in variables if isinstance(x, Parameter)}
        shards = _described(path, folder, team.shared(report), parameters)
        with team.together():
            if team.rank == 0:
                shards.check_sizes()
                shard_files.commit(shards)
                shard_files.remove_saves(path, kept=[folder])
        for name in types:  # The save that a tensor was to be read from may be gone now.
            cell = store.cell(name)
            if cell.absent and isinstance(cell.absent.make, _Unread):
                _Unread(shards, name, cell.absent.type).put_into(cell)


def _clear_up(path: str, folder: str) -> None:
    """Free the room that killed saves have taken, unless it is unclear which save is valid."""
    with suppress(ValueError):
        valid = [shard_files.read_manifest(path).folder] if shard_files.has_manifest(path) else []
        shard_files.remove_saves(path, kept=[*valid, folder])


def _writers(types: Mapping[str, TensorType], claims: Array) -> dict[str, int]:
    """Choose among the ranks with the best claim: any if their values are one, else the lowest."""
    choices = {}
    for (name, type), by_rank in zip(types.items(), claims.T, strict=True):
        best = by_rank.min()
        if best == _Claim.NONE:
            raise RuntimeError(f"'{name}' has no value in the scope; run the startup program first")
        ranks = np.flatnonzero(by_rank == best).tolist()
        is_common = best >= _Claim.HELD and type.nbytes >= LARGE_BYTES
        choices[name] = ranks if is_common else ranks[:1]
    return _dealt(types, choices)


def _dealt(types: Mapping[str, TensorType], choices: Mapping[str, Sequence[int]]) -> dict[str, int]:
    """Give each tensor to the least loaded of its ranks, the least free and largest first."""
    loads: Counter[int] = Counter()
    ranks = {}
    for name in sorted(choices, key=lambda x: (len(choices[x]), -types[x].nbytes)):
        ranks[name] = min(choices[name], key=loads.__getitem__)
        loads[ranks[name]] += types[name].nbytes
    return ranks


def _write_part(scope: Scope, writers: Mapping[str, int], place: str, rank: int) -> dict[str, Any]:
    cells, part = store_of(scope).cells, shard_files.part_name(rank)
    types = {x: type for x in writers if writers[x] == rank and (type := cells[x].type)}
    if not types:
        return {"parts": {}, "tensors": {}}
    with replacing(os.path.join(place, part)) as stream:
        entries = shard_files.write_safetensors(
            stream, part, types, lambda name: scope_arrays([name], scope)[name]
        )
        return {"parts": {part: stream.tell()}, "tensors": entries}


def _write_data(
    program: Program, scope: Scope, stream: RandomStream, extra: object, place: str
) -> dict[str, Any]:
    schedulers = {name: x.state_dict() for name, x in _schedulers_of(program).items()}
    data = as_arrays({"schedulers": schedulers, "extra": extra}, scope)
    digest = shard_files.write_data(path := os.path.join(place, DATA), data)
    return {"data": (os.path.getsize(path), digest), "random_key": stream.position()}


def _described(
    path: str, folder: str, reports: Sequence[Mapping[str, Any]], parameters: set[str]
) -> Shards:
    data_bytes, data_digest = reports[0]["data"]
    parts = {part: nbytes for report in reports for part, nbytes in report["parts"].items()}
    entries = sorted(pair for report in reports for pair in report["tensors"].items())
    tensors = {x: Entry(*fields)._replace(is_parameter=x in parameters) for x, fields in entries}
    key = reports[0]["random_key"]
    return Shards(path, folder, parts | {DATA: data_bytes}, tensors, data_digest, key)


def _schedulers_of(program: Program) -> dict[str, _Scheduler]:
    """By the name of the variable that each decides."""
    sources: dict[str, object] = {}
    for values in host_values_of(program):
        sources |= values.sources
    return {name: source for name, source in sources.items() if isinstance(source, _Scheduler)}


def load(program: Program, scope: Scope, stream: RandomStream, path: str, team: Team) -> Any:
    """Return the user's data. Nothing changes until every tensor has passed its check."""
    with lock_of(scope), team.meeting(f"load '{path}'"), ExitStack() as undo:
        with team.together():
            shards = shard_files.read_manifest(path)
            types, data = _fitting_types(program, shards), shards.data()
            unread = {name: _Unread(shards, name, type) for name, type in types.items()}
            deferred = _deferrable(program, types) if team.size > 1 else []
            checkers = _dealt(types, dict.fromkeys(deferred, range(team.size)))
            for name in (x for x, rank in checkers.items() if rank == team.rank):
                shards.verify(name)
            arrays = {name: read() for name, read in unread.items() if name not in checkers}
            for name, scheduler in _schedulers_of(program).items():
                if name not in data["schedulers"]:
                    raise ValueError(f"cannot load '{path}': it has no scheduler for '{name}'")
                undo.callback(scheduler.set_state_dict, scheduler.state_dict())
                scheduler.set_state_dict(data["schedulers"][name])
        undo.pop_all()
        store_of(scope).take_all(arrays)
        for name in deferred:
            unread[name].put_into(store_of(scope).cell(name))
        stream.advance(shards.random_key - stream.position())
    return data["extra"]


def _fitting_types(program: Program, shards: Shards) -> dict[str, TensorType]:
    types = checkpoints.types_of(checkpoints.state_of(program))
    types |= types_among(shards.tensors, program.global_block().vars)
    found = {name: entry.type for name, entry in shards.tensors.items() if name in types}
    for name, type in found.items():
        if is_half(type.dtype) and types[name].dtype == FLOAT32:  # Widening loses nothing.
            found[name] = type._replace(dtype=FLOAT32)
    try:
        require_fit(types, found)
    except ValueError as error:
        raise ValueError(f"cannot load '{shards.path}': {error}") from error
    return types


def _deferrable(program: Program, types: Mapping[str, TensorType]) -> list[str]:
    """Return the large tensors that a run will settle on the ranks that need them."""
    ops = [op for block in program.blocks for op in block.ops]
    used = {name for op in ops for name in op.input_arg_names} if ops else types
    return [name for name, type in types.items() if type.nbytes >= LARGE_BYTES and name in used]


class _Tensors(Mapping[str, Array]):
    """Reads a tensor each time that it is asked for."""

    def __init__(self, shards: Shards, are_parameters: bool) -> None:
        self._shards = shards
        self._names = [x for x, own in shards.tensors.items() if own.is_parameter == are_parameters]

    def __getitem__(self, name: str) -> Array:
        return self._shards.tensor(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


def merge(shards: Shards, output: str) -> list[str]:
    """Return the paths of the files that were written."""
    shards.check_sizes()
    if os.path.realpath(os.path.dirname(output)) == os.path.realpath(shards.path_of("")):
        raise ValueError(f"cannot write '{output}' among the parts; choose another folder")
    if output.endswith(".safetensors"):
        types = {name: entry.type for name, entry in shards.tensors.items()}
        with replacing(output) as stream:
            shard_files.write_safetensors(stream, output, types, shards.tensor)
        return [output]
    prefix = checkpoints.prefix_of(output)
    with Replacement() as replacement:
        parameters, others = _Tensors(shards, True), _Tensors(shards, False)
        checkpoints.write_pair(replacement, prefix, parameters, others, protocol=4)
    return [prefix + checkpoints.PARAMETERS, prefix + checkpoints.OPTIMIZER]
