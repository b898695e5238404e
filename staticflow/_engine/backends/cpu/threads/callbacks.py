"""Stands a Python function in a kernel's place."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, contextmanager

import numpy as np

from staticflow._engine.graph import Array, Origin, TensorType, blame
from staticflow._engine.loops.instructions import HostCall
from staticflow._engine.program.scope import StateLock

_Kernel = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.POINTER(ctypes.c_void_p))
"""Of a kernel's parameters, it needs only the first: the addresses of its arguments."""
_Function = Callable[[list[int]], None]


class Callback:
    """Serves one worker. An exception cannot pass through native code, so it waits in here."""

    def __init__(self, function: _Function, origin: Origin | None = None) -> None:
        self._errors: list[BaseException] = []
        server = _serve(function, origin, self._errors)
        next(server)
        self._kernel = _Kernel(server.send)
        self.address = ctypes.c_int64.from_buffer(self._kernel).value

    def take_error(self) -> BaseException:
        return self._errors.pop()


def _serve(
    function: _Function, origin: Origin | None, errors: list[BaseException]
) -> Generator[int, list[int], None]:
    """Yield a kernel's status for each list of addresses.

    A generator resumes inside its `try`. A function would meet a pending Ctrl-C before its own.
    """
    status = 0
    while True:
        try:
            while True:
                function((yield status))
                status = 0
        except GeneratorExit:
            return
        except BaseException as error:
            # Whoever clears the frames of a traceback would close this generator.
            error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
            errors[:] = [blame(error, origin) if origin and isinstance(error, Exception) else error]
            status = 1


def run_host_call(call: HostCall, addresses: list[int]) -> None:
    """The function gets copies, which a traceback may keep for longer than the memory lasts."""
    operands = [_array_at(addresses[i], type).copy() for i, type in enumerate(call.operands)]
    with _StateGuard.forbidding(), np.errstate(all="ignore"):
        results = call.function.reference(*operands)
    for i, result in enumerate(results, len(operands)):
        _array_at(addresses[i], TensorType(result.shape, result.dtype))[...] = result


class _StateGuard:
    """Replaces the state's lock once there are host calls. In one, taking it could deadlock."""

    _thread = threading.local()

    def __init__(self, lock: AbstractContextManager[object]) -> None:
        self._lock = lock

    @classmethod
    @contextmanager
    def forbidding(cls) -> Iterator[None]:
        if not isinstance(StateLock.lock, cls):
            StateLock.lock = cls(StateLock.lock)
        try:
            cls._thread.is_in_call = True
            yield
        finally:
            cls._thread.is_in_call = False

    def __enter__(self) -> None:
        if getattr(self._thread, "is_in_call", False):
            raise RuntimeError(
                "a function inside a run can neither start a run nor touch a Scope; "
                "pass it the variables that it needs"
            )
        self._lock.__enter__()

    def __exit__(self, *_: object) -> None:
        self._lock.__exit__(None, None, None)


def _array_at(address: int, type: TensorType) -> Array:
    memory = (ctypes.c_char * type.nbytes).from_address(address)
    return np.ndarray(type.shape, type.dtype, memoryview(memory))
