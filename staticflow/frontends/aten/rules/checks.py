"""Conditions that a run checks. One that fails names the user's line, and changes no state."""

from __future__ import annotations

import torch

from staticflow import tensor as sf
from staticflow._engine.graph import BOOL
from staticflow._engine.program import Variable
from staticflow._engine.program.transaction import user_line
from staticflow.frontends.aten.marks import define_op
from staticflow.frontends.aten.table import rewrite, rule
from staticflow.static.host import Assert
from staticflow.tensor.creation import converted


def _require_now(condition: torch.Tensor) -> torch.Tensor:
    if not (condition.is_meta or condition.all()):
        raise ValueError(f"the condition at {user_line()} is false")
    return condition.clone()


require = define_op("require(Tensor condition) -> Tensor", _require_now)
"""Fail each run in which an element is false."""


@rule("staticflow::require")
def _require_in_each_run(condition: Variable) -> Variable:
    Assert(sf.all(converted(condition, BOOL)))
    return condition


@rewrite("_assert_async")
def assert_async(condition: torch.Tensor, message: str = "") -> None:
    require(condition)
