"""Emits accesses to the records and the sets that threads share."""

from __future__ import annotations

from staticflow._engine.backends.cpu.threads.abi import BITS, Pool, Thread
from staticflow._engine.graph import BOOL, INT64
from staticflow._engine.llvm.builder import ADDRESS, Function, Index, Pointer, Reg, Variable

PARAMETERS = 4
"""Every function of the interpreter takes so many words."""


class Record:
    """Words at an address. Indexing is a plain access; the methods are sequentially consistent."""

    def __init__(self, address: Reg) -> None:
        self.address, self._f = address, address.function

    def _word(self, field: Index) -> Pointer:
        return self.address.pointer_to(INT64).at(field if isinstance(field, Reg) else int(field))

    def __getitem__(self, field: Index) -> Reg:
        return self._word(field).load()

    def __setitem__(self, field: Index, value: Index) -> None:
        self._word(field).store(value)

    def part(self, field: Index) -> Record:
        return Record(self.address + field * 8)

    def follow(self, field: Index) -> Record:
        return Record(self[field])

    @property
    def pointer(self) -> Reg:
        return self.address.reinterpret(ADDRESS)

    def acquire(self, field: Index) -> Reg:
        return self._f.assign(
            f"load atomic i64, {self._word(field).address} seq_cst, align 8", INT64
        )

    def release(self, field: Index, value: Index) -> None:
        self._f.emit(
            f"store atomic {self._f.index(value)}, {self._word(field).address} release, align 8"
        )

    def modify(self, operation: str, field: Index, value: Index) -> Reg:
        """Apply an atomicrmw operation, and return the old value."""
        text = f"atomicrmw {operation} {self._word(field).address}, {self._f.index(value)} seq_cst"
        return self._f.assign(text, INT64)

    def swap_if(self, field: Index, old: Index, new: Index) -> Reg:
        f = self._f
        text = (
            f"cmpxchg {self._word(field).address}, {f.index(old)}, {f.index(new)} seq_cst seq_cst"
        )
        return f.assign(f"extractvalue {{i64, i1}} {f.assign(text, BOOL).name}, 1", BOOL)


def call(f: Function, name: str, *arguments: Record | Index) -> Reg:
    words = [x.address if isinstance(x, Record) else x for x in arguments]
    return f.call(name, words + [0] * (PARAMETERS - len(words)))


def thread_at(pool: Record, number: Index) -> Record:
    return pool.part(number * Thread.WORDS + Pool.FIRST_THREAD)


def bit(number: Reg) -> Reg:
    return number.function.index(1).binary(number % BITS, "", "shl")


def count_bits(word: Reg) -> Reg:
    return word.intrinsic("ctpop")


def next_bit(word: Reg, start: Reg) -> Reg:
    """Return the number of the first bit that is set from `start` on, going round."""
    later = word & -bit(start)
    chosen = later.equals(0).select(word, later)
    return count_bits((chosen & -chosen) - 1)


class ThreadSet:
    """A bit for each thread. The methods that search take how many threads could be members."""

    def __init__(self, words: Record) -> None:
        self._words, self._f = words, words.address.function

    def add(self, number: Reg) -> None:
        self._words.modify("or", number // BITS, bit(number))

    def remove(self, number: Reg) -> Reg:
        """Return whether it was a member."""
        before = self._words.modify("and", number // BITS, bit(number) ^ -1)
        return (before & bit(number)).differs(0)

    def count(self, threads: Reg) -> Reg:
        total = Variable(self._f.index(0))
        with self._f.loop(0, (threads + (BITS - 1)) // BITS) as i:
            total.set(total.get() + count_bits(self._words.acquire(i)))
        return total.get()

    def next_from(self, start: Reg, threads: Reg) -> Reg:
        """Return a member, by preference the next from `start` on, or else -1."""
        f, found = self._f, Variable(self._f.index(-1))
        with f.loop(0, (threads + (BITS - 1)) // BITS) as i:
            word = self._words.acquire(i)
            with f.when(word.differs(0) & ((found.get() < 0) | (start // BITS).equals(i))):
                found.set(next_bit(word, start) + i * BITS)
        return found.get()
