"""Checkpoints and inference models in Paddle's formats. Protobuf is loaded on first use."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

from staticflow._engine.formats.files import PathLike, as_path, reading, replacing
from staticflow._engine.graph import Array
from staticflow._engine.program import (
    Program,
    Variable,
    builder,
    default_main_program,
    global_scope,
)
from staticflow._engine.program.scope import lock_of, store_of
from staticflow._engine.runtime import Executor
from staticflow._engine.runtime.build_strategy import CompiledProgram, program_of
from staticflow._engine.runtime.ipu_program import own_scope

__all__ = [
    "deserialize_persistables",
    "deserialize_program",
    "load",
    "load_from_file",
    "load_inference_model",
    "load_program_state",
    "normalize_program",
    "save",
    "save_inference_model",
    "save_to_file",
    "serialize_persistables",
    "serialize_program",
    "set_program_state",
]

Variables = Variable | Sequence[Variable]


def _unwrapped(given: object) -> Program:
    program = program_of(given) if isinstance(given, CompiledProgram) else given
    if not isinstance(program, Program):
        raise TypeError(f"expected a Program, not {type(given).__name__}")
    return program


def _listed(name: str, given: object) -> list[Variable]:
    variables: list[Any] = list(given) if isinstance(given, list | tuple) else [given]
    if not all(isinstance(x, Variable) for x in variables):
        raise ValueError(f"{name} must be a Variable or a list of them, not {given!r}")
    return variables


def _require_bytes(name: str, given: object) -> bytes:
    if not isinstance(given, bytes):
        raise ValueError(f"{name} must be bytes, not {type(given).__name__}")
    return given


def checked_protocol(protocol: object) -> int:
    if not isinstance(protocol, int) or protocol not in (2, 3, 4):
        raise ValueError(f"the pickle protocol must be 2, 3 or 4, not {protocol!r}")
    return protocol


@builder
def save(
    program: Program | CompiledProgram,
    model_path: PathLike,
    protocol: int = 4,
    *,
    pickle_protocol: int | None = None,
) -> None:
    """Write the parameters, the other state and the Program to three files with this prefix."""
    from staticflow._engine.formats import checkpoints

    program, protocol = _unwrapped(program), checked_protocol(pickle_protocol or protocol)
    checkpoints.save(program, as_path(model_path), own_scope(program), protocol)


@builder
def load(
    program: Program | CompiledProgram,
    model_path: PathLike,
    executor: Executor | None = None,
    var_list: Sequence[Variable] | None = None,
) -> None:
    """Give all the program's state the values of a checkpoint, or raise and change nothing."""
    from staticflow._engine.formats import checkpoints

    program = _unwrapped(program)
    listed = None if var_list is None else _listed("var_list", var_list)
    arrays = checkpoints.read(os.fspath(model_path), checkpoints.state_of(program), listed)
    store_of(own_scope(program)).take_all(arrays)


@builder
def load_program_state(
    model_path: PathLike, var_list: Sequence[Variable] | None = None
) -> dict[str, Array]:
    """Return a checkpoint's arrays by name, for `set_program_state`."""
    from staticflow._engine.formats import checkpoints

    listed = None if var_list is None else _listed("var_list", var_list)
    arrays = checkpoints.read(os.fspath(model_path), None, listed)
    return {name: x if x.flags.writeable else x.copy() for name, x in arrays.items()}


@builder
def set_program_state(program: Program | CompiledProgram, state_dict: Mapping[str, Any]) -> None:
    """The same as `program.set_state_dict(state_dict)`."""
    _unwrapped(program).set_state_dict(state_dict)


def _for_inference(
    program: object, feed_vars: Variables, fetch_vars: Variables, prunes: bool = True
) -> tuple[Program, list[str], list[str]]:
    from staticflow._engine.formats.dialect.pruning import for_inference

    feeds, fetches = _listed("feed_vars", feed_vars), _listed("fetch_vars", fetch_vars)
    if not fetches:
        raise ValueError("fetch_vars must hold at least one Variable")
    source = default_main_program() if program is None else _unwrapped(program)
    pruned, outputs = for_inference(source, feeds, fetches, prunes)
    return pruned, [x.name for x in feeds], outputs


