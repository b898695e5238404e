"""Compiled programs as files. The format's code, and protobuf, are loaded on first use."""

from __future__ import annotations

import os

from staticflow._engine.program import Program, Scope
from staticflow._engine.runtime.ipu_program import IpuProgram


def save_plan(
    compiled: Program,
    path: str | os.PathLike[str],
    scope: Scope | None = None,
    *,
    open_batch: bool = False,
) -> None:
    """Write a compiled program, with its weights and optimizer state, to one `.sfplan` file.

    The state is that of the scope which it was compiled for, unless another is given. With
    `open_batch`, an input's first size of -1 is left to each feed, not to `micro_batch_size`.
    """
    from staticflow._engine.formats.plans.files import write_plan

    if not isinstance(compiled, IpuProgram):
        raise TypeError(
            "save_plan takes what IpuCompiledProgram(...).compile(feeds, fetches) returns, "
            f"not {type(compiled).__name__}"
        )
    write_plan(compiled, path, _checked(scope), open_batch)


def load_plan(path: str | os.PathLike[str], scope: Scope | None = None) -> IpuProgram:
    """Return the program in a `.sfplan` file, for `Executor.run` to go on where it left off.

    Its state goes into a new scope of its own, unless one is given.
    """
    from staticflow._engine.formats.plans.files import load_program

    return load_program(path, _checked(scope) or Scope())


def _checked(scope: Scope | None) -> Scope | None:
    if not isinstance(scope, Scope | None):
        raise TypeError(f"the scope must be a Scope, not {type(scope).__name__}")
    return scope
