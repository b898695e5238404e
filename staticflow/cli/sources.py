"""What a command's SOURCE or FILE names: a plan, a saved model, or a function in a script."""

from __future__ import annotations

import argparse
import contextlib
import os
import runpy
import sys
import traceback
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

import staticflow
from staticflow import static
from staticflow._engine.backends.reference import REFERENCE
from staticflow._engine.backends.runner import Backend
from staticflow._engine.formats import checkpoints, models
from staticflow._engine.formats.dialect.pruning import original_names
from staticflow._engine.formats.files import reading
from staticflow._engine.formats.plans.files import LoadedProgram
from staticflow._engine.formats.plans.manifest import Contents
from staticflow._engine.formats.plans.programs import OpenContents
from staticflow._engine.formats.state_files import Content, content_of
from staticflow._engine.graph import Shape, shapes_agree
from staticflow._engine.program import BACKWARD_OP, Program, Scope, Variable
from staticflow._engine.program.scope import store_of
from staticflow._engine.program.variable import type_of
from staticflow._engine.runtime.compiled_program import compile_for_ipus
from staticflow._engine.runtime.feeds import suggestion
from staticflow._engine.runtime.ipu_program import IpuProgram
from staticflow._engine.strategy.data import strategy_from
from staticflow._engine.strategy.ipu_strategy import IpuStrategy
from staticflow.cli.sparing import noting_reads, spare_inputs
from staticflow.cli.strategies import given_options
from staticflow.frontends import alias


class Model(NamedTuple):
    program: Program
    feeds: list[str]
    fetches: list[Variable | str]
    scope: Scope

    @property
    def trains(self) -> bool:
        return any(op.type == BACKWARD_OP for op in self.program.global_block().ops)

    def compiled(
        self,
        strategy: IpuStrategy,
        shapes: Mapping[str, Shape],
        backend: Backend = REFERENCE,
        allows_open: bool = False,
    ) -> IpuProgram:
        """By default, return the program as a Plan for which no kernel is compiled."""
        given = self.program, self.scope, strategy, self.feeds, self.fetches
        return compile_for_ipus(*given, shapes, backend, allows_open)

    @property
    def input_shapes(self) -> dict[str, Shape]:
        return {name: type_of(self.program.global_block().var(name)).shape for name in self.feeds}


class Choice(NamedTuple):
    model: Model
    strategy: IpuStrategy
    given_options: Collection[str]


def chosen_model(arguments: argparse.Namespace, *outputs: str) -> Choice:
    """Return what SOURCE and the flags describe, unless one of `outputs` would destroy an input."""
    staticflow.seed(arguments.seed)
    model = _source_model(arguments.source, dict(arguments.shape))
    options = given_options(arguments)
    strategy = strategy_from({"is_training": model.trains} | options)
    if arguments.checkpoint:
        needy = model.program if strategy.is_training else model.program.clone(for_test=True)
        with noting_reads():
            arrays = checkpoints.read(arguments.checkpoint, checkpoints.state_of(needy), None)
        store_of(model.scope).take_all(arrays)
    spare_inputs(list(outputs), [arguments.strategy, getattr(arguments, "feed", None)])
    return Choice(model, strategy, options)


def with_shapes(
    contents: Contents | OpenContents, shapes: Mapping[str, Shape], backend: Backend
) -> IpuProgram:
    """Load a plan, with some of its open sizes bound."""
    if isinstance(contents, OpenContents):
        for name, shape in shapes.items():
            if name not in contents.feeds:
                raise ValueError(f"there is no input '{name}'; the inputs are {[*contents.feeds]}")
            if not shapes_agree(kept := contents.feeds[name], shape):
                raise ValueError(f"input '{name}' is {list(kept)}, and cannot be {list(shape)}")
        contents = contents._replace(feeds={**contents.feeds, **shapes})
    elif shapes:
        raise ValueError("this plan's sizes are bound already, so --shape cannot change them")
    return LoadedProgram(contents, Scope(), backend)


