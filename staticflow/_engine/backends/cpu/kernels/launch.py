"""Splits a kernel into its code, which serves many shapes, and the sizes that it is called with."""

from __future__ import annotations

import ctypes
from typing import Any

from staticflow._engine.backends.cpu.convention import ASKS_FOR_SCRATCH
from staticflow._engine.backends.cpu.kernels.schedule import Kernel
from staticflow._engine.sizes import Open, Size, is_open, per_shape, substituted

_Code = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64, ctypes.c_void_p)


class Positions(dict[Open, int]):
    """Gives a kernel's open numbers their places among its arguments, as they are met."""

    def __init__(self, kernel: Kernel) -> None:
        self.first = kernel.arguments

    def __missing__(self, number: Open) -> int:
        return self.setdefault(number, self.first + len(self))


class Launch:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel, self._positions = kernel, Positions(kernel)
        if is_open(kernel):
            kernel = substituted(kernel, lambda number: f"argument {self._positions[number]}")
        self.key = repr(kernel)
        """The kernel without its open numbers. Launches with equal keys share their code."""
        self.sizes: tuple[Any, ...] = tuple(
            x if isinstance(x, Size) else _as_word(x) for x in self._positions
        )

    def scratch_bytes(self, code: int) -> int:
        """Ask the loaded kernel how much scratch memory it needs for this launch's sizes."""
        return _asked(code, (0,) * self._positions.first + self.sizes)


@per_shape
def _as_word(element: Any) -> int:
    return int.from_bytes(element.ljust(8, b"\0"), "little", signed=True)


@per_shape
def _asked(code: int, arguments: tuple[int, ...]) -> int:
    return int(_Code(code)((ctypes.c_int64 * len(arguments))(*arguments), ASKS_FOR_SCRATCH, None))
