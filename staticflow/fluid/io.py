"""Loaders, and checkpoints and models in the files of Paddle 1."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import Any

from staticflow import io, static
from staticflow._engine.formats.files import PathLike
from staticflow._engine.program import Parameter, Program, Variable, builder, default_main_program
from staticflow._engine.program.feeding import feeding_of
from staticflow._engine.program.variable import is_tensor_array
from staticflow._engine.runtime.build_strategy import CompiledProgram, program_of
from staticflow._engine.runtime.ipu_program import own_scope
from staticflow.fluid._conventions import NO_PARAMETER_SERVERS, marked
from staticflow.io import BatchSampler, Dataset
from staticflow.io.generators import GeneratorLoader as PyReader
from staticflow.reader import (
    ComposeNotAligned,
    buffered,
    cache,
    chain,
    compose,
    firstn,
    map_readers,
    multiprocess_reader,
    shuffle,
    xmap_readers,
)
from staticflow.static import load, load_program_state, set_program_state
from staticflow.utils.reader import batch

__all__ = [
    "BatchSampler",
    "ComposeNotAligned",
    "DataLoader",
    "Dataset",
    "PyReader",
    "batch",
    "buffered",
    "cache",
    "chain",
    "compose",
    "firstn",
    "get_program_parameter",
    "get_program_persistable_vars",
    "is_parameter",
    "is_persistable",
    "load",
    "load_inference_model",
    "load_params",
    "load_persistables",
    "load_program_state",
    "load_vars",
    "map_readers",
    "multiprocess_reader",
    "save",
    "save_inference_model",
    "save_params",
    "save_persistables",
    "save_vars",
    "set_program_state",
    "shuffle",
    "xmap_readers",
]

Given = Program | CompiledProgram | None
Predicate = Callable[[Variable], object]


class DataLoader(io.DataLoader):
    """`paddle.io.DataLoader`, which here yields feeds by default."""

    def __init__(
        self,
        dataset: Any,
        feed_list: Sequence[Variable] | None = None,
        places: object = None,
        return_list: bool = False,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        super().__init__(dataset, feed_list, places, return_list, *args, **kwargs)


def _program(given: Given) -> Program:
    if isinstance(given, CompiledProgram):
        return program_of(given)
    if not isinstance(given, Program | None):
        raise TypeError(f"main_program must be a Program, not {type(given).__name__}")
    return given or default_main_program()


def is_parameter(var: Variable) -> bool:
    """Return whether a variable is a weight, or a statistic, of the model."""
    return isinstance(var, Parameter)


def is_persistable(var: Variable) -> bool:
    """Return whether a variable is state, which the Scope keeps."""
    return var.persistable and not (var.is_data or is_tensor_array(var))


def get_program_parameter(program: Program) -> list[Variable]:
    """Return the variables for which `is_parameter` holds."""
    return list(filter(is_parameter, program.list_vars()))


def get_program_persistable_vars(program: Program) -> list[Variable]:
    """Return the variables for which `is_persistable` holds."""
    return list(filter(is_persistable, program.list_vars()))


@builder
def save_vars(
    executor: object,
    dirname: PathLike,
    main_program: Given = None,
    vars: Sequence[Variable] | None = None,
    predicate: Predicate | None = None,
    filename: str | None = None,
) -> None:
    """Write `vars`, or those that `predicate` chooses, to a file each or all to `filename`."""
    from staticflow._engine.formats import folders

    program = _program(main_program)
    chosen = filter(predicate, program.list_vars()) if vars is None else vars
    folders.save_variables(os.fspath(dirname), filename, list(chosen), own_scope(program))


@builder
def load_vars(
    executor: object,
    dirname: PathLike,
    main_program: Given = None,
    vars: Sequence[Variable] | None = None,
    predicate: Predicate | None = None,
    filename: str | None = None,
) -> None:
    """Undo `save_vars`, or raise and change nothing."""
    from staticflow._engine.formats import folders

    program = _program(main_program)
    chosen = filter(predicate, program.list_vars()) if vars is None else vars
    folders.load_variables(os.fspath(dirname), filename, list(chosen), own_scope(program))


def _for_all(transfer: Callable[..., None], kind: str, predicate: Predicate) -> Callable[..., None]:
    def call(
        executor: object, dirname: PathLike, main_program: Given = None, filename: str | None = None
    ) -> None:
        transfer(executor, dirname, main_program, None, predicate, filename)

    call.__name__ = call.__qualname__ = transfer.__name__.replace("vars", kind)
    call.__doc__ = f"Do `{transfer.__name__}` where `{predicate.__name__}` holds."
    return builder(call)


save_params, load_params = (_for_all(x, "params", is_parameter) for x in (save_vars, load_vars))
save_persistables = _for_all(save_vars, "persistables", is_persistable)
load_persistables = _for_all(load_vars, "persistables", is_persistable)


@builder
def save(program: Program, model_path: PathLike) -> None:
    """Write the parameters, the other state and the Program to three files with this prefix."""
    static.save(program, model_path, protocol=2)


@builder
def save_inference_model(
    dirname: PathLike,
    feeded_var_names: str | Sequence[str],
    target_vars: Variable | Sequence[Variable],
    executor: object,
    main_program: Given = None,
    model_filename: str | None = None,
    params_filename: str | None = None,
    export_for_deployment: bool = True,
    program_only: bool = False,
) -> list[str]:
    """Write the ops between inputs and targets, and their weights. Return the outputs' names."""
    from staticflow._engine.formats import folders
    from staticflow._engine.formats.dialect.pruning import for_inference

    if not export_for_deployment:
        raise NotImplementedError("export_for_deployment=False is not supported; use fluid.save")
    program, folder = _program(main_program), os.fspath(dirname)
    feeds = [feeded_var_names] if isinstance(feeded_var_names, str) else list(feeded_var_names)
    targets = [target_vars] if isinstance(target_vars, Variable) else target_vars
    if not targets:
        raise ValueError("target_vars must hold at least one Variable")
    model, fetches = for_inference(program, list(map(program.global_block().var, feeds)), targets)
    scope = None if program_only else own_scope(program)
    folders.save_model(folder, model_filename, params_filename, model, feeds, fetches, scope)
    return fetches


@builder
def load_inference_model(
    dirname: PathLike,
    executor: object,
    model_filename: str | None = None,
    params_filename: str | None = None,
    pserver_endpoints: None = None,
) -> list[Any]:
    """Return a saved model's program, feed names and outputs. Its weights go to the scope."""
    from staticflow._engine.formats import folders

    if pserver_endpoints:
        raise NotImplementedError(f"pserver_endpoints is not supported: {NO_PARAMETER_SERVERS}")
    where = os.fspath(dirname), model_filename, params_filename
    program, feeds, outputs = folders.load_model(*where, static.global_scope())
    feeding_of(program).unchecked.update(feeds)
    return [program, feeds, list(map(marked, outputs))]
