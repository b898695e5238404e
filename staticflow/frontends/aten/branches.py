"""The `if` statements on tensors that capture can get past.

A check that only raises becomes an assertion of the Program. A branch on nothing but random
numbers is settled once, on the host.
"""

from __future__ import annotations

import dis
import functools
import itertools
import sys
from collections.abc import Sequence
from types import CodeType, FrameType
from typing import Any

import torch

from staticflow._engine.program.transaction import warn_user
from staticflow.frontends.aten.aliasing import Memory
from staticflow.frontends.aten.calls import Call, each_tensor, name_of, tensors_in, traits_of
from staticflow.frontends.aten.tensors import untraced
from staticflow.frontends.aten.tracer import Proceed, Tracer

_PADDING = "EXTENDED_ARG", "TO_BOOL", "NOP", "NOT_TAKEN", "CALL"
_COMPARING = *_PADDING, "LOAD_", "COMPARE_OP", "BINARY_"


def answer_that_goes_on(may_compare: bool = False) -> bool | None:
    """If the calling code is about to test a value, and one outcome only raises, give the other.

    With `may_compare`, the value may yet be compared with another.
    """
    frame: FrameType = sys._getframe(1)
    while frame.f_back and _is_ours(frame.f_code):
        frame = frame.f_back
    code = _instructions(frame.f_code)
    here = max(i for i, x in enumerate(code) if x.offset <= frame.f_lasti)
    skipped = _COMPARING if may_compare else _PADDING
    at = next(i for i in itertools.count(here) if not code[i].opname.startswith(skipped))
    jump = code[at].opname
    if "JUMP" not in jump or not ("IF_TRUE" in jump or "IF_FALSE" in jump):
        return None
    stays, jumps = (_only_raises(code, start) for start in (at + 1, _target(code, at)))
    return None if stays == jumps else ("IF_TRUE" in jump) == stays


def _is_ours(code: CodeType) -> bool:
    here = __file__.removesuffix("branches.py")
    return code.co_name == "__torch_function__" or code.co_filename.startswith(here)


@functools.lru_cache(64)
def _instructions(code: CodeType) -> list[dis.Instruction]:
    return list(dis.get_instructions(code))


def _target(code: Sequence[dis.Instruction], at: int) -> int:
    return next(i for i, x in enumerate(code) if x.offset == code[at].argval)


def _only_raises(code: Sequence[dis.Instruction], start: int) -> bool:
    seen, ahead = set(), [start]
    while ahead:
        at = ahead.pop()
        name = code[at].opname
        if name.startswith(("RETURN", "YIELD")):
            return False
        if at in seen or name in ("RAISE_VARARGS", "RERAISE"):
            continue
        seen.add(at)
        if code[at].opcode in dis.hasjrel or code[at].opcode in dis.hasjabs:
            ahead.append(_target(code, at))
        if not name.startswith("JUMP") or "_IF_" in name:
            ahead.append(at + 1)
    return True


_READ_A_NUMBER = "is_nonzero", "item", "_local_scalar_dense"
_ENDS_OF_RAND = 0, 1 - 2**-24


class Draws:
    """Notes the calls that depend on random numbers alone, to repeat them if Python asks."""

    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        self._memories: set[Memory] = set()
        self._pending: list[tuple[Call, Any]] = []
        self._worlds: list[dict[int, torch.Tensor]] = [{}, {}, {}]
        """Values by id: for real draws, and for the least and the greatest that `rand` gives."""
        self._is_only_rand = True

    def __call__(self, call: Call, proceed: Proceed) -> Any:
        tracer, traits = self._tracer, traits_of(call.op)
        if not tracer.is_outermost or not (self._memories or traits.is_random):
            return proceed(call)
        sources = {tracer.alias_of(x).memory for x in call.tensors() if not tracer.is_constant(x)}
        is_drawn = sources <= self._memories and (bool(sources) or traits.is_random)
        if is_drawn and name_of(call.op) in _READ_A_NUMBER:
            return self._settled(call.args[0])
        result = proceed(call)
        results = tensors_in(result)
        memories = {tracer.alias_of(x).memory for x in results if not tracer.is_constant(x)}
        if is_drawn:
            self._memories |= memories
            self._pending.append((call, results))
        elif traits.is_mutating:
            self._memories -= memories
        return result

    def _settled(self, tensor: torch.Tensor) -> Any:
        with untraced():
            for call, results in self._pending:
                self._repeat(call, results)
            self._pending.clear()
            value, *ends = (world[id(tensor)].item() for world in self._worlds)
        if not self._is_only_rand or ends != [value, value]:
            warn_user(
                "Python reads a random number here. It is drawn once, as the model compiles, so "
                "every step goes the same way; torch.where would choose anew in each"
            )
        return value

    def _repeat(self, call: Call, results: list[torch.Tensor]) -> None:
        is_rand = name_of(call.op) == "rand"
        self._is_only_rand &= is_rand or not traits_of(call.op).is_random
        for world, end in zip(self._worlds, (None, *_ENDS_OF_RAND), strict=True):

            def real(x: torch.Tensor, world: dict[int, torch.Tensor] = world) -> torch.Tensor:
                if id(x) not in world:
                    world[id(x)] = x.clone()
                return world[id(x)]

            kwargs = {name: each_tensor(real, x) for name, x in call.kwargs.items()}
            found = tensors_in(call.op(*each_tensor(real, call.args), **kwargs))
            if is_rand and end is not None:
                found[0].fill_(end)
            world.update(zip(map(id, results), found, strict=True))
