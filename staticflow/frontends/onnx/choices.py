"""Choices that a run makes, between translations that need not both be possible.

Exporters write branches that fit only some feeds, and ops whose result has a rank that depends on a
size. A side that cannot be translated becomes a check that fails the runs which would take it.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from staticflow import static, tensor
from staticflow._engine.program import Variable, default_main_program
from staticflow._engine.program.block import enclosing_blocks, replace_ops
from staticflow._engine.program.transaction import unblamed
from staticflow._engine.program.variable import set_type, type_of
from staticflow.frontends.onnx.constants import NotConstant, current
from staticflow.tensor.building import emit_all

MISFITS = ValueError, TypeError, IndexError, ArithmeticError
Side = Callable[[], Sequence[Any]]


class Undecided(NotConstant):
    """A node's rank depends on a question. It can be translated once an answer is assumed."""

    def __init__(
        self,
        what: str,
        variable: Variable,
        key: Hashable,
        ask: Callable[[], Variable],
        likely: bool,
    ) -> None:
        super().__init__(what, variable)
        self.key, self.ask, self.likely = key, ask, likely


def assumed(key: Hashable) -> bool | None:
    """Return the answer that holds wherever the current block runs."""
    blocks, answers = enclosing_blocks(default_main_program().current_block()), current().answers
    return next((answers[x.idx, key] for x in blocks if (x.idx, key) in answers), None)


def _assume(key: Hashable, answer: bool) -> None:
    current().answers[default_main_program().current_block().idx, key] = answer


def take_back(first_op: int) -> None:
    """Drop the current block's ops from this one on."""
    block = default_main_program().current_block()
    current().rewind(block, first_op)
    replace_ops(block, block.ops[:first_op])


def tensors(items: Sequence[Any]) -> list[Variable]:
    if not all(isinstance(x, Variable) for x in items):
        raise NotImplementedError("a sequence cannot pass through a branch or a loop")
    return list(items)


def both_sides(
    flag: Variable,
    key: Hashable,
    sides: tuple[Side, Side],
    first: bool,
    misfits: tuple[type[Exception], ...] = MISFITS,
) -> tuple[list[Variable], dict[bool, list[int]]] | None:
    """Return the results of `sides[flag]`, with the types of the second side, and each one's ranks.

    The side `first` is tried first. If one raises a misfit, return None: the runs that go on have
    the other answer, which `assumed` gives from now on.
    """
    start, found = len(default_main_program().current_block().ops), {}
    failures: dict[bool, Exception] = {}

    def translated(answer: bool) -> list[Variable]:
        _assume(key, answer)
        try:
            with unblamed():
                found[answer] = tensors(sides[answer]())
        except misfits as error:
            failures[answer] = error
            raise
        return found[answer]

    def holds(answer: bool) -> Variable:
        return flag if answer else tensor.logical_not(flag)

    try:
        results = static.nn.cond(
            holds(first), lambda: translated(first), lambda: translated(not first)
        )
    except misfits:
        if not failures:
            raise
        ((answer, error),) = failures.items()
        take_back(start)
        reason = f"this feed leads into a part of the model that cannot run: {error}"
        emit_all("require", {"Cond": holds(not answer)}, {"reason": reason})
        _assume(key, not answer)
        return None
    for result, model in zip(results, found[not first], strict=True):
        if result.ndim != model.ndim:
            set_type(result, type_of(model))
    return results, {answer: [x.ndim for x in xs] for answer, xs in found.items()}