def saved_model(path: str, shapes: Mapping[str, Shape] | None = None) -> Model:
    """In an ONNX model, the rank of a result may depend on the `shapes` of its inputs."""
    scope = Scope()
    if _is_onnx(path):
        from staticflow.onnx._loading import read_for  # It needs an extra.

        with noting_reads():
            loaded = read_for(path, scope, shapes or {})
        return Model(loaded, loaded.feed_names, list(loaded.fetch_names), scope)
    found = models.find_program(path)  # It looks into files that may be no part of the model.
    with noting_reads():
        program, feeds, fetches = models.load(found, scope)
    return Model(program, feeds, [*original_names(program, [x.name for x in fetches])], scope)


def _is_onnx(path: str) -> bool:
    """Go by the content, or by the name if that says nothing."""
    if not os.path.isfile(path):
        return path.endswith(".onnx") and not os.path.isdir(path)
    with reading(path) as reader:
        content = content_of(reader)
    return content is Content.ONNX or (content is Content.OTHER and path.endswith(".onnx"))


def _source_model(source: str, shapes: Mapping[str, Shape]) -> Model:
    script, colon, function = source.rpartition(":")
    if colon and function.isidentifier() and not os.path.exists(source):
        with noting_reads():
            return _built_by(script, function)
    if source.endswith(".py"):
        raise ValueError(f"name the function that builds the model, as in {source}:build")
    return saved_model(source, shapes)


def _built_by(script: str, function: str) -> Model:
    """Call the function, and run its startup program for whatever it left without a value."""
    if not os.path.isfile(script):
        raise FileNotFoundError(f"there is no script {script}")
    sys.argv = [script]
    sys.path.insert(0, os.path.dirname(os.path.realpath(script)))
    alias.install()
    with _running(script):
        names = runpy.run_path(script)
    if not callable(names.get(function)):
        raise ValueError(f"{script} has no function '{function}'{suggestion(function, names)}")
    with _running(script):
        returned = list(_leaves(names[function]()))

    programs = [x for x in returned if isinstance(x, Program)]
    named = [x for x in returned if isinstance(x, Variable | str)]
    owners = [x.block.program for x in named if isinstance(x, Variable)]
    candidates = [*programs, *owners, static.default_main_program()]
    main = next((program for program in candidates if _inputs_of(program)), candidates[0])
    feeds = _inputs_of(main)
    fetches = [x for x in named if (x if isinstance(x, str) else x.name) not in feeds]
    if not fetches:
        raise ValueError(
            f"{script}:{function} must return the Variables to fetch, such as its loss"
        )

    scope = next((x for x in returned if isinstance(x, Scope)), static.global_scope())
    startups = [x for x in programs if x is not main and not _inputs_of(x)]
    initial = Scope()
    for startup in startups or [static.default_startup_program()]:
        static.Executor().run(startup, scope=initial)
    for name in initial.local_var_names():
        if (
            store_of(scope).array(name) is None
            and (array := store_of(initial).array(name)) is not None
        ):
            store_of(scope).cell(name).adopt(array)
    return Model(main, feeds, fetches, scope)


def _inputs_of(program: Program) -> list[str]:
    return [x.name for x in program.global_block().vars.values() if x.is_data]


def _leaves(nest: object) -> Iterator[object]:
    if isinstance(nest, dict | list | tuple):
        for item in nest.values() if isinstance(nest, dict) else nest:
            yield from _leaves(item)
    else:
        yield nest


@contextlib.contextmanager
def _running(script: str) -> Iterator[None]:
    """Keep the script's output apart from the command's, and report its failure in one line."""
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    except (Exception, SystemExit) as error:
        lines = [
            x.lineno for x in traceback.extract_tb(error.__traceback__) if x.filename == script
        ]
        place = f"{script}:{lines[-1]}" if lines else script
        raise RuntimeError(f"{place}: {type(error).__name__}: {error}") from error
