"""Loads an x86-64 ELF object, so that a process whose kernels are all cached needs no LLVM.

Kernels are code and constants that refer to each other, and to the C library, by their distance.
Anything beyond that raises `NotImplementedError`, and is left to LLVM's linker. Code for Windows
comes as ELF too.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from staticflow._system.libc import address_of
from staticflow._system.memory import executable_copy

_MAGIC, _X86_64 = b"\x7fELF\x02\x01", 62
_HEADER = struct.Struct("<6s12xH20xQ12xH")
_SECTION, _SYMBOL, _RELOCATION = map(struct.Struct, ["<4xIQ8xQQIIQ8x", "<I2xHQ8x", "<QIIq"])
_PROGBITS, _SYMTAB, _RELA, _UNWIND = 1, 2, 4, 0x70000001
_WRITE, _ALLOC = 1, 2
_PC32, _PLT32 = 2, 4
_UNDEFINED = 0
_JUMP_TO_NEXT_WORD = b"\xff\x25\0\0\0\0"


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
        start = executable_copy(bytes(image.content), self)
        self._addresses = {name: start + image.offset_of(name) for name in exported}

    def __getitem__(self, name: str) -> int:
        return self._addresses[name]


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
            if (address := address_of(name)) is None:
                raise NotImplementedError(f"the process has no function {name}")
            self._stubs[name] = self._append(_JUMP_TO_NEXT_WORD + struct.pack("<Q", address), 16)
        return self._stubs[name]
