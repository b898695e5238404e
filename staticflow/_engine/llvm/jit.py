"""Loads the machine code of LLVM modules: from this process, from the cache, or newly compiled."""

from __future__ import annotations

import functools
import itertools
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from staticflow._engine.garbage import collect_recent
from staticflow._engine.llvm import cache
from staticflow._engine.llvm.elf import LoadedObject
from staticflow._engine.llvm.machine_code import compiled, llvm_lock, machine_for
from staticflow._engine.llvm.target import host, toolchain
from staticflow._engine.progress import report

MIN_MODULES_FOR_A_THREAD = 4


class IRModule(NamedTuple):
    ir: str
    scratch_bytes: int = 0


Generate = Callable[[], IRModule]


@dataclass(frozen=True, eq=False)
class Library:
    """Loaded code, which stays in memory as long as this object lives."""

    symbols: Any
    scratch_bytes: int


_loaded: weakref.WeakValueDictionary[str, Library] = weakref.WeakValueDictionary()
_library_numbers = itertools.count()


@functools.cache
def _linker() -> Any:
    import llvmlite.binding as llvm

    machine_for(host())
    # The older linker may put constants further from their code than an Arm instruction reaches.
    return llvm.create_lljit_compiler(use_jit_link=host().is_arm)


def load(description: str, generate: Generate, symbols: Sequence[str]) -> Library:
    """Return the code that `generate` writes, which `description` must determine."""
    return _loaded.get(description) or load_all({description: generate}, symbols)[description]


def load_all(
    generators: Mapping[str, Generate],
    symbols: Sequence[str],
    threads: int = 1,
    progress: Callable[[int, int], None] | None = None,
) -> dict[str, Library]:
    """Do as `load` for each description. `progress` hears how many are done, and of how many."""
    libraries: dict[str, Library] = {}
    missing: dict[str, str] = {}

    def add(description: str, library: Library) -> None:
        libraries[description] = _loaded.setdefault(description, library)
        report("compiling kernels", len(libraries), len(generators))
        if progress:
            progress(len(libraries), len(generators))

    for description in generators:
        if library := _loaded.get(description):
            add(description, library)
        elif payload := cache.read(name := cache.name_for(description, toolchain())):
            add(description, _linked(payload, symbols))
        else:
            missing[description] = name

    def modules() -> Iterator[tuple[tuple[str, int], str]]:
        for description in missing:
            ir, scratch_bytes = generators[description]()
            collect_recent()  # The emitters leave cycles, which hold all their text.
            yield (description, scratch_bytes), ir

    threads = min(threads, len(missing) // MIN_MODULES_FOR_A_THREAD)
    for (description, scratch_bytes), code in compiled(modules(), threads):
        payload = scratch_bytes.to_bytes(8, "little") + code
        cache.write(missing[description], payload)
        add(description, _linked(payload, symbols))
    return libraries


def _linked(payload: bytes, symbols: Sequence[str]) -> Library:
    code, scratch_bytes = payload[8:], int.from_bytes(payload[:8], "little")
    try:
        return Library(LoadedObject(code, symbols), scratch_bytes)
    except NotImplementedError:
        with llvm_lock:
            return Library(_linked_by_llvm(code, symbols), scratch_bytes)


def _linked_by_llvm(code: bytes, symbols: Sequence[str]) -> Any:
    import llvmlite.binding as llvm

    builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
    for symbol in symbols:
        builder.export_symbol(symbol)
    return builder.link(_linker(), f"library{next(_library_numbers)}")
