"""The variables that an optimizer keeps in the scope, and their way out and in again."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from staticflow._engine.graph import FLOAT32, Array, TensorType
from staticflow._engine.ops import dtype_code
from staticflow._engine.program import (
    Scope,
    Variable,
    default_main_program,
    default_startup_program,
    names,
    on_failure,
)
from staticflow._engine.program.block import append_checked, is_written
from staticflow._engine.program.scope import (
    fitted_arrays,
    lock_of,
)
from staticflow._engine.program.variable import type_of
from staticflow.nn.initializer import Constant
from staticflow.nn.parameters import declare_state

MASTER_SUFFIX = "_fp32_master"


class OptimizerState:
    """Every Program that one optimizer trains shares these variables, by name."""

    def __init__(self) -> None:
        self.types: dict[str, TensorType] = {}
        self._names: dict[tuple[str, object], str] = {}

    def declare(self, stem: str, type: TensorType, start: float, owner: object = None) -> Variable:
        """Return the variable of this stem and owner, in the default Programs."""
        key = stem, owner
        if key not in self._names:
            self._names[key] = names.generate(stem)
            self.types[self._names[key]] = type
            on_failure(lambda: self.types.pop(self._names.pop(key)))
        block, name = default_main_program().global_block(), self._names[key]
        state = Variable(block, name, self.types[name], persistable=True, stop_gradient=True)
        return declare_state(state, Constant(start))

    def declare_master(self, parameter: Variable) -> Variable:
        """Return the float32 copy of a 16-bit parameter. It starts where that does."""
        startup, stem = default_startup_program().global_block(), parameter.name + MASTER_SUFFIX
        is_new = not is_written(startup, self._names.get((stem, None), ""))
        master = self.declare(stem, TensorType(type_of(parameter).shape, FLOAT32), 0)
        if is_new and is_written(startup, parameter.name):
            source, copy = {"X": startup.var(parameter.name)}, {"Out": startup.var(master.name)}
            append_checked(startup, "cast", source, {"out_dtype": dtype_code(FLOAT32)}, into=copy)
        return master

    def read(self, scope: Scope) -> dict[str, Array]:
        with lock_of(scope):
            return {name: np.array(scope.var(name).get_tensor()) for name in self.types}

    def fitted(self, given: Mapping[str, Any], optional: Collection[str]) -> dict[str, Array]:
        """Return the arrays that belong to this state. Raise unless all are there and fit."""
        needed = {x: type for x, type in self.types.items() if x in given or x not in optional}
        return fitted_arrays(needed, given)
