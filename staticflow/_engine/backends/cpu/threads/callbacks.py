"""Stands a Python function in a kernel's place."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Generator

import numpy as np

from staticflow._engine.graph import Array, Origin, TensorType, blame
from staticflow._engine.loops.instructions import HostCall
from staticflow._engine.program.store import state_forbidden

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
    with state_forbidden(), np.errstate(all="ignore"):
        results = call.function.reference(*operands)
    for i, result in enumerate(results, len(operands)):
        _array_at(addresses[i], TensorType(result.shape, result.dtype))[...] = result


def _array_at(address: int, type: TensorType) -> Array:
    memory = (ctypes.c_char * type.nbytes).from_address(address)
    return np.ndarray(type.shape, type.dtype, memoryview(memory))
