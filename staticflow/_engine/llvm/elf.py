"""Loads an x86-64 ELF object, so that a process whose kernels are all cached needs no LLVM.

Kernels are code and constants that refer to each other, and to the C library, by their distance.
Anything beyond that raises `NotImplementedError`, and is left to LLVM's linker.
"""

from __future__ import annotations

import ctypes
import mmap
import struct
import weakref
from collections.abc import Iterator, Sequence
from typing import NamedTuple

_MAGIC, _X86_64 = b"\x7fELF\x02\x01", 62
_HEADER = struct.Struct("<6s12xH20xQ12xH")
_SECTION, _SYMBOL, _RELOCATION = map(struct.Struct, ["<4xIQ8xQQIIQ8x", "<I2xHQ8x", "<QIIq"])
_PROGBITS, _SYMTAB, _RELA, _UNWIND = 1, 2, 4, 0x70000001
_WRITE, _ALLOC = 1, 2
_PC32, _PLT32 = 2, 4
_UNDEFINED = 0
_JUMP_TO_NEXT_WORD = b"\xff\x25\0\0\0\0"

_libc = ctypes.CDLL(None)
_libc.mmap.restype = ctypes.c_ssize_t
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
_libc.mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
_libc.munmap.argtypes = ctypes.c_void_p, ctypes.c_size_t


class _Section(NamedTuple):
    kind: int
    flags: int
    offset: int
    nbytes: int
    link: int
    info: int
    alignment: int


class _Symbol(NamedTuple):
    name: str
    section: int
    offset: int


class LoadedObject:
    """The addresses of an object's `exported` symbols, which hold as long as this lives."""

    def __init__(self, code: bytes, exported: Sequence[str]) -> None:
        image = _Image(code)
        start = self._map(bytes(image.content))
        self._addresses = {name: start + image.offset_of(name) for name in exported}

    def __getitem__(self, name: str) -> int:
        return self._addresses[name]

    def _map(self, content: bytes) -> int:
        nbytes, private = len(content), mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
        start: int = _libc.mmap(None, nbytes, mmap.PROT_READ | mmap.PROT_WRITE, private, -1, 0)
        if start == -1:
            raise MemoryError(f"cannot allocate {nbytes} bytes for machine code")
        # Not at exit, when the threads of a pool may still be in this code.
        weakref.finalize(self, _libc.munmap, start, nbytes).atexit = False
        ctypes.memmove(start, content, nbytes)
        if _libc.mprotect(start, nbytes, mmap.PROT_READ | mmap.PROT_EXEC):
            raise NotImplementedError("memory cannot be made executable")
        return start


class _Image:
    """An object's sections side by side, with their references filled in. It runs at any page."""

    def __init__(self, code: bytes) -> None:
        magic, machine, table, count = _HEADER.unpack_from(code)
        if (magic, machine) != (_MAGIC, _X86_64):
            raise NotImplementedError("it is no x86-64 ELF object")
        self._code, self.content = code, bytearray()
        headers = code[table : table + count * _SECTION.size]
        self._sections = [_Section(*x) for x in _SECTION.iter_unpack(headers)]
        self._starts = {
            number: self._place(section)
            for number, section in enumerate(self._sections)
            if section.flags & _ALLOC and section.kind != _UNWIND
        }
        self._symbols = list(self._read_symbols())
        self._stubs: dict[str, int] = {}
        for section in self._sections:
            if section.kind == _RELA and section.info in self._starts:
                self._relocate(section)

    def offset_of(self, name: str) -> int:
        return self._target(next(x for x in self._symbols if x.name == name))

    def _bytes_of(self, section: _Section) -> bytes:
        return self._code[section.offset : section.offset + section.nbytes]

    def _append(self, data: bytes, alignment: int) -> int:
        self.content += bytes(-len(self.content) % alignment) + data
        return len(self.content) - len(data)

    def _place(self, section: _Section) -> int:
        if section.kind != _PROGBITS or section.flags & _WRITE:
            raise NotImplementedError("it has variables")
        return self._append(self._bytes_of(section), section.alignment or 1)

    def _read_symbols(self) -> Iterator[_Symbol]:
        (table,) = (x for x in self._sections if x.kind == _SYMTAB)
        names = self._bytes_of(self._sections[table.link])
        for name, section, offset in _SYMBOL.iter_unpack(self._bytes_of(table)):
            yield _Symbol(names[name : names.index(0, name)].decode(), section, offset)

    def _relocate(self, table: _Section) -> None:
        for offset, kind, number, addend in _RELOCATION.iter_unpack(self._bytes_of(table)):
            symbol, at = self._symbols[number], self._starts[table.info] + offset
            is_call_out = symbol.section == _UNDEFINED and kind == _PLT32
            if not (is_call_out or (kind in (_PC32, _PLT32) and symbol.section in self._starts)):
                raise NotImplementedError(f"it has a relocation of type {kind}")
            target = self._stub(symbol.name) if is_call_out else self._target(symbol)
            struct.pack_into("<i", self.content, at, target + addend - at)

    def _target(self, symbol: _Symbol) -> int:
        return self._starts[symbol.section] + symbol.offset

    def _stub(self, name: str) -> int:
        """Return a jump to a function of the process, which may be too far away for a call."""
        if name not in self._stubs:
            try:
                address = ctypes.cast(_libc[name], ctypes.c_void_p).value
            except AttributeError:
                raise NotImplementedError(f"the process has no function {name}") from None
            self._stubs[name] = self._append(_JUMP_TO_NEXT_WORD + struct.pack("<Q", address), 16)
        return self._stubs[name]
