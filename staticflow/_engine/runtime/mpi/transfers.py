"""The native code that starts and tests MPI's requests, and the records that tell it which.

It knows no MPI library. A record holds a function's address and its arguments, each in a word, so
MPICH's handles, which are integers, and Open MPI's, which are pointers, pass alike.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from staticflow._engine.backends.cpu.threads.abi import Status
from staticflow._engine.backends.cpu.threads.tapes import address_of
from staticflow._engine.backends.cpu.threads.words import PARAMETERS, Record, call
from staticflow._engine.graph import INT32, INT64, Array
from staticflow._engine.llvm import jit
from staticflow._engine.llvm.builder import ADDRESS, Function, Index, Module, Reg, Variable
from staticflow._engine.llvm.target import host
from staticflow._engine.runtime.mpi.startup import MPI

ALL, NONE = 1 << 40, -1 << 40
"""As a count of turns."""
_MOST_ARGUMENTS = 8
_STATUS = "[8 x i64]"
"""Room for any library's MPI_Status."""
_PENDING = -1
"""MPI's error codes are positive."""
_POLLS_BEFORE_A_NAP = 8000
_FIRST_NAP, _LONGEST_NAP = 64, 5000
"""In microseconds."""


class _Call(IntEnum):
    FUNCTION = 0
    ARGUMENTS = 1
    REQUEST = ARGUMENTS + _MOST_ARGUMENTS
    WORDS = REQUEST + 1


class _Ring(IntEnum):
    STARTED = 0
    FINISHED = 1
    TURNS = 2
    COPIES = 3
    DEPTH = 4
    """How many turns may be under way at once."""
    PIECES = 5
    CALLS = 6
    """PIECES calls for each of the COPIES."""


class _Step(IntEnum):
    FUNCTION = 0
    POLLS = 1
    """How often it has found its rings unfinished, in the wait that is going on."""
    NAP = 2
    VISITS = 3
    ERROR = 4
    TRAFFIC = 5
    VETO = 6
    """The address of a word that fails the step unless it ends as 0. Or 0."""
    COUNT = 7
    LEGS = 8
    """COUNT times the words of a `Leg`."""


class _Traffic(IntEnum):
    FUNCTION = 0
    TEST = 1
    PROBE = 2
    SOURCE = 3
    COMMUNICATOR = 4
    IN_FLIGHT = 8
    WORDS = 16


class Request(NamedTuple):
    """A call that never blocks, without its last argument, the address of a request to fill in."""

    function: str
    arguments: Sequence[int]


class Ring:
    """A transfer that an update makes so many `turns` over, from or into buffers taken in turn.

    Each copy lists the requests that move one buffer. Only one thread uses a ring at a time.
    """

    def __init__(self, turns: int, copies: Sequence[Sequence[Request]], depth: int = 1) -> None:
        requests = [request for copy in copies for request in copy]
        self.words = np.zeros(_Ring.CALLS + len(requests) * _Call.WORDS, np.int64)
        self.words[_Ring.TURNS : _Ring.CALLS] = turns, len(copies), depth, len(copies[0])
        rows = self.words[_Ring.CALLS :].reshape(-1, _Call.WORDS)
        for row, (function, arguments) in zip(rows, requests, strict=True):
            words = _function(function), *arguments, address_of(row) + 8 * _Call.REQUEST
            row[: len(words)] = _signed(*words)
        rows[:, _Call.REQUEST] = _signed(MPI.REQUEST_NULL.handle)

    @property
    def has_started(self) -> bool:
        return bool(self.words[_Ring.STARTED])

    def rewind(self) -> None:
        self.words[:2] = 0


class Leg(NamedTuple):
    """How many of a ring's turns must have begun and ended, counted from the micro-batch's."""

    ring: Ring
    started: int
    finished: int


class Traffic:
    """What one plan's rings share. Between kernels, a tape calls it to keep them moving."""

    def __init__(self, rank: int, communicator: int) -> None:
        self.words = np.zeros(_Traffic.WORDS, np.int64)
        functions = _library().symbols["keep_moving"], *map(_function, ["Test", "Iprobe"])
        self.words[: _Traffic.COMMUNICATOR + 1] = _signed(*functions, rank, communicator)


class Step:
    """An instruction's record. It has its address before the memory of its rings is known."""

    def __init__(self, traffic: Traffic, legs: int) -> None:
        self.words = np.zeros(_Step.LEGS + legs * len(Leg._fields), np.int64)
        self.words[_Step.FUNCTION] = _library().symbols["take_step"]
        self.words[_Step.TRAFFIC], self.words[_Step.COUNT] = address_of(traffic.words), legs

    def aim(self, legs: Sequence[Leg], veto: Array | None = None) -> None:
        self.words[_Step.LEGS :] = [x for y in legs for x in (address_of(y.ring.words), *y[1:])]
        self.words[_Step.VETO] = 0 if veto is None else address_of(veto)

    def poll(self) -> bool:
        """Take the step from Python, and return whether it is over."""
        status = _take_step()(address_of(self.words), 0, False, 0)
        if status == Status.ABORTED:
            raise MPI.Exception(self.error)
        return bool(status == Status.DONE)

    def forget_wait(self) -> None:
        self.words[_Step.POLLS] = 0

    @property
    def wait(self) -> int | None:
        """A number that tells the wait which a worker is in from earlier ones."""
        return int(self.words[_Step.VISITS]) if self.words[_Step.POLLS] else None

    @property
    def error(self) -> int:
        return int(self.words[_Step.ERROR])


