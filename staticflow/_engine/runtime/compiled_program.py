"""Compiles a Program for virtual IPUs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial

from staticflow._engine.backends.environment import current_backend
from staticflow._engine.backends.runner import Backend, Progress
from staticflow._engine.compiler.request import Request
from staticflow._engine.compiler.tracing.selection import (
    inputs_of,
    needed_by,
    with_effects,
    without_training,
)
from staticflow._engine.compiler.tracing.synthetic import synthetic_inputs
from staticflow._engine.graph import FLOAT16, Shape, TensorType, known, shapes_agree
from staticflow._engine.plan.ranks import in_this_job
from staticflow._engine.plan.slots import LOSS_SCALE
from staticflow._engine.program import Program, Variable, default_main_program
from staticflow._engine.program.block import is_name_taken
from staticflow._engine.program.scope import Scope, global_scope
from staticflow._engine.program.transaction import warn_user
from staticflow._engine.program.variable import type_of
from staticflow._engine.runtime.compilation import Compilation
from staticflow._engine.runtime.compiling import Executables, compile_program
from staticflow._engine.runtime.feeds import names_of
from staticflow._engine.runtime.ipu_backend import IpuBackend
from staticflow._engine.runtime.ipu_program import IpuProgram
from staticflow._engine.strategy.ipu_strategy import IpuStrategy
from staticflow._engine.strategy.settings import Settings


class IpuCompiledProgram:
    """Compiles `program` under `ipu_strategy`, to run on the state in `scope`."""

    def __init__(
        self,
        program: Program | None = None,
        scope: Scope | None = None,
        ipu_strategy: IpuStrategy | None = None,
    ) -> None:
        for given, expected in ((program, Program), (scope, Scope), (ipu_strategy, IpuStrategy)):
            if not (given is None or isinstance(given, expected)):
                raise TypeError(f"expected a {expected.__name__}, not {type(given).__name__}")
        self._program = default_main_program() if program is None else program
        self._scope = scope or global_scope()
        self._strategy = ipu_strategy or IpuStrategy()
        self._backend = IpuBackend.get_instance()  # Paddle's users call its weights_to_host.

    def compile(
        self, feed_list: Sequence[Variable | str], fetch_list: Sequence[Variable | str]
    ) -> IpuProgram:
        """Return a Program for `Executor.run`. The options, and the ops, are fixed from now on."""
        given = self._program, self._scope, self._strategy
        return compile_for_ipus(*given, feed_list, fetch_list, {}, current_backend())


def compile_for_ipus(
    program: Program,
    scope: Scope,
    strategy: IpuStrategy,
    feed_list: Sequence[Variable | str],
    fetch_list: Sequence[Variable | str],
    shapes: Mapping[str, Shape],
    backend: Backend,
) -> IpuProgram:
    """The `shapes` bind the dynamic sizes of some inputs, for one micro-batch."""
    settings, program = Settings.of(in_this_job(strategy)), program.clone()
    block = program.global_block()
    if settings.training and not is_name_taken(block, LOSS_SCALE):
        block.create_var(LOSS_SCALE, dtype="float32", stop_gradient=True)
    if strategy.enable_fp16 and all(x.dtype != FLOAT16 for x in program.list_vars()):
        warn_user("enable_fp16 casts nothing; call static.amp.cast_model_to_fp16 first")
    feeds = names_of(feed_list, program, "feed")
    fetches = list(dict.fromkeys(names_of(fetch_list, program, "fetch")))
    ops = block.ops if settings.training else without_training(block.ops, fetches)
    state = [name for name, variable in block.vars.items() if variable.persistable]
    essential = needed_by(ops, [*fetches, *state], with_effects(ops))
    needed = inputs_of(block, essential, fetches)
    if missing := [name for name in needed if name not in feeds]:
        raise ValueError(f"the Program reads {missing}, so feed_list must name them")
    unfed = set(inputs_of(block, ops, fetches)) - set(needed)
    ops = essential if unfed else ops

    rows = strategy.get_option("micro_batch_size")
    declared = _bound({name: type_of(block.vars[name]) for name in needed}, shapes)
    types = {name: _micro_batch_type(name, type, rows) for name, type in declared.items()}
    if mode := strategy.get_option("synthetic_data_mode"):
        ops, types = [*synthetic_inputs(block, types, mode), *ops], {}

    request = Request(block, ops, types, fetches, settings)
    progress = _progress_reporter(strategy)
    progress(0, 1)
    executable = compile_program(request, backend, progress)
    progress(1, 1)
    find = partial(Executables(backend).find, lambda: request) if executable.plan.is_probe else None
    return IpuProgram(
        program, Compilation(program, scope, strategy, executable, types, fetches, find)
    )


def _bound(types: Mapping[str, TensorType], shapes: Mapping[str, Shape]) -> dict[str, TensorType]:
    for name, shape in shapes.items():
        if name not in types:
            raise ValueError(f"there is no input '{name}'; the inputs are {list(types)}")
        if not shapes_agree(types[name].shape, shape):
            raise ValueError(f"input '{name}' is {types[name]}, and cannot be {list(shape)}")
    return {name: type.with_shape(shapes.get(name, type.shape)) for name, type in types.items()}


def _micro_batch_type(name: str, declared: TensorType, rows: int) -> TensorType:
    if not known(*declared.shape[1:]):
        raise ValueError(
            f"input '{name}' has shape {list(declared.shape)}, but only the first size of a "
            "compiled input may be -1; declare the others, or give `staticflow compile` a --shape"
        )
    return declared if known(*declared.shape) else declared.with_shape((rows, *declared.shape[1:]))


def _progress_reporter(strategy: IpuStrategy) -> Progress:
    logger = strategy.get_option("compilation_progress_logger")
    total = strategy.get_option("compilation_progress_total")
    last = -1

    def report(done: int, count: int) -> None:
        nonlocal last
        if logger and done * total // count > last:
            last = done * total // count
            logger(last, total)

    return report
