"""What a command's SOURCE or FILE names: a plan, a saved model, or a function in a script."""

from __future__ import annotations

import contextlib
import os
import runpy
import sys
import traceback
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from staticflow import static
from staticflow._engine.backends.reference import REFERENCE
from staticflow._engine.backends.runner import Backend
from staticflow._engine.formats import models
from staticflow._engine.formats.files import reading
from staticflow._engine.formats.state_files import Content, content_of
from staticflow._engine.graph import Shape
from staticflow._engine.program import BACKWARD_OP, Program, Scope, Variable
from staticflow._engine.program.scope import store_of
from staticflow._engine.runtime.compiled_program import compile_for_ipus
from staticflow._engine.runtime.feeds import suggestion
from staticflow._engine.runtime.ipu_program import IpuProgram
from staticflow._engine.strategy.ipu_strategy import IpuStrategy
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
        self, strategy: IpuStrategy, shapes: Mapping[str, Shape], backend: Backend = REFERENCE
    ) -> IpuProgram:
        """By default, return the program as a Plan for which no kernel is compiled."""
        return compile_for_ipus(
            self.program, self.scope, strategy, self.feeds, self.fetches, shapes, backend
        )


def saved_model(path: str) -> Model:
    scope = Scope()
    if _is_onnx(path):
        from staticflow.onnx._loading import read  # It needs an extra.

        loaded = read(path, scope)
        return Model(loaded, loaded.feed_names, list(loaded.fetch_names), scope)
    program, feeds, fetches = models.load(path, scope)
    return Model(program, feeds, list(fetches), scope)


def _is_onnx(path: str) -> bool:
    """Go by the content, or by the name if that says nothing."""
    if not os.path.isfile(path):
        return path.endswith(".onnx") and not os.path.isdir(path)
    with reading(path) as reader:
        content = content_of(reader)
    return content is Content.ONNX or (content is Content.OTHER and path.endswith(".onnx"))


def source_model(source: str) -> Model:
    script, colon, function = source.rpartition(":")
    if colon and function.isidentifier() and not os.path.exists(source):
        return _built_by(script, function)
    if source.endswith(".py"):
        raise ValueError(f"name the function that builds the model, as in {source}:build")
    return saved_model(source)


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
