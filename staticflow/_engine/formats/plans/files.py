"""Saves a compiled program with its state, and brings it back without its source."""

from __future__ import annotations

import os

from staticflow._engine.backends.environment import current_backend
from staticflow._engine.formats.files import PathLike, replacing
from staticflow._engine.formats.plans import container, manifest
from staticflow._engine.formats.plans.manifest import Contents
from staticflow._engine.plan.ranks import regrouped
from staticflow._engine.plan.slots import SlotKind
from staticflow._engine.program import Program, Variable
from staticflow._engine.program.block import add_variable
from staticflow._engine.program.program import host_values_of
from staticflow._engine.program.random_stream import RandomStream
from staticflow._engine.program.scope import Scope, Tensor, lock_of, store_of
from staticflow._engine.program.variable import Parameter
from staticflow._engine.runtime.compilation import Compilation
from staticflow._engine.runtime.compiling import load_plan
from staticflow._engine.runtime.executable import state_in
from staticflow._engine.runtime.ipu_program import IpuProgram, compilation_of, own_scope
from staticflow._engine.strategy.settings import Settings


def write_plan(compiled: IpuProgram, path: PathLike, scope: Scope | None = None) -> None:
    scope = scope or compilation_of(compiled).scope
    with lock_of(scope):  # The tensors are written from the scope itself, between two updates.
        message, tensors = manifest.encode(contents_of(compiled, scope))
        with replacing(path) as stream:
            container.write(stream, message, tensors)


def contents_of(compiled: IpuProgram, scope: Scope | None = None) -> Contents:
    if compilation_of(compiled).has_probes:
        raise ValueError(
            "this program has sizes that depend on its data, as those of x[mask] do, so no single "
            "plan stands for it; use `where` and fixed sizes, or save it as a model"
        )
    plan, scope = compilation_of(compiled).executable.plan, scope or compilation_of(compiled).scope
    for values in host_values_of(compiled):
        values.write(scope)
    state = {slot.name: array for slot, array in state_in(scope, plan).items()}
    parameters = [x.name for x in compiled.all_parameters() if x.name in state]
    key = int(compilation_of(compiled).stream.peek(1)[0]) if plan.slots(SlotKind.KEY) else 0
    signature = compilation_of(compiled).types, compiled.fetch_names
    return Contents(
        plan, compilation_of(compiled).strategy, *signature, state, set(parameters), key
    )


def is_plan(path: PathLike) -> bool:
    """Go by the content, or by the name if the file is absent or says nothing."""
    if os.path.isfile(path):
        with open(path, "rb") as stream:
            if head := stream.read(64):
                return container.starts_a_plan(head)
    return os.fspath(path).endswith(".sfplan")


def read_plan(path: PathLike) -> Contents:
    with open(os.fspath(path), "rb") as stream:
        try:
            return manifest.decode(*container.read(stream))
        except ValueError as error:
            raise ValueError(f"cannot load {os.fspath(path)}: {error}") from None


class LoadedProgram(IpuProgram):
    """Has the variables that are fed, fetched or kept, and no ops."""

    def __init__(self, contents: Contents, scope: Scope) -> None:
        plan, strategy, feeds, fetches, _, _, key = contents
        strategy = regrouped(strategy)
        executable = load_plan(plan, list(feeds), Settings.of(strategy), current_backend())
        program = _declarations(contents)
        compilation = Compilation(program, scope, strategy, executable, feeds, fetches)
        compilation.stream = RandomStream.at(key)
        super().__init__(program, compilation)
        _adopt(contents, scope)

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


def _declarations(contents: Contents) -> Program:
    block = Program().global_block()
    for name, type in contents.feeds.items():
        add_variable(block, Variable(block, name, type, is_data=True))
    for slot in contents.plan.slots(SlotKind.STATE):
        type = slot.type._replace(dtype=slot.declared or slot.type.dtype)
        if slot.name in contents.parameters:
            add_variable(block, Parameter(block, slot.name, type))
        else:
            add_variable(block, Variable(block, slot.name, type, persistable=True))
    for slot in contents.plan.slots(SlotKind.FETCH, SlotKind.LATE_FETCH):
        if not block.has_var(slot.name):
            add_variable(block, Variable(block, slot.name, slot.type))
    return block.program


def _adopt(contents: Contents, scope: Scope) -> None:
    declared = {slot.name: slot.declared for slot in contents.plan.slots(SlotKind.STATE)}
    with lock_of(scope):
        for name, array in contents.state.items():
            store_of(scope).cell(name).adopt(array, declared[name])
