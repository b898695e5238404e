"""Compiles a Program for virtual IPUs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from staticflow._engine.backends.environment import current_backend
from staticflow._engine.backends.runner import Backend, Progress
from staticflow._engine.compiler.placement import place
from staticflow._engine.compiler.request import Request
from staticflow._engine.compiler.tracing.selection import (
    check_supported,
    inputs_of,
    move_schedules_to_update,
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
from staticflow._engine.program.feeding import feeding_of
from staticflow._engine.program.marks import refuse_shared_statistics
from staticflow._engine.program.scope import Scope, global_scope
from staticflow._engine.program.transaction import warn_user
from staticflow._engine.program.variable import type_of
from staticflow._engine.runtime.compilation import Compilation, Source, with_rows
from staticflow._engine.runtime.compiling import compile_program
from staticflow._engine.runtime.feeds import names_of, with_inputs
from staticflow._engine.runtime.ipu_backend import IpuBackend
from staticflow._engine.runtime.ipu_program import IpuProgram
from staticflow._engine.runtime.sequence_feeds import computed_tables, hide_filler_rows
from staticflow._engine.strategy.ipu_strategy import IpuStrategy
from staticflow._engine.strategy.settings import Distribution, Settings
from staticflow._launcher import get_world_size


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
        """Return a Program for `Executor.run`. The options, and the ops, are fixed from now on.

        A first size of -1 becomes `micro_batch_size`. Each feed decides any other -1.
        """
        given = self._program, self._scope, self._strategy
        compiled = compile_for_ipus(*given, feed_list, fetch_list, {}, current_backend(), True)
        compiled.org_program, self._strategy.need_compile = self._program, False
        return compiled


def compile_for_ipus(
    program: Program,
    scope: Scope,
    strategy: IpuStrategy,
    feed_list: Sequence[Variable | str],
    fetch_list: Sequence[Variable | str],
    shapes: Mapping[str, Shape],
    backend: Backend,
    allows_open: bool = False,
    heeds_chips: bool = True,
) -> IpuProgram:
    """Compile a copy of `program` under `strategy`.

    The `shapes` give some inputs' sizes for one micro-batch, in which the first may be open.
    """
    program = with_inputs(program, names_of(feed_list, program, "feed"))
    settings, program = Settings.of(in_this_job(strategy)), program.clone()
    settings, block = replace(settings, heeds_chips=heeds_chips), program.global_block()
    if settings.replicas > 1:
        refuse_shared_statistics(block.ops)
    if settings.training and not is_name_taken(block, LOSS_SCALE):
        block.create_var(LOSS_SCALE, dtype="float32", stop_gradient=True)
    if strategy.enable_fp16 and all(x.dtype != FLOAT16 for x in program.list_vars()):
        warn_user("enable_fp16 casts nothing; call static.amp.cast_model_to_fp16 first")
    feeds, tables = names_of(feed_list, program, "feed"), feeding_of(program).tables
    sequences = [name for name in feeds if name in tables]
    feeds += tuple(tables[name] for name in sequences)
    listed = names_of(fetch_list, program, "fetch")
    fetches = list(dict.fromkeys(listed + computed_tables(program, listed)))
    if settings.accumulation * settings.replicas > 1:
        move_schedules_to_update(block.ops)
    ops = block.ops if settings.training else without_training(block.ops, fetches)
    state = [name for name, variable in block.vars.items() if variable.persistable]
    essential = needed_by(ops, [*fetches, *state], with_effects(ops))
    needed = inputs_of(block, essential, fetches)
    if missing := [name for name in needed if name not in feeds]:
        raise ValueError(f"the Program reads {missing}, so feed_list must name them")
    unfed = set(inputs_of(block, ops, fetches)) - set(needed)
    ops = essential if unfed else ops
    if sequences and settings.batches * settings.accumulation * settings.replicas > 1:
        hide_filler_rows(essential)
        needed = inputs_of(block, essential, fetches)

    rows = strategy.get_option("micro_batch_size")
    if strays := [name for name in shapes if name not in feeds]:
        raise ValueError(f"there is no input '{strays[0]}'; the inputs are {needed}")
    given = {name: type_of(block.vars[name]) for name in (*needed, *shapes)}
    bound = {name: with_rows(type, rows) for name, type in given.items()} | _bound(given, shapes)
    bound |= {name: given[name] for name in sequences if name in given}  # Their rows vary.
    types = inputs = {name: bound[name] for name in needed}
    is_open = not all(known(*type.shape) for type in inputs.values())
    if is_open:
        _check_open_sizes(inputs, strategy, settings, allows_open)
    if mode := strategy.get_option("synthetic_data_mode"):
        ops, types = [*synthetic_inputs(block, types, mode), *ops], {}

    request = Request(block, ops, types, fetches, settings)
    progress = _progress_reporter(strategy)
    progress(0, 1)
    if is_open:  # Report now the mistakes that need no sizes.
        check_supported(ops)
        place(ops, settings)
    executable = None if is_open else compile_program(request, backend, progress)
    progress(1, 1)
    source = Source(request, inputs, backend)
    return IpuProgram(
        program, Compilation(program, scope, strategy, executable, types, fetches, source)
    )


def _bound(types: Mapping[str, TensorType], shapes: Mapping[str, Shape]) -> dict[str, TensorType]:
    for name, shape in shapes.items():
        declared = types[name].shape
        opens = any(
            known(old) and not known(new) for old, new in zip(declared, shape, strict=False)
        )
        if opens or not shapes_agree(declared, shape):
            raise ValueError(f"input '{name}' is {types[name]}, and cannot be {list(shape)}")
    return {name: types[name].with_shape(shape) for name, shape in shapes.items()}


def _check_open_sizes(
    types: Mapping[str, TensorType], strategy: IpuStrategy, settings: Settings, are_allowed: bool
) -> None:
    if not are_allowed:
        needer = "measuring or verifying a strategy"
    elif strategy.get_option("synthetic_data_mode"):
        needer = "synthetic_data_mode"
    elif settings.distribution is not Distribution.OFF and get_world_size() > 1:
        needer = "a job of several ranks"
    else:
        return
    name = next(name for name, type in types.items() if not known(*type.shape))
    raise ValueError(
        f"input '{name}' has shape {list(types[name].shape)}, but {needer} needs fixed sizes; "
        "declare them, or give the command a --shape"
    )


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
