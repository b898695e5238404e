"""A Scope's contents as the engine sees them, with the lock and the counts that guard them."""

from __future__ import annotations

import enum
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from staticflow._engine.graph import Array, DType, TensorType, bfloat16, kind_of
from staticflow._engine.locks import ForkSafeLock

CACHE_LINE = 64
SMALL_BYTES = 1 << 12
"""Below this, an array is always copied and never shared."""


class _Thread(threading.local):
    is_inside_a_run = False


_thread = _Thread()


@contextmanager
def state_forbidden() -> Iterator[None]:
    """For Python that a run calls. It may be on any thread, so taking a lock could deadlock."""
    _thread.is_inside_a_run = True
    try:
        yield
    finally:
        _thread.is_inside_a_run = False


class Ledger(ForkSafeLock):
    """A scope's lock. A run holds it, as does each access, so nobody sees half of an update."""

    replacements = 0
    """Counts the changes of address, so a runner can tell that its pointers still hold."""
    changes = 0
    """Counts the changes of value, so a runner can tell that what it derived still holds."""
    is_running = False
    """Only a signal handler can hold the lock and find this set."""

    def permitted(self) -> Ledger:
        """Return itself, if this thread may take it."""
        if _thread.is_inside_a_run:
            raise RuntimeError(
                "a function inside a run can neither start a run nor touch a Scope; "
                "pass it the variables that it needs"
            )
        return self


def aligned_empty(type: TensorType) -> Array:
    """Allocate row-major memory that starts on a cache line."""
    storage = np.empty(type.nbytes + CACHE_LINE, np.uint8)
    return np.ndarray(type.shape, type.dtype, storage, -storage.ctypes.data % CACHE_LINE)


def read_only(array: Array) -> Array:
    """Return a view by which a Store can share `array`, which nobody may change afterwards."""
    view = array.view()
    view.flags.writeable = False
    return view


def _is_fit_to_keep(array: Array) -> bool:
    is_numeric = kind_of(array.dtype) in "biuf" and array.dtype != np.uint16
    is_laid_out = array.flags.c_contiguous and array.ctypes.data % CACHE_LINE == 0
    return array.nbytes >= SMALL_BYTES and is_numeric and array.dtype.isnative and is_laid_out


class Absent(NamedTuple):
    """A value that takes no memory until it is needed: another rank's, or one not made yet."""

    type: TensorType
    make: Callable[[], Array]


class RankStatus(enum.Enum):
    """How a value relates to those of the same name on the other ranks of a job."""

    SET = enum.auto()
    INITIAL = enum.auto()
    """A startup program made it, so it gives way to one that another rank has set."""
    AGREED = enum.auto()
    """All ranks see this value, and may read it from here, so only their common runs change it."""


class Cell:
    """Holds one named value. A read-only array is shared with others, until a run must write it."""

    def __init__(self, name: str, ledger: Ledger, array: Array | None = None) -> None:
        self.name, self.ledger, self.array = name, ledger, array
        self.dtype: DType | None = None
        """What readers get, if the array is kept in another dtype."""
        self.absent: Absent | None = None
        self.rank_status = RankStatus.SET

    @property
    def type(self) -> TensorType | None:
        if self.array is None:
            return self.absent and self.absent.type
        return TensorType(self.array.shape, self.dtype or self.array.dtype)

    def set(self, array: ArrayLike) -> None:
        given = np.asarray(array)
        if given.dtype == np.uint16:
            given = given.view(bfloat16())
        if kind_of(given.dtype) not in "biuf":
            raise TypeError(f"'{self.name}' can hold numbers only, not dtype {given.dtype}")
        copy = aligned_empty(TensorType(given.shape, given.dtype.newbyteorder("=")))
        copy[...] = given
        self.adopt(copy)

    def adopt(
        self,
        value: Array | Absent,
        dtype: DType | None = None,
        rank_status: RankStatus = RankStatus.SET,
    ) -> None:
        """Take `value` itself, where `set` takes a copy."""
        with self.ledger.permitted():
            self.array, self.absent = (None, value) if isinstance(value, Absent) else (value, None)
            self.dtype, self.rank_status = dtype, rank_status
            self.ledger.replacements += 1
            self.ledger.changes += 1

    def copied(self, dtype: DTypeLike | None = None) -> Array:
        if self.type is None:
            raise RuntimeError(f"'{self.name}' has no value yet; run the startup program first")
        with self.ledger.permitted():
            if self.absent:
                return np.asarray(self.absent.make(), dtype)
            return np.array(self.array, self.dtype if dtype is None else dtype)


class Store:
    def __init__(self) -> None:
        self.ledger = Ledger()
        self.cells: dict[str, Cell] = {}

    def cell(self, name: str) -> Cell:
        """Return the cell of this name, adding an empty one if there is none."""
        return self.cells.get(name) or self.cells.setdefault(name, Cell(name, self.ledger))

    def has(self, name: str) -> bool:
        return name in self.cells and self.cells[name].type is not None

    def array(self, name: str) -> Array | None:
        """Return the live array, which a run updates in place, or else a copy in its dtype."""
        if not (cell := self.cells.get(name)):
            return None
        return cell.copied() if cell.dtype or cell.absent else cell.array

    def live(self, name: str, stored: DType, declared: DType) -> Array | None:
        """Return the live array. If its dtype is the `declared` one, keep it as `stored`."""
        if not (cell := self.cells.get(name)):
            return None
        if cell.absent:
            cell.adopt(cell.absent.make(), None, cell.rank_status)
        array = cell.array
        if array is not None and (cell.dtype or array.dtype) == declared and array.dtype != stored:
            converted = aligned_empty(TensorType(array.shape, stored))
            converted[...] = array
            cell.adopt(converted, None if stored == declared else declared, cell.rank_status)
        return cell.array

    def detach(self, name: str) -> None:
        """Before this rank alone changes a value in place, leave the old one to other readers."""
        if not (cell := self.cells.get(name)):
            return
        is_shared = cell.array is not None and not cell.array.flags.writeable
        if is_shared or cell.rank_status is not RankStatus.SET:
            cell.set(np.asarray(self.array(name)))

    def set_all(self, arrays: Mapping[str, Array]) -> None:
        """Set several values, with no run in between."""
        with self.ledger.permitted():
            for name, array in arrays.items():
                self.cell(name).set(array)

    def take_all(self, arrays: dict[str, Array]) -> None:
        """Do `set_all` with no second copy of all: keep each array, or drop it once it is copied.

        This empties `arrays`. The caller must have no other use for those that are writable.
        """
        addresses = set()  # A file may give one array two names.
        with self.ledger.permitted():
            for name in list(arrays):
                array = arrays.pop(name)
                if _is_fit_to_keep(array) and array.ctypes.data not in addresses:
                    addresses.add(array.ctypes.data)
                    self.cell(name).adopt(array)
                else:
                    self.cell(name).set(array)
