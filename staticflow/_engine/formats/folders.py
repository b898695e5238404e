"""The layout of Paddle 1: a folder with `__model__`, and a file for each weight or for all."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence

from staticflow._engine.formats import checkpoints, models, records
from staticflow._engine.formats.dialect.exporting import to_paddle_1
from staticflow._engine.formats.dialect.rewriting import new_variable
from staticflow._engine.formats.files import Replacement, file_within, reading
from staticflow._engine.formats.state_files import scope_arrays
from staticflow._engine.graph import Array, types_agree
from staticflow._engine.program import Block, Program, Scope, Variable
from staticflow._engine.program.feeding import TABLE_TYPE, pass_on_tables
from staticflow._engine.program.operator import desc_of
from staticflow._engine.program.program import host_values_of
from staticflow._engine.program.scope import fitted_arrays, lock_of, store_of

MODEL = "__model__"


def _write(
    files: Replacement, folder: str, filename: str | None, arrays: Mapping[str, Array]
) -> None:
    contents = {file_within(folder, name): {name: array} for name, array in arrays.items()}
    for path, some in ({os.path.join(folder, filename): arrays} if filename else contents).items():
        with files.writing(path) as stream:
            stream.writelines(records.chunks(some))


def save_variables(
    folder: str, filename: str | None, variables: Sequence[Variable], scope: Scope
) -> None:
    with Replacement() as files, lock_of(scope):
        for values in host_values_of(variables[0].block.program) if variables else ():
            values.write(scope)
        _write(files, folder, filename, scope_arrays([x.name for x in variables], scope))


def load_variables(
    folder: str, filename: str | None, variables: Sequence[Variable], scope: Scope
) -> None:
    types, arrays = checkpoints.types_of(variables), dict[str, Array]()
    contents = {file_within(folder, name): {name: type} for name, type in types.items()}
    for path, some in ({os.path.join(folder, filename): types} if filename else contents).items():
        with reading(path) as reader:
            found = records.read_named(reader, some)
            # A result that the script has made persistable may have a batch axis.
            sized = {x: some[x].with_shape(y.shape) for x, y in found.items()}
            arrays |= fitted_arrays(
                some | {x: y for x, y in sized.items() if types_agree(some[x], y)}, found
            )
    store_of(scope).take_all(arrays)


def save_model(
    folder: str,
    model_filename: str | None,
    params_filename: str | None,
    program: Program,
    feeds: Sequence[str],
    fetches: Sequence[str],
    scope: Scope | None,
) -> None:
    """Without a scope, write no weights."""
    desc = to_paddle_1(program, feeds, fetches)
    with Replacement() as files:
        with files.writing(os.path.join(folder, os.path.basename(model_filename or MODEL))) as out:
            out.write(desc.SerializeToString(deterministic=True))
        if scope is not None:
            with lock_of(scope):
                filename = params_filename and os.path.basename(params_filename)
                _write(files, folder, filename, models.weights_of(program, scope))


def load_model(
    folder: str, model_filename: str | None, params_filename: str | None, scope: Scope
) -> tuple[Program, list[str], list[Variable]]:
    program = os.path.join(folder, os.path.basename(model_filename or MODEL))
    weights = os.path.join(folder, os.path.basename(params_filename or ""))
    model, arrays = models.read_model(program, [weights])
    _group_detections(model.program.global_block(), model.fetches)
    return models.install(model, arrays, scope)


def _group_detections(block: Block, fetches: Sequence[str]) -> None:
    """Have detections that nothing else counts come in a sequence for each image."""
    read = {*fetches, *(name for op in block.ops for name in op.input_arg_names)}
    for op in block.ops:
        if op.type == "multiclass_nms3" and read & {*op.output_arg_names} == {*op.output("Out")}:
            table = new_variable(block, "detections", TABLE_TYPE).name
            op.type, desc_of(op).outputs = (
                "multiclass_nms",
                {"Out": op.output("Out"), "OutLod": [table]},
            )
        pass_on_tables(op)
