"""Saves a compiled program with its state, and brings it back without its source."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from staticflow._engine.backends.environment import current_backend
from staticflow._engine.backends.runner import Backend
from staticflow._engine.formats import plan_pb2 as pb
from staticflow._engine.formats.files import PathLike, replacing
from staticflow._engine.formats.plans import container, manifest, programs
from staticflow._engine.formats.plans.manifest import Contents
from staticflow._engine.formats.plans.open_state import draws_numbers, state_for, state_read_by
from staticflow._engine.formats.plans.programs import OpenContents
from staticflow._engine.graph import UNKNOWN, Array, DType, Shape, known
from staticflow._engine.plan.ranks import regrouped
from staticflow._engine.plan.slots import SlotKind
from staticflow._engine.program import Program, Variable
from staticflow._engine.program.block import add_variable, is_name_taken
from staticflow._engine.program.program import host_values_of
from staticflow._engine.program.random_stream import RandomStream
from staticflow._engine.program.scaling_state import types_among
from staticflow._engine.program.scope import Scope, Tensor, lock_of, store_of
from staticflow._engine.program.variable import Parameter, type_of
from staticflow._engine.runtime.compilation import Compilation, Source
from staticflow._engine.runtime.compiled_program import compile_for_ipus
from staticflow._engine.runtime.compiling import load_plan
from staticflow._engine.runtime.executable import state_in
from staticflow._engine.runtime.ipu_program import IpuProgram, compilation_of, own_scope
from staticflow._engine.strategy.settings import Settings


def write_plan(
    compiled: IpuProgram, path: PathLike, scope: Scope | None = None, open_batch: bool = False
) -> None:
    scope = scope or compilation_of(compiled).scope
    with lock_of(scope):  # The tensors are written from the scope itself, between two updates.
        message, tensors = encoded(contents_of(compiled, scope, open_batch))
        with replacing(path) as stream:
            container.write(stream, message, tensors)


def encoded(contents: Contents | OpenContents) -> tuple[pb.Plan, list[Array]]:
    if isinstance(contents, Contents):
        return manifest.encode(contents)
    message, tensors = programs.encode(contents)
    try:
        programs.decode(message, tensors)
    except ValueError as error:
        raise ValueError(f"this program cannot be saved with open sizes: {error}") from None
    return message, tensors


def decoded(message: pb.Plan, tensors: Sequence[Array]) -> Contents | OpenContents:
    decode = programs.decode if message.HasField("program") else manifest.decode
    return decode(message, tensors)


def contents_of(
    compiled: IpuProgram, scope: Scope | None = None, open_batch: bool = False
) -> Contents | OpenContents:
    compilation = compilation_of(compiled)
    scope = scope or compilation.scope
    for values in host_values_of(compiled):
        values.write(scope)
    if compilation.is_fixed and not open_batch:
        return planned_contents(compiled, scope)
    if not (source := compilation.source):
        raise ValueError("open_batch needs ops, and this plan was saved with fixed sizes")
    shapes = {name: type.shape for name, type in source.inputs.items()}
    shapes |= _with_open_batch(source) if open_batch else {}
    program, state = source.request.block.program.clone(), state_for(source.request, scope)
    block = program.global_block()
    for name, type in types_among(state, block.vars).items():
        if not is_name_taken(block, name):
            add_variable(block, Variable(block, name, type, persistable=True))
    key = compilation.stream.position() if draws_numbers(source.request) else 0
    return OpenContents(program, compilation.strategy, shapes, compiled.fetch_names, state, key)


def planned_contents(compiled: IpuProgram, scope: Scope) -> Contents:
    """Return what a file would hold if all runs were like the last."""
    compilation = compilation_of(compiled)
    plan = compilation.executable.plan
    state = {slot.name: array for slot, array in state_in(scope, plan).items()}
    parameters = {x.name for x in compiled.all_parameters() if x.name in state}
    key = compilation.stream.position() if plan.slots(SlotKind.KEY) else 0
    signature = compilation.types, compiled.fetch_names
    return Contents(plan, compilation.strategy, *signature, state, parameters, key)


def _with_open_batch(source: Source) -> dict[str, Shape]:
    variables = source.request.block.vars
    shapes = {
        name: (UNKNOWN, *type.shape[1:])
        for name, type in source.request.feeds.items()
        if not known(*type_of(variables[name]).shape[:1])
    }
    if not shapes:
        raise ValueError("open_batch needs an input that is fed, and declared with a first size -1")
    return shapes


def is_plan(path: PathLike) -> bool:
    """Go by the content, or by the name if the file is absent or says nothing."""
    if os.path.isfile(path):
        with open(path, "rb") as stream:
            if head := stream.read(64):
                return container.starts_a_plan(head)
    return os.fspath(path).endswith(".sfplan")


def read_plan(path: PathLike) -> Contents | OpenContents:
    with open(os.fspath(path), "rb") as stream, _blaming(path):
        return decoded(*container.read(stream))


def load_program(path: PathLike, scope: Scope) -> LoadedProgram:
    contents = read_plan(path)
    with _blaming(path):
        return LoadedProgram(contents, scope)


@contextmanager
def _blaming(path: PathLike) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"cannot load {os.fspath(path)}: {error}") from None


class LoadedProgram(IpuProgram):
    """Has the variables that are fed, fetched or kept, and no ops."""

    def __init__(
        self, contents: Contents | OpenContents, scope: Scope, backend: Backend | None = None
    ) -> None:
        backend, declared = backend or current_backend(), {}
        if isinstance(contents, Contents):
            program, compilation = _load_planned(contents, scope, backend)
            declared = {slot.name: slot.declared for slot in contents.plan.slots(SlotKind.STATE)}
        else:
            program, compilation = _load_ops(contents, scope, backend)
        compilation.stream = RandomStream.at(contents.random_key)
        super().__init__(program, compilation)
        _adopt(contents.state, declared, scope)

    def clone(self, for_test: bool = False) -> Program:
        raise RuntimeError(
            "a loaded plan has no ops to clone or export; to evaluate it, load a plan that was "
            "compiled with is_training=False, and then this one, into the same scope"
        )

    def state_dict(self, mode: str = "all", scope: Scope | None = None) -> dict[str, Tensor]:
        scope = scope or own_scope(self)
        parameters = super().state_dict(mode, scope)
        names = [x.name for x in self.list_vars() if x.persistable and not isinstance(x, Parameter)]
        others = [] if mode == "param" else [x for x in names if store_of(scope).has(x)]
        return parameters | {name: scope.var(name).get_tensor() for name in others}


def _load_planned(
    contents: Contents, scope: Scope, backend: Backend
) -> tuple[Program, Compilation]:
    plan, strategy, feeds = contents.plan, regrouped(contents.strategy), contents.feeds
    executable = load_plan(plan, list(feeds), Settings.of(strategy), backend)
    block = Program().global_block()
    for name, type in feeds.items():
        add_variable(block, Variable(block, name, type, is_data=True))
    for slot in plan.slots(SlotKind.STATE):
        type = slot.type._replace(dtype=slot.declared or slot.type.dtype)
        if slot.name in contents.parameters:
            add_variable(block, Parameter(block, slot.name, type))
        else:
            add_variable(block, Variable(block, slot.name, type, persistable=True))
    for slot in plan.slots(SlotKind.FETCH, SlotKind.LATE_FETCH):
        if not block.has_var(slot.name):
            add_variable(block, Variable(block, slot.name, slot.type))
    program = block.program
    return program, Compilation(program, scope, strategy, executable, feeds, contents.fetches)


def _load_ops(
    contents: OpenContents, scope: Scope, backend: Backend
) -> tuple[Program, Compilation]:
    program, strategy, feeds, fetches, state, _ = contents
    given = program, scope, regrouped(strategy), list(feeds), fetches, feeds, backend
    compilation = compilation_of(compile_for_ipus(*given, allows_open=True))
    assert compilation.source
    request, block = compilation.source.request, Program().global_block()
    if missing := [name for name in state_read_by(request) if name not in state]:
        raise ValueError(f"the plan has no value for '{missing[0]}'")
    for name, type in compilation.types.items():
        add_variable(block, Variable(block, name, type, is_data=True))
    written = [name for op in request.ops for name in op.output_arg_names]
    kept = [name for name in written if request.block.vars[name].persistable]
    for variable in map(request.block.var, dict.fromkeys([*state, *kept, *fetches])):
        name, type = variable.name, type_of(variable)
        if variable.is_parameter and name in state:
            add_variable(block, Parameter(block, name, type))
        elif not block.has_var(name):
            add_variable(block, Variable(block, name, type, persistable=variable.persistable))
    return block.program, compilation


def _adopt(state: Mapping[str, Array], declared: Mapping[str, DType | None], scope: Scope) -> None:
    with lock_of(scope):
        for name, array in state.items():
            store_of(scope).cell(name).adopt(array, declared.get(name))