def _signed(*words: int) -> list[int]:
    """mpi4py gives handles as unsigned numbers."""
    return [ctypes.c_int64(word).value for word in words]


@functools.cache
def _function(name: str) -> int:
    return ctypes.c_int64.from_buffer(ctypes.CDLL(MPI.__file__)[f"MPI_{name}"]).value


@functools.cache
def _library() -> jit.Library:
    return jit.load("transfers", _emit, ["take_step", "keep_moving"])


@functools.cache
def _take_step() -> Callable[..., int]:
    signature = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * PARAMETERS)
    return signature(_library().symbols["take_step"])


def _emit() -> jit.IRModule:
    module = Module(host())
    for emit in _emit_turn_ring, _emit_take_step, _emit_keep_moving:
        emit(module.function(emit.__name__.removeprefix("_emit_"), *[INT64] * PARAMETERS))
    return jit.IRModule(str(module))


def _invoke(function: Reg, *arguments: Index) -> Reg:
    return function.function.call(function.reinterpret(ADDRESS), arguments, INT32).cast(INT64)


def _call_of(ring: Record, turn: Reg, piece: Index) -> Record:
    number = turn % ring[_Ring.COPIES] * ring[_Ring.PIECES] + piece
    return ring.part(number * _Call.WORDS + _Ring.CALLS)


def _emit_turn_ring(f: Function) -> None:
    """turn_ring(traffic, ring, started, finished): return 0, _PENDING or MPI's error code."""
    traffic, ring = Record(f.parameters[0]), Record(f.parameters[1])
    to_start, to_finish = (x.at_most(ring[_Ring.TURNS]) for x in f.parameters[2:])
    flag, status = f.stack("i32"), f.stack(_STATUS)
    with f.forever() as (again, _):
        started, finished = ring[_Ring.STARTED], ring[_Ring.FINISHED]
        with f.when((started < to_start) & (started - finished < ring[_Ring.DEPTH])):
            with f.loop(0, ring[_Ring.PIECES]) as piece:
                request = _call_of(ring, started, piece)
                arguments = [request[_Call.ARGUMENTS + i] for i in range(_MOST_ARGUMENTS)]
                code = _invoke(request[_Call.FUNCTION], *arguments)
                with f.when(code.differs(0)):
                    f.finish(code)
            ring[_Ring.STARTED] = started + 1
            traffic.modify("add", _Traffic.IN_FLIGHT, 1)
            f.jump(again)
        with f.when((started >= to_start) & (finished >= to_finish)):
            f.finish(0)
        with f.loop(0, ring[_Ring.PIECES]) as piece:
            handle = _call_of(ring, finished, piece).part(_Call.REQUEST).pointer
            code = _invoke(traffic[_Traffic.TEST], handle, flag, status)
            with f.when(code.differs(0) | flag.pointer_to(INT32).load().equals(0)):
                f.finish(code.equals(0).select(_PENDING, code))
        ring[_Ring.FINISHED] = finished + 1
        traffic.modify("sub", _Traffic.IN_FLIGHT, 1)


def _emit_take_step(f: Function) -> None:
    """take_step(step, micro_batch, may_rest): see `abi.Op.EXCHANGE`."""
    step, micro_batch, may_rest = Record(f.parameters[0]), *f.parameters[1:3]
    pending = Variable(f.index(0))
    with f.loop(0, step[_Step.COUNT]) as i:
        leg = step.part(i * len(Leg._fields) + _Step.LEGS)
        goals = leg[1] + micro_batch, leg[2] + micro_batch
        code = call(f, "turn_ring", step[_Step.TRAFFIC], leg[0], *goals)
        with f.when(code > 0):
            step[_Step.ERROR] = code
            f.finish(Status.ABORTED)
        pending.set(pending.get() | code)
    with f.when(pending.get().differs(0)):
        step[_Step.POLLS] = step[_Step.POLLS] + 1
        with f.when(may_rest.differs(0)):
            _rest(f, step)
        f.finish(Status.PAUSED)
    step[_Step.POLLS], step[_Step.VISITS] = 0, step[_Step.VISITS] + 1
    with f.when(step[_Step.VETO].differs(0)), f.when(step.follow(_Step.VETO)[0].differs(0)):
        f.finish(Status.ABORTED)
    f.finish(Status.DONE)


def _rest(f: Function, step: Record) -> None:
    """Naps grow by a 64th each, so they add no more than that to a long wait."""
    is_fresh = step[_Step.POLLS] < _POLLS_BEFORE_A_NAP
    with f.when(is_fresh):
        step[_Step.NAP] = _FIRST_NAP
        f.call("sched_yield", [], INT32)
    with f.when(~is_fresh):
        nap = step[_Step.NAP].at_least(_FIRST_NAP)
        f.call("usleep", [nap.cast(INT32)], INT32)
        step[_Step.NAP] = (nap + nap // 64).at_most(_LONGEST_NAP)


def _emit_keep_moving(f: Function) -> None:
    """keep_moving(traffic): MPI works only inside its calls, so look for a message from itself."""
    traffic = Record(f.parameters[0])
    with f.when(traffic.acquire(_Traffic.IN_FLIGHT).differs(0)):
        envelope = traffic[_Traffic.SOURCE], 0, traffic[_Traffic.COMMUNICATOR]
        _invoke(traffic[_Traffic.PROBE], *envelope, f.stack("i32"), f.stack(_STATUS))