@builder
def normalize_program(
    program: Program,
    feed_vars: Variables,
    fetch_vars: Variables,
    *,
    skip_prune_program: bool = False,
) -> Program:
    """Return a copy for testing, with only the ops between these inputs and outputs."""
    return _for_inference(_unwrapped(program), feed_vars, fetch_vars, not skip_prune_program)[0]


@builder
def save_inference_model(
    path_prefix: PathLike,
    feed_vars: Variables,
    fetch_vars: Variables,
    executor: Executor,
    *,
    program: Program | CompiledProgram | None = None,
    clip_extra: bool = True,
    legacy_format: bool = False,
    skip_prune_program: bool = False,
) -> None:
    """Write the ops between these inputs and outputs to `.pdmodel`, and their weights beside it."""
    from staticflow._engine.formats import models

    parts = _for_inference(program, feed_vars, fetch_vars, not skip_prune_program)
    models.save(as_path(path_prefix), *parts, own_scope(_unwrapped(program or parts[0])))


@builder
def load_inference_model(
    path_prefix: PathLike | None,
    executor: Executor,
    *,
    model_filename: str | bytes | None = None,
    params_filename: str | bytes | None = None,
) -> list[Any]:
    """Return a saved model's program, feed names and outputs. Its weights go to the global scope.

    With file names, `path_prefix` is their folder. If it is None, they are the files' bytes.
    """
    from staticflow._engine.formats import models

    if path_prefix is None:
        program = _require_bytes("without a path_prefix, model_filename", model_filename)
        weights = _require_bytes("without a path_prefix, params_filename", params_filename or b"")
        return list(models.install(*models.read_model(program, weights), global_scope()))
    path = os.fspath(path_prefix)
    model, params = (
        os.path.join(path, os.fsdecode(name)) if name else None
        for name in (model_filename, params_filename)
    )
    tried = [params + models.WEIGHTS, params] if params else None
    return list(models.install(*models.read_at(model or path, tried), global_scope()))


@builder
def serialize_program(
    feed_vars: Variables,
    fetch_vars: Variables,
    *,
    program: Program | CompiledProgram | None = None,
    legacy_format: bool = False,
) -> bytes:
    """Return the bytes of a `.pdmodel` file."""
    from staticflow._engine.formats.dialect.exporting import to_paddle

    desc = to_paddle(*_for_inference(program, feed_vars, fetch_vars))
    return desc.SerializeToString(deterministic=True)


@builder
def serialize_persistables(
    feed_vars: Variables,
    fetch_vars: Variables,
    executor: Executor,
    *,
    program: Program | CompiledProgram | None = None,
) -> bytes | None:
    """Return the bytes of a `.pdiparams` file, or None for a model without weights."""
    from staticflow._engine.formats import models, records

    pruned = _for_inference(program, feed_vars, fetch_vars)[0]
    scope = own_scope(_unwrapped(program or pruned))
    with lock_of(scope):
        weights = models.weights_of(pruned, scope)
        return b"".join(records.chunks(weights)) or None


@builder
def deserialize_program(data: bytes) -> Program:
    """Return the Program in the bytes of a `.pdmodel` or `.json` file."""
    from staticflow._engine.formats import models

    with reading(_require_bytes("data", data)) as reader:
        return models.read_program(reader).program


@builder
def deserialize_persistables(
    program: Program | CompiledProgram, data: bytes | None, executor: Executor
) -> None:
    """Put the weights in the bytes of a `.pdiparams` file into the global scope."""
    from staticflow._engine.formats import checkpoints, models

    program, data = _unwrapped(program), _require_bytes("data", b"" if data is None else data)
    store_of(own_scope(program)).take_all(models.read_weights(data, checkpoints.state_of(program)))


@builder
def save_to_file(path: PathLike, content: bytes) -> None:
    """Replace the file with these bytes, all at once."""
    content = _require_bytes("content", content)
    with replacing(as_path(path)) as stream:
        stream.write(content)


@builder
def load_from_file(path: PathLike) -> bytes:
    """Return the file's bytes."""
    with open(as_path(path), "rb") as stream:
        return stream.read()
