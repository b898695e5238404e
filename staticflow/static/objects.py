"""`save` and `load`, for state dicts, tensors and Programs."""

from __future__ import annotations

import contextlib
import io
import os
from typing import Any

import numpy as np

from staticflow._engine.eager.tensor import tensor_of
from staticflow._engine.formats.files import PathLike, Reader, as_path, reading, replacing
from staticflow._engine.graph import Array
from staticflow._engine.program import Program, Variable, builder, global_scope
from staticflow._engine.program.mode import MODE
from staticflow._engine.program.scope import (
    Scope,
    Tensor,
    lock_of,
    loose_tensor,
)
from staticflow.static.files import checked_protocol


@builder
def save(
    obj: object,
    path: PathLike | io.BytesIO,
    protocol: int = 4,
    *,
    use_binary_format: bool = False,
    pickle_protocol: int | None = None,
) -> None:
    """Write tensors and plain data, nested in any way, or a Program.

    A variable stands for its value in the global scope. A path that ends in `.safetensors`
    gets that format, and any other a pickle.
    """
    from staticflow._engine.formats import pickles, program_desc, records, state_files

    protocol = checked_protocol(pickle_protocol or protocol)
    name = "" if isinstance(path, io.BytesIO) else as_path(path)
    target = contextlib.nullcontext(path) if isinstance(path, io.BytesIO) else replacing(name)
    with contextlib.nullcontext() if isinstance(obj, Program) else _held_still(obj):
        state = obj if isinstance(obj, Program) else state_files.as_arrays(obj, global_scope())
        if use_binary_format and not isinstance(state, np.ndarray):
            raise NotImplementedError("use_binary_format is for a single tensor")
        with target as stream:
            if isinstance(state, Program):
                stream.write(program_desc.serialize(state))
            elif use_binary_format:
                stream.writelines(records.chunks({"": state}))
            elif name.endswith(".safetensors"):
                stream.write(state_files.to_safetensors(state))
            else:
                if isinstance(obj, dict) and (table := _name_table(obj)):
                    state[state_files.NAME_TABLE] = table
                pickles.dump(state, stream, protocol)


def _held_still(obj: object) -> contextlib.ExitStack:
    """Lock each scope that `obj` has tensors of, always in one order."""
    from staticflow._engine.formats.state_files import map_tensors

    found: list[object] = []
    map_tensors(obj, found.append)
    owners = [global_scope() if isinstance(x, Variable) else x for x in found]
    with contextlib.ExitStack() as stack:
        for lock in sorted({lock_of(x) for x in owners if isinstance(x, Scope | Tensor)}, key=id):
            stack.enter_context(lock)
        return stack.pop_all()


def _name_table(state: dict[Any, Any]) -> dict[Any, str]:
    return {key: x.name for key, x in state.items() if isinstance(x, Variable)}


@builder
def load(
    path: PathLike | io.BytesIO,
    *,
    return_numpy: bool = False,
    keep_name_table: bool = False,
    model_filename: str | None = None,
    params_filename: str | None = None,
) -> Any:
    """Return what `save` wrote, or the weights of the inference model with this prefix.

    Nothing in a file is ever run: one that holds more than tensors and plain data is refused.
    """
    from staticflow._engine.formats import models, state_files

    source = path if isinstance(path, io.BytesIO) else os.fspath(path)
    if isinstance(source, str) and not os.path.isfile(source):
        program = os.path.join(source, model_filename) if model_filename else source
        weights = [os.path.join(source, params_filename)] if params_filename else None
        loaded = models.read_at(program, weights)[1]
    else:
        with reading(source) as reader:
            loaded = _read(reader)
    if isinstance(loaded, Program):
        return loaded
    if isinstance(loaded, dict) and not keep_name_table:
        loaded.pop(state_files.NAME_TABLE, None)
    return state_files.map_tensors(loaded, _writable if return_numpy else _as_tensor)


def _read(reader: Reader) -> Any:
    from staticflow._engine.formats import models, records
    from staticflow._engine.formats.state_files import Content, content_of, read_state

    content = content_of(reader)
    if content in (Content.PROGRAM, Content.JSON):
        return models.read_program(reader).program
    if content is not Content.RECORDS:
        return read_state(reader)
    array = records.read_one(reader)
    if reader.remaining and not isinstance(reader.stream, io.BytesIO):
        raise ValueError("it holds several tensors without names; give the model's prefix instead")
    return array


def _writable(array: Array) -> Array:
    return array if array.flags.writeable else array.copy()


def _as_tensor(array: Array) -> Tensor | Variable:
    return loose_tensor("loaded", array) if MODE.is_static else tensor_of(array)
