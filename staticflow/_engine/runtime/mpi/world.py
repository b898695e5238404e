"""The ranks of a job: how they agree, and how they learn that one has failed, left or stalled.

No call here blocks inside MPI. Whoever waits polls, and between polls looks at the notices that a
background thread has taken in.
"""

from __future__ import annotations

import atexit
import builtins
import functools
import os
import threading
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from staticflow._engine.graph import Array, reworded
from staticflow._engine.runtime.mpi import startup
from staticflow._engine.runtime.mpi.startup import MPI
from staticflow._launcher import (
    announce_the_end,
    get_rank,
    get_world_size,
    named,
    timeout,
    uncaught_error,
)
from staticflow._system.threads import yield_core

Check = Callable[[], None]

_SPIN_SECONDS = 2e-3
_SHORTEST_NAP, _LONGEST_NAP = 1e-4, 5e-3
_GRACE_SECONDS = 2.0
"""For the others to answer a roll call, or to report their errors before the job is aborted."""
PIECE_BYTES = 1 << 30
"""Before MPI 4, counts and displacements have 32 bits."""
_LOWEST = np.iinfo(np.int64).min


class Withdrawn(Exception):
    """Stops this rank's work, because other work has failed."""


class Ballot(NamedTuple):
    """In the outcome of a vote, each field is the largest that any rank gave.

    So all ranks have given the same `plan` if it is still the negative of `negated_plan`.
    """

    failed: int = 0
    plan: int = 0
    negated_plan: int = 0
    data: int = 0
    negated_data: int = 0
    wants_state: int = 0
    key: int = _LOWEST


