"""Saves converted code as an inference model, loads one as a Layer, and steers the conversion."""

from __future__ import annotations

import logging
import os
import sys
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any

from staticflow._engine.eager.sharing import shared_tensors
from staticflow._engine.formats.files import PathLike, as_path, reading, replacing
from staticflow._engine.graph import types_agree
from staticflow._engine.program import Parameter, Scope, Variable, builder
from staticflow._engine.program.mode import MODE
from staticflow._engine.program.program import shared_state_of
from staticflow._engine.program.scope import scope_guard
from staticflow._engine.program.variable import type_of
from staticflow._engine.runtime import Executor
from staticflow.jit._conversion import functions
from staticflow.jit._tracing import LOG, ConcreteProgram, Function, layer_of, trace, variables_in
from staticflow.jit.dy2static.program_translator import (
    StaticFunction,
    original,
    require_enabled,
    static_methods,
)
from staticflow.jit.dy2static.program_translator import to_static as to_static
from staticflow.jit.translated_layer import TranslatedLayer
from staticflow.nn.layer import Layer
from staticflow.static.files import save_inference_model
from staticflow.tensor.arguments import as_int, reject_unsupported

_NOTES = ".pdiparams.info"
"""The suffix of the file that tells parameters from buffers."""


def not_to_static(func: Function | None = None) -> Any:
    """Have converted code call this function as it is written."""
    if func is None:
        return not_to_static
    setattr(getattr(func, "__func__", func), functions.LEFT_ALONE, True)
    return func


def ignore_module(modules: Sequence[ModuleType]) -> None:
    """Have converted code call the functions of these modules as they are written."""
    if not isinstance(modules, list | tuple) or not all(isinstance(x, ModuleType) for x in modules):
        raise TypeError(f"ignore_module takes a list of modules, not {modules!r}")
    functions.ignored_modules.update(x.__name__ for x in modules)


def set_verbosity(level: int = 0, also_to_stdout: bool = False) -> None:
    """Above level 0, log each trace to standard error."""
    _show(LOG, level, also_to_stdout)


def set_code_level(level: int = 100, also_to_stdout: bool = False) -> None:
    """Above level 0, log the source of each function as it is converted."""
    _show(functions.LOG, level, also_to_stdout)


def _show(log: logging.Logger, level: int, also_to_stdout: bool) -> None:
    log.setLevel(logging.INFO if as_int("level", level) > 0 else logging.WARNING)
    log.handlers = list(map(logging.StreamHandler, [sys.stderr, sys.stdout][: 1 + also_to_stdout]))


@builder
def save(
    layer: Layer | Function,
    path: PathLike,
    input_spec: Sequence[Any] | None = None,
    *,
    output_spec: Sequence[Variable] | None = None,
    input_names_after_prune: Sequence[str] | None = None,
    skip_forward: bool = False,
    skip_prune_program: bool = False,
    combine_params: bool = False,
    with_hook: bool = False,
    clip_extra: bool = True,
) -> None:
    """Write a Layer or a function as an inference model, to files with the prefix `path`.

    Each other method of a Layer that has `to_static` goes to the prefix `path.method`. A Layer's
    hooks are always part of its model, and Paddle's extra attributes never are.
    """
    reject_unsupported(combine_params=combine_params)
    require_enabled("jit.save")
    prefix, traced = as_path(path), {}
    for name, method in _methods(layer, skip_forward).items():
        is_main = name == "forward"
        whole = layer if is_main and isinstance(layer, Layer) else method.dygraph_function
        arguments = method._arguments_for(input_spec if is_main else None)
        traced[prefix if is_main else f"{prefix}.{name}"] = trace(whole, arguments)
    notes: dict[str, Any] = {}
    for stem, concrete in traced.items():
        feeds = _named(concrete.feeds, input_names_after_prune)
        fetches = _chosen(variables_in(concrete.outputs), output_spec if stem == prefix else None)
        program = concrete.main_program
        with scope_guard(scope := Scope()):
            Executor().run(concrete.startup_program)
            for lend in shared_state_of(program).values():
                lend(scope)
            options: Any = {"program": program, "skip_prune_program": skip_prune_program}
            save_inference_model(stem, feeds, fetches, Executor(), **options)
        notes |= _notes(concrete)
    if notes:
        from staticflow._engine.formats import pickles

        with replacing(prefix + _NOTES) as stream:
            pickles.dump(notes, stream, 2)


