"""Inference models: a program in `.pdmodel` or `.json`, and its weights in `.pdiparams`."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from staticflow._engine.formats import attributes, program_desc, records
from staticflow._engine.formats.checkpoints import PARAMETERS, PROGRAM, read, state_of, types_of
from staticflow._engine.formats.dialect.exporting import to_paddle
from staticflow._engine.formats.dialect.importing import from_paddle, from_paddle_1
from staticflow._engine.formats.dialect.paddle1_import import is_of_paddle_1
from staticflow._engine.formats.dialect.paddle1_scans import read_scans
from staticflow._engine.formats.dialect.pruning import drop_unused
from staticflow._engine.formats.files import PathLike, Reader, Replacement, first_file, reading
from staticflow._engine.formats.pir import document, translation
from staticflow._engine.formats.program_checks import verify
from staticflow._engine.formats.program_pb2 import BlockDesc
from staticflow._engine.formats.state_files import Content, content_of, read_arrays, scope_arrays
from staticflow._engine.graph import Array
from staticflow._engine.program import Program, Scope, Variable
from staticflow._engine.program.operator import desc_of
from staticflow._engine.program.scope import fitted_arrays, install_weights, lock_of
from staticflow._engine.program.transaction import unrecorded
from staticflow._engine.program.variable import is_tensor_array

WEIGHTS, JSON = ".pdiparams", ".json"


class Model(NamedTuple):
    program: Program
    feeds: list[str]
    fetches: list[str]
    digest: bytes
    """Of the weights, if staticflow saved the model."""


def weights_of(program: Program, scope: Scope) -> dict[str, Array]:
    """Return the live arrays. Their types must be the declared ones, for a reader to agree."""
    types = types_of(state_of(program))
    return fitted_arrays(types, scope_arrays(list(types), scope))


def save(
    prefix: str, program: Program, feeds: Sequence[str], fetches: Sequence[str], scope: Scope
) -> None:
    desc = to_paddle(program, feeds, fetches)
    with Replacement() as replacement, lock_of(scope):
        weights = weights_of(program, scope)
        desc.version.weights_digest = _digest(weights)
        # The program knows its weights, so it is renamed first, and is never old beside new ones.
        with replacement.writing(prefix + PROGRAM) as stream:
            stream.write(desc.SerializeToString(deterministic=True))
        if weights:
            with replacement.writing(prefix + WEIGHTS) as stream:
                stream.writelines(records.chunks(weights))


def _digest(weights: Mapping[str, Array]) -> bytes:
    digest = hashlib.sha256()
    for chunk in records.chunks(weights):
        digest.update(chunk)
    return digest.digest()


@unrecorded()
def read_program(reader: Reader) -> Model:
    """Return the verified program in a file of either format."""
    content = content_of(reader)
    if content is Content.JSON:
        program, feeds, fetches = document.parse(reader.read())
        is_translated, digest = True, b""
        translate = translation.translate
    elif content is Content.PROGRAM:
        desc = program_desc.decode(reader.read())
        read_scans(desc)
        program, is_translated = program_desc.build(desc), not desc.version.is_untranslated
        feeds, fetches = (_ports(desc.blocks[0], kind) for kind in ("feed", "fetch"))
        digest = desc.version.weights_digest
        translate = from_paddle_1 if is_of_paddle_1(desc) else from_paddle
    else:
        raise ValueError(f"a Program is expected, but it holds {content.value}")
    for block in program.blocks:
        for position, op in enumerate(block.ops):
            desc_of(op).source = desc_of(
                op
            ).source or f"op {position}" + f" of block {block.idx}" * (block.idx > 0)
    for variable in map(program.global_block().var, feeds):
        if variable.persistable or is_tensor_array(variable):
            raise ValueError(f"the input '{variable.name}' is no plain tensor")
        variable.is_data = True
    if is_translated:
        translate(program, fetches)
    verify(program, fetches)
    if is_translated:
        kept = [x.name for x in program.list_vars() if x.is_data or x.persistable]
        drop_unused(program, [*kept, *fetches])
    return Model(program, feeds, fetches, digest)


def _ports(block: BlockDesc, kind: str) -> list[str]:
    by_column = {}
    ports = [op for op in block.ops if op.type == kind]
    for op in ports:
        names = [x for slot in (op.outputs if kind == "feed" else op.inputs) for x in slot.vars]
        match names, [attributes.decode(attr) for attr in op.attrs if attr.name == "col"]:
            case [name], [int(column)]:
                by_column[column] = name
    if len(by_column) != len(ports):
        raise ValueError(f"each {kind} op needs one variable and a column of its own")
    return [name for _, name in sorted(by_column.items())]


def read_weights(source: str | bytes, variables: Sequence[Variable]) -> dict[str, Array]:
    with reading(source) as reader:
        if content_of(reader) in (Content.PICKLE, Content.SAFETENSORS):
            arrays = read_arrays(reader)
        else:
            arrays = records.read_named(reader, [x.name for x in variables])
        return fitted_arrays(types_of(variables), arrays)


def load(path: PathLike, scope: Scope) -> tuple[Program, list[str], list[Variable]]:
    """Return a model's program, feed names and outputs, and put its weights in `scope`.

    `path` is the model's prefix, any of its files, or a folder that holds one model.
    """
    return install(*read_at(os.fspath(path)), scope)


def install(
    model: Model, weights: dict[str, Array], scope: Scope
) -> tuple[Program, list[str], list[Variable]]:
    install_weights(scope, weights)
    return model.program, model.feeds, list(map(model.program.global_block().var, model.fetches))


def read_at(path: str, weights: list[str] | None = None) -> tuple[Model, dict[str, Array]]:
    program = find_program(path)
    return read_model(program, weights or _weights_beside(program))


def read_model(
    program: str | bytes, weights: str | bytes | list[str]
) -> tuple[Model, dict[str, Array]]:
    """Each part is a path, or the bytes themselves. `weights` may also be the paths to try."""
    with reading(program) as reader:
        model = read_program(reader)
        if not model.fetches:
            raise ValueError("it names no outputs, so save_inference_model did not write it")
    variables = state_of(model.program)
    if not variables:
        return model, {}
    if isinstance(weights, list):
        if os.path.isdir(weights[-1]) and not any(map(os.path.isfile, weights)):
            return model, read(weights[-1], variables, None)
        weights = first_file(weights)
    arrays = read_weights(weights, variables)
    if model.digest and model.digest != _digest(arrays):
        names = (f"'{x}'" if isinstance(x, str) else "the bytes given" for x in (weights, program))
        raise ValueError(
            "the weights in {} do not have the checksum that {} holds: they are damaged, or come "
            "from another save, as when one is interrupted; export the model again".format(*names)
        )
    return model, arrays


def find_program(path: str) -> str:
    stem, suffix = os.path.splitext(path)
    candidates = [path + PROGRAM, path + JSON]
    if suffix in (WEIGHTS, PARAMETERS):
        candidates += [stem + PROGRAM, stem + JSON]
        if not os.path.exists(path):
            candidates.insert(0, path)
    elif not os.path.isdir(path):
        candidates.insert(0 if suffix in (PROGRAM, JSON) else 2, path)
    elif not any(map(os.path.isfile, candidates)):
        candidates += _programs_in(path) or [os.path.join(path, "*" + PROGRAM)]
    return first_file(candidates)


def _programs_in(folder: str) -> list[str]:
    found = {}
    for name in sorted(os.listdir(folder)):
        path = os.path.join(folder, name)
        stem, suffix = os.path.splitext(path)
        if suffix == PROGRAM or name == "__model__" or (suffix == JSON and _is_pir(path)):
            found[stem] = path
    if len(found) > 1:
        raise ValueError(f"'{folder}' holds several models; name one of {list(found.values())}")
    return list(found.values())


def _is_pir(path: str) -> bool:
    with open(path, "rb") as stream:
        return b'"base_code"' in stream.read(256)


def _weights_beside(program: str) -> list[str]:
    folder, name = os.path.split(program)
    if name == "__model__":  # Paddle 1's layout, with one file of weights or a file for each.
        return [os.path.join(folder, x) for x in ("__params__", "params")] + [folder or "."]
    return [os.path.splitext(program)[0] + WEIGHTS]