class World:
    def __init__(self) -> None:
        communicators, self.cores = startup.start(5)
        self._notices, self.everyone, self.messages, self.tensors, self.collectives = communicators
        self.rank, self.size = get_rank(), get_world_size()
        self._others = set(range(self.size)) - {self.rank}
        self.votes = 0
        """How many this rank has begun."""
        self.offers: dict[Hashable, Callable[[], Array]] = {}
        """The tensors that other ranks may ask for."""
        self.is_updating = False
        self.lenders: set[object] = set()
        """The owners of buffers that MPI may be using, which must outlive a failed run."""
        self.largest_tag: int = MPI.COMM_WORLD.Get_attr(MPI.TAG_UB)
        self._lost = ""
        self._alarms: dict[int, tuple[int, str, str]] = {}
        self._departures: dict[int, tuple[int, str]] = {}
        self._is_busy: dict[int, bool] = {}
        """By rank, its answer to the latest roll call: whether it is not waiting for another."""
        self._waiting: set[int] = set()
        self._is_error_common = False
        self._abandoned: list[Any] = []
        """Requests whose buffers MPI may still write."""
        self._asked: list[tuple[int, Hashable]] = []
        self._outgoing: list[Any] = []
        self._lock, self._is_closed = threading.Lock(), False
        self._listener = threading.Thread(target=self._listen, name="staticflow-mpi", daemon=True)
        self._listener.start()
        leave = functools.partial(self._leave, os.getpid())
        atexit.register(leave)
        startup.before_finalizing(leave)

    def wait(self, is_done: Callable[[], object], check: Check | None = None) -> None:
        start = time.monotonic()
        try:
            while not is_done():
                self.endure(waited := time.monotonic() - start)
                self.check()
                if check:
                    check()
                if waited < _SPIN_SECONDS:
                    yield_core()
                else:
                    time.sleep(min(waited / 64, _LONGEST_NAP))
        except MPI.Exception as error:
            raise self.breakdown(error) from None
        finally:
            self.endure(None)

    def endure(self, seconds: float | None) -> None:
        """Note for how long this thread has waited for another rank, if it is waiting."""
        if seconds is None:
            self._waiting.discard(threading.get_ident())
            return
        self._waiting.add(threading.get_ident())
        if seconds > _SPIN_SECONDS and seconds > timeout() and not self._lost:
            self._declare_silent(self._absent())

    def breakdown(self, error: Exception) -> RuntimeError:
        """End the job because a call of MPI has failed, and return the error to raise."""
        if not self._lost:
            self._declare_lost(f"{named(self._absent())} cannot be reached ({error})")
        return self._ending()

    def finish(self, requests: Sequence[Any], check: Check | None = None) -> None:
        try:
            self.wait(lambda: MPI.Request.Testall(requests), check)
        except BaseException:
            self._abandoned += requests
            raise

    def check(self, vote: int = 0) -> None:
        """Raise if the job is over, or if some rank will say no in this vote."""
        for rank, (votes, error) in list(self._departures.items()):
            if not self._lost and (error or votes < self.votes):
                self._lost = f"rank {rank} has {f'failed with {error}' if error else 'exited'}"
        if self._is_closed:
            raise RuntimeError(
                f"rank {self.rank} has left the job; finish all runs and saves before "
                "MPI.Finalize, and before the interpreter exits"
            )
        if self._lost:
            raise self._ending()
        if vote in self._alarms:
            raise Withdrawn

    def _ending(self) -> RuntimeError:
        return RuntimeError(
            f"{self._lost}, so rank {self.rank} cannot go on; resume from a checkpoint"
        )

    def watching(self, ranks: Sequence[int]) -> Check:
        """Return a check for a wait on a short message from these ranks, outside any vote."""
        noticed: dict[int, float] = {}

        def check() -> None:
            for rank in (x for x in ranks if x in self._departures):
                # Its goodbye may have overtaken the message.
                if time.monotonic() > noticed.setdefault(rank, time.monotonic()) + _GRACE_SECONDS:
                    self._declare_lost(f"rank {rank} has exited")

        return check

    def vote(self, ballot: Ballot) -> Ballot:
        self.votes += 1
        self.check()
        tally = np.array(ballot, np.int64)
        self.finish([self.everyone.Iallreduce(MPI.IN_PLACE, tally, MPI.MAX)])
        return Ballot(*tally.tolist())

    def joined(self, own: Array, sizes: Sequence[int]) -> Array:
        """Return all ranks' bytes, one after the other. All must give the same `sizes`."""
        every = np.empty(sum(sizes), np.uint8)
        if every.size <= PIECE_BYTES:
            requests = [self.everyone.Iallgatherv(own, [every, sizes, MPI.BYTE])]
        else:
            parts = np.split(every, np.cumsum(sizes)[:-1])
            parts[self.rank][:] = own
            requests = [
                self.everyone.Ibcast(piece, rank)
                for rank, part in enumerate(parts)
                for piece in pieces(part)
            ]
        self.finish(requests)
        return every

    def refusal(self, reason: str) -> ValueError:
        """Return the error for what all ranks have just learnt from one vote."""
        self._is_error_common = True
        return ValueError(reason)

    @contextmanager
    def in_step(self) -> Iterator[None]:
        """An exception that the other ranks do not share, such as Ctrl-C, ends the job."""
        self._is_error_common = False
        try:
            yield
        except BaseException as error:
            if not self._is_error_common:
                self._declare_lost(f"rank {self.rank} was interrupted by {type(error).__name__}")
            raise

    def agree(self) -> None:
        """Say that nothing has failed here."""
        if self.vote(Ballot()).failed:
            raise Withdrawn

    @contextmanager
    def together(self, clear_up: Callable[[], None] = lambda: None) -> Iterator[int]:
        """Yield the number of the vote that ends the block, or that the block calls `agree` for.

        An exception on any rank before that vote is raised on all of them.
        """
        number = self.votes + 1
        try:
            yield number
            if self.votes < number:
                self.agree()
        except Exception as error:
            is_own = not isinstance(error, Withdrawn)
            if self._lost or (is_own and self.votes == number):  # Too late to vote no.
                raise
            if is_own:
                self._tell_all("alarm", number, *portable(error))
            if self.votes < number:
                self.vote(Ballot(failed=True))
            clear_up()
            common = error if is_own else self._error_of_another(number)
            self._is_error_common = True
            if is_own:
                raise reworded(common, after=f" [rank {self.rank}]") from error.__cause__
            raise common from None

    def fetch(self, rank: int, offer: Hashable, into: Array) -> Array:
        """Read a tensor of another rank, whose own code takes no part in it."""
        self.check()
        requests = [self.tensors.Irecv(piece, rank) for piece in pieces(into)]
        self._tell(rank, "ask", offer)
        self.finish(requests)
        return into

    def _error_of_another(self, number: int) -> Exception:
        self.wait(lambda: number in self._alarms)
        return error_of(*self._alarms[number])

    def _absent(self) -> set[int]:
        """The rank that is awaited may be waiting in turn, so find out who is not."""
        self._tell_all("roll call")
        time.sleep(_GRACE_SECONDS)
        return {x for x in self._others if self._is_busy.get(x, True)}

    def _declare_silent(self, ranks: set[int]) -> None:
        self._declare_lost(
            f"{named(ranks)} has been silent for {timeout():g} s (STATICFLOW_MPI_TIMEOUT)"
        )

    def _declare_lost(self, reason: str) -> None:
        if not (self._lost or self._is_closed):
            self._lost = reason
            self._tell_all("lost", reason)

    def _tell(self, rank: int, *notice: object) -> None:
        with self._lock:
            self._outgoing.append(self._notices.isend((self.rank, *notice), rank))

    def _tell_all(self, *notice: object) -> None:
        for rank in self._others:
            self._tell(rank, *notice)

    def _listen(self) -> None:
        nap = _LONGEST_NAP
        while not self._is_closed:
            while message := self._notices.improbe():
                self._take_in(*message.recv())
                nap = _SHORTEST_NAP  # One request for a tensor is seldom the last.
            while self._asked and not self.is_updating:
                self._answer(*self._asked.pop(0))
            with self._lock:
                self._outgoing = [request for request in self._outgoing if not request.Test()]
            nap = _SHORTEST_NAP if self._outgoing else min(1.25 * nap, 4 * _LONGEST_NAP)
            time.sleep(nap)

    def _take_in(self, rank: int, kind: str, *details: Any) -> None:
        match kind, details:
            case "alarm", (number, name, text):
                self._alarms.setdefault(number, (rank, name, text))
            case "ask", (offer,):
                self._asked.append((rank, offer))
            case "roll call", ():
                self._tell(rank, "present", not (self._waiting or self._lost))
            case "present", (is_busy,):
                self._is_busy[rank] = is_busy
            case "lost", (reason,):
                self._lost = self._lost or reason
            case "goodbye", (votes, error):
                self._departures[rank] = votes, error

    def _answer(self, rank: int, offer: Hashable) -> None:
        try:
            requests = [self.tensors.Isend(x, rank) for x in pieces(self.offers[offer]())]
        except Exception as error:
            self._declare_lost(f"rank {self.rank} cannot send a tensor ({error!r})")
        else:
            with self._lock:
                self._outgoing += requests

    def _leave(self, owner: int) -> None:
        """Stay until all have left, since they may want tensors. After an error, do not wait."""
        if os.getpid() != owner or self._is_closed:
            return
        error = uncaught_error()
        self._tell_all("goodbye", self.votes, error or self._lost)
        try:
            if not error:
                self._linger()
            deadline = time.monotonic() + _GRACE_SECONDS
            while (self._staying() or self._outgoing) and time.monotonic() < deadline:
                time.sleep(_LONGEST_NAP)
        except KeyboardInterrupt:
            error = "KeyboardInterrupt"
        self._is_closed = True
        self._listener.join(_GRACE_SECONDS)
        if self._lost or self._staying():
            announce_the_end(error or self._lost)
            MPI.COMM_WORLD.Abort(1)

    def _linger(self) -> None:
        """The others may work on for as long as they like, if they answer a roll call."""
        asked, start = set[int](), time.monotonic()
        while (staying := self._staying()) and not self._lost:
            time.sleep(_LONGEST_NAP)
            if time.monotonic() > start + timeout() / 2:
                if silent := (asked & staying) - self._is_busy.keys():
                    self._declare_silent(silent)
                asked, start, self._is_busy = staying, time.monotonic(), {}
                for rank in asked:
                    self._tell(rank, "roll call")

    def _staying(self) -> set[int]:
        return {rank for rank in self._others if rank not in self._departures}


def portable(error: Exception) -> tuple[str, str]:
    """Return the nearest built-in class that can be made from a message, and that message."""
    names = [kind.__name__ for kind in type(error).__mro__ if kind.__module__ == "builtins"]
    name = next((x for x in names if x.endswith("Error") and "Unicode" not in x), "RuntimeError")
    own = type(error).__name__
    return name, str(error) if name == own else f"{own}: {error}"


def error_of(rank: int, name: str, text: str) -> Exception:
    error: Exception = getattr(builtins, name)(f"rank {rank} failed: {text}")
    return error


def raw(array: Array) -> Array:
    """View a row-major array as bytes, since MPI knows neither bfloat16 nor 0-d arrays."""
    return array.reshape(-1).view(np.uint8)


def pieces(array: Array) -> list[Array]:
    """Cut a row-major array into views of bytes that any MPI can count."""
    whole = raw(array)
    return [whole[at : at + PIECE_BYTES] for at in range(0, whole.size or 1, PIECE_BYTES)]


@functools.cache
def world() -> World:
    return World()