def _methods(layer: object, skip_forward: bool) -> dict[str, StaticFunction]:
    if not callable(layer):
        raise TypeError(f"expected a Layer or a function, not {type(layer).__name__}")
    if not isinstance(layer, Layer):
        return {"forward": layer if isinstance(layer, StaticFunction) else StaticFunction(layer)}
    own = layer._input_spec() if isinstance(layer, TranslatedLayer) else None
    methods = {"forward": StaticFunction(original(layer.forward), own)} | static_methods(layer)
    return {name: x for name, x in methods.items() if not (skip_forward and name == "forward")}


def _named(feeds: list[Variable], names: Sequence[str] | None) -> list[Variable]:
    if strays := set(names or ()) - {x.name for x in feeds}:
        raise ValueError(f"there is no input '{min(strays)}', only {[x.name for x in feeds]}")
    return [x for x in feeds if names is None or x.name in names]


def _chosen(outputs: list[Variable], wanted: Sequence[Variable] | None) -> list[Variable]:
    """Choose by name. The result of a dynamic call has none, so its type must tell it apart."""
    if not outputs:
        raise ValueError("the function returns no tensor")
    if wanted is None or len(wanted) == len(outputs):
        return outputs
    chosen = []
    for example in wanted:
        fitting = [x for x in outputs if x.name == example.name] or [
            x for x in outputs if types_agree(type_of(x), type_of(example))
        ]
        if len(fitting) != 1:
            raise ValueError(
                f"{len(fitting)} results are {type_of(example)}; take the entries of output_spec "
                "from the converted function's `outputs`"
            )
        chosen += fitting
    return chosen


def _notes(concrete: ConcreteProgram) -> dict[str, dict[str, object]]:
    layer, shared = layer_of(concrete.function), shared_tensors(concrete.main_program)
    paths = {id(x): path for path, x in layer.state_dict().items()} if layer else {}
    notes: dict[str, dict[str, object]] = {}
    for x in concrete.main_program.list_vars():
        if x.persistable:
            note = notes[x.name] = {"stop_gradient": x.stop_gradient}
            if path := paths.get(id(shared.get(x.name))):
                note["structured_name"] = path
            if isinstance(x, Parameter):
                note["trainable"] = x.trainable
    return notes


@builder
def load(
    path: PathLike, *, model_filename: str | None = None, params_filename: str | None = None
) -> TranslatedLayer:
    """Return an inference model as a Layer, in eval mode. With file names, `path` is a folder."""
    from staticflow._engine.formats import models

    if MODE.is_static:
        raise RuntimeError("jit.load is for dynamic mode; use static.load_inference_model")
    MODE.show_dynamic()
    path = os.fspath(path)
    found = models.find_program(os.path.join(path, model_filename) if model_filename else path)
    weights = [os.path.join(path, params_filename)] if params_filename else None
    loaded = {"forward": models.read_at(found, weights)}
    prefix, suffix = os.path.splitext(found)
    for name in sorted(os.listdir(os.path.dirname(found) or os.curdir)) if suffix else ():
        stem, _, method = name.removesuffix(suffix).rpartition(".")
        if name.endswith(suffix) and stem == os.path.basename(prefix) and method.isidentifier():
            loaded[method] = models.read_at(f"{prefix}.{method}{suffix}")
    arrays = {name: x for _, part in loaded.values() for name, x in part.items()}
    methods = {name: model for name, (model, _) in loaded.items()}
    return TranslatedLayer(methods, arrays, _read_notes(prefix + _NOTES))


def _read_notes(path: str) -> Mapping[str, Mapping[str, object]]:
    from staticflow._engine.formats import pickles

    if not os.path.isfile(path):
        return {}
    with reading(path) as reader:
        notes = pickles.load(reader)
        if not (isinstance(notes, dict) and all(isinstance(x, dict) for x in notes.values())):
            raise ValueError("it holds no dict for each variable")
    return notes
